"""What a link is asked to do to its frames, and what it did."""

from typing import TypedDict

from attrs import field, frozen
from attrs.converters import optional

from routelet.model import InvalidError, _convert
from routelet.model._value import Report, Value, named

_LONGEST_DELAY = 3600
_LONGEST_QUEUE = 100_000


def _chance(value: float) -> float:
    return _convert.real(value, 0, 1, "a probability")


def _delay(value: float) -> float:
    return _convert.real(value, 0, _LONGEST_DELAY, "a number of seconds")


def _bandwidth(value: float) -> float:
    return _convert.real(value, 1, 1e15, "a number of bits a second")


def _queue(value: int) -> int:
    return _convert.integer(value, 0, _LONGEST_QUEUE)


class FaultFields(TypedDict, total=False):
    loss: float
    duplicate: float
    reorder: float
    delay: float
    jitter: float
    bandwidth: float | None
    queue: int


@frozen(field_transformer=named, repr=False, kw_only=True)
class Faults(Value):
    """One direction's. `loss`, `duplicate` and `reorder` are each frame's chances, and times are seconds."""

    loss: float = field(default=0, converter=_chance)
    duplicate: float = field(default=0, converter=_chance)
    reorder: float = field(default=0, converter=_chance)
    delay: float = field(default=0, converter=_delay)
    jitter: float = field(default=0, converter=_delay)
    bandwidth: float | None = field(default=None, converter=optional(_bandwidth))
    queue: int = field(default=256, converter=_queue)  # frames that may wait for the bandwidth

    def __attrs_post_init__(self) -> None:
        if self.jitter > self.delay:
            raise InvalidError(f"{self.jitter} is more than the delay, which is {self.delay}", "jitter")


@frozen(repr=False, kw_only=True)
class LinkStats(Report):
    """Frames that a link was `sent`, and what it did to them. ARP and ND count as any other."""

    sent: int
    lost: int
    duplicated: int
    reordered: int  # overtaken by the next frame
    depth: int  # waiting for the bandwidth now, behind the one that is leaving
    max_depth: int  # that have waited at once in one direction
