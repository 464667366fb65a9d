"""`routelet openflow`."""

from routelet._formats.ip.requests import Show, by_verb
from routelet._formats.ip.words import Fields, Keywords, UsageError, Words, sets, takes
from routelet._protocol import Change
from routelet.model import _convert
from routelet.model._openflow_channel import TLS_FILES

_KEYS = ("controller", "listen", "datapath_id", "fail_mode", *TLS_FILES, "netns", "owner")
_SETTINGS = Keywords(
    {
        **{key.replace("_", "-"): takes(key) for key in _KEYS},
        "inactivity-probe": takes("inactivity_probe", _convert.seconds),
        "nocontroller": sets(controllers=()),
        "nolisten": sets(listen=None),
        "nonetns": sets(netns=None),
    }
)


def _set(words: Words) -> list[Change]:
    if not words:
        raise UsageError("openflow set needs a setting, such as `controller tcp:ADDRESS`")
    fields: Fields = {}
    while words:
        fields |= _SETTINGS.take(words, "word")(words)
        if "controller" in fields:
            fields["controllers"] = (*fields.get("controllers", ()), fields.pop("controller"))
    return [Change("set", "openflow", update=fields)]


def _off(words: Words) -> list[Change]:
    words.end()
    return [Change("flush", "openflow")]


def _show(words: Words) -> Show:
    words.end()
    return Show("openflow", {})


COMMAND = by_verb({"set": _set, "off": _off, "show": _show})
USAGE = """\
usage: routelet openflow set [controller ADDRESS]... [nocontroller] [listen ADDRESS | nolisten]
                             [datapath-id N] [fail-mode standalone|secure] [inactivity-probe SECONDS]
                             [certificate FILE] [private-key FILE] [ca-cert FILE] [netns NAME | nonetns]
       routelet openflow off | show
An ADDRESS is unix:PATH, tcp:IP[:PORT] or ssl:IP[:PORT]. `set` keeps the settings that it is not given.
`routelet status` shows who is connected."""
