"""`routelet sflow`."""

from routelet._formats.ip.requests import Show, by_verb
from routelet._formats.ip.words import Fields, Keywords, UsageError, Words, sets, takes
from routelet._protocol import Change

_NUMBERS = ("sampling_rate", "polling_interval", "header_size", "samples_per_second")
_SETTINGS = Keywords(
    {
        "collector": takes("collector"),
        **{key.replace("_", "-"): takes(key) for key in (*_NUMBERS, "agent", "netns", "owner")},
        "noagent": sets(agent=None),
        "nonetns": sets(netns=None),
    }
)


def _set(words: Words) -> list[Change]:
    if not words:
        raise UsageError("sflow set needs a setting, such as `collector ADDRESS`")
    fields: Fields = {}
    while words:
        fields |= _SETTINGS.take(words, "word")(words)
        if "collector" in fields:
            fields.setdefault("collectors", []).append(fields.pop("collector"))
    return [Change("set", "sflow", update=fields)]


def _off(words: Words) -> list[Change]:
    words.end()
    return [Change("flush", "sflow")]


def _show(words: Words) -> Show:
    words.end()
    return Show("sflow", {})


OBJECTS = {"sflow": by_verb({"set": _set, "off": _off, "show": _show})}
TOPICS = {
    "sflow": """\
usage: routelet sflow set [collector ADDRESS[:PORT]]... [sampling-rate N] [polling-interval SECONDS]
                          [header-size BYTES] [samples-per-second N] [agent ADDRESS | noagent]
                          [netns NAME | nonetns]
       routelet sflow off | show
`set` keeps the settings that it is not given. `routelet status` has the counts."""
}
