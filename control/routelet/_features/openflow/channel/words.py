"""`routelet openflow`."""

from routelet._formats.ip.settings import settings_command
from routelet._formats.ip.words import sets, takes
from routelet.model import _convert
from routelet.model._openflow_channel import TLS_FILES

_KEYS = ("controller", "listen", "datapath_id", "fail_mode", *TLS_FILES, "netns", "owner")
_SETTINGS = {
    **{key.replace("_", "-"): takes(key) for key in _KEYS},
    "inactivity-probe": takes("inactivity_probe", _convert.seconds),
    "nocontroller": sets(controllers=()),
    "nolisten": sets(listen=None),
    "nonetns": sets(netns=None),
}

COMMAND = settings_command("openflow", _SETTINGS, repeated="controller", example="controller tcp:ADDRESS")
USAGE = """\
usage: routelet openflow set [controller ADDRESS]... [nocontroller] [listen ADDRESS | nolisten]
                             [datapath-id N] [fail-mode standalone|secure] [inactivity-probe SECONDS]
                             [certificate FILE] [private-key FILE] [ca-cert FILE] [netns NAME | nonetns]
       routelet openflow off | show
An ADDRESS is unix:PATH, tcp:IP[:PORT] or ssl:IP[:PORT]. `set` keeps the settings that it is not given.
`routelet status` shows who is connected."""
