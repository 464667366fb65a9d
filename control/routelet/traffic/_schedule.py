"""When a run's packets go, and what ends it."""

import math
from typing import cast

from attrs import field, frozen
from attrs.converters import optional

from routelet._engine.timekeeping import SECOND
from routelet.model import InvalidError, _convert
from routelet.model._value import Value, named

MOST_PACKETS = (1 << 40) - 1  # a signature has room for no higher number
_NO_LIMIT = (1 << 64) - 1
_LONGEST = 366 * 86_400
_DEFAULT_DURATION = 60  # seconds that a run with only a rate lasts
_VIRTUAL_TICK = 100e-6  # between bursts, since each wake-up steps the whole lab
_BURST = 64


def _count(value: float) -> int:
    whole = int(value) if isinstance(value, float) and value.is_integer() else value  # such as 1e6
    return _convert.integer(cast(int, whole), 1, MOST_PACKETS)


def _rate(value: float) -> float:
    return _convert.real(value, 0.001, 1e10, "a number of packets a second")


def _seconds(value: float) -> float:
    return _convert.real(value, 1e-6, _LONGEST, "a number of seconds")


def _speed(value: float) -> float:
    return _convert.real(value, 0.001, 1e9, "a multiple of the capture's speed")


@frozen(field_transformer=named, repr=False, kw_only=True)
class Schedule(Value):
    count: int | None = field(default=None, converter=optional(_count))
    rate: float | None = field(default=None, converter=optional(_rate))
    duration: float | None = field(default=None, converter=optional(_seconds))
    burst: int | None = field(default=None, converter=optional(_count))
    speed: float | None = field(default=None, converter=optional(_speed))
    drain: float = field(default=1, converter=_seconds)

    def __attrs_post_init__(self) -> None:
        if not (self.count or self.rate or self.duration):
            raise InvalidError("a run needs a count, a rate or a duration")
        if self.burst and not self.rate:
            raise InvalidError("needs a rate", "burst")
        if self.speed and self.rate:
            raise InvalidError("give a rate or a speed, not both", "speed")
        if self.count and self.rate and not self.duration and self.count / self.rate > _LONGEST:
            raise InvalidError("would take more than a year at this rate", "count")

    @property
    def back_pressured(self) -> bool:
        return bool(self.count and not self.rate and not self.speed)

    def row(self, *, virtual: bool) -> tuple[int, int, int, float, int, float, bool]:
        count, limit, burst = self.count or MOST_PACKETS, self.duration, self.burst or 1
        if self.rate and (duration := self.duration or (None if self.count else _DEFAULT_DURATION)):
            # The count ends it, so that a sender that is a little late sends all the same packets.
            count, limit = min(count, max(round(self.rate * duration), 1)), duration + self.drain
        if virtual and self.rate and not self.burst:
            burst = min(math.ceil(self.rate * _VIRTUAL_TICK), _BURST)
        if virtual and not (self.count or self.rate):
            raise InvalidError('virtual time has no top speed; give a rate, or use Lab(clock="real")', "rate")
        times = _NO_LIMIT if limit is None else round(limit * SECOND), round(self.drain * SECOND)
        return count, *times, self.rate or 0, burst, self.speed or 0, self.back_pressured
