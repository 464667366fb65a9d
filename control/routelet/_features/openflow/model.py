"""The switch's kinds of object. Only the channel's settings have a section in a file."""

import shlex
from operator import attrgetter

from routelet.model import Flow, Group, Meter, OpenFlow
from routelet.model._kind import Kind


def _line(openflow: OpenFlow) -> str:
    """In the words of `openflow set`."""
    settings = openflow._complete()
    words = [f"controller {shlex.quote(each)}" for each in settings.pop("controllers")]
    words += [
        f"{key.replace('_', '-')} {shlex.quote(str(value))}" for key, value in settings.items() if value
    ]
    return " ".join(words)


KINDS = {
    "openflow": Kind(OpenFlow, "OpenFlow", lambda _: None, section="single", line=_line),
    "meters": Kind(Meter, "meter", attrgetter("id"), section=None, key_noun="id", line=str),
    "groups": Kind(Group, "group", attrgetter("id"), section=None, key_noun="id", line=str),
    "flows": Kind(Flow, "flow", attrgetter("table", "priority", "match"), section=None, line=str),
}
