"""`routelet sflow`."""

from routelet._formats.ip.settings import settings_command
from routelet._formats.ip.words import sets, takes

_NUMBERS = ("sampling_rate", "polling_interval", "header_size", "samples_per_second")
_SETTINGS = {
    "collector": takes("collector"),
    **{key.replace("_", "-"): takes(key) for key in (*_NUMBERS, "agent", "netns", "owner")},
    "noagent": sets(agent=None),
    "nonetns": sets(netns=None),
}

OBJECTS = {"sflow": settings_command("sflow", _SETTINGS, repeated="collector", example="collector ADDRESS")}
TOPICS = {
    "sflow": """\
usage: routelet sflow set [collector ADDRESS[:PORT]]... [sampling-rate N] [polling-interval SECONDS]
                          [header-size BYTES] [samples-per-second N] [agent ADDRESS | noagent]
                          [netns NAME | nonetns]
       routelet sflow off | show
`set` keeps the settings that it is not given. `routelet status` has the counts."""
}
