"""The switch's kinds of object. They come from controllers and scripts, and have no section in a file."""

from operator import attrgetter

from routelet.model import Flow, Group, Meter
from routelet.model._kind import Kind

KINDS = {
    "meters": Kind(Meter, "meter", attrgetter("id"), section=None, key_noun="id", line=str),
    "groups": Kind(Group, "group", attrgetter("id"), section=None, key_noun="id", line=str),
    "flows": Kind(Flow, "flow", attrgetter("table", "priority", "match"), section=None, line=str),
}
