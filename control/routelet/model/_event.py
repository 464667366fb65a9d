"""What a router tells those who listen."""

from typing import Any

from attrs import frozen

from routelet.model._value import Report, Value

ACTIONS = ("add", "change", "delete", "commit", "confirm", "revert", "overflow")


@frozen(repr=False, kw_only=True)
class Event(Report):
    """An object's `add`, `change` or `delete`, or a timed transaction's `commit`, `confirm` or `revert`.

    An `overflow` has no value, and stands in for events of its kind that were `lost`.
    """

    kind: str
    action: str
    time: float  # as `time.time()` gives it, or in a virtual lab `lab.time`
    value: Any = None  # the object as it is now, or as it was when it was deleted
    previous: Any = None  # the object before a change
    lost: int = 0

    @classmethod
    def _between(cls, kind: str, time: float, old: Value | None, new: Value | None) -> "Event":
        action = "change" if old and new else "add" if new else "delete"
        return cls(kind=kind, action=action, time=time, value=new or old, previous=new and old)
