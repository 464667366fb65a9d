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
ARRIVALS = ("constant", "jittered", "poisson", "on-off")  # in the order of enum rl_pattern

# The fields of `struct rl_schedule`, and those of its `pace`.
Row = tuple[tuple[int, int, int, int, bool, float, int], tuple[int, float, int, float, float, int]]


def _count(value: float) -> int:
    whole = int(value) if isinstance(value, float) and value.is_integer() else value  # such as 1e6
    return _convert.integer(cast(int, whole), 1, MOST_PACKETS)


def _rate(value: float) -> float:
    return _convert.real(value, 0.001, 1e10, "a number of packets a second")


def _seconds(value: float) -> float:
    return _convert.real(value, 1e-6, _LONGEST, "a number of seconds")


def _speed(value: float) -> float:
    return _convert.real(value, 0.001, 1e9, "a multiple of the capture's speed")


def _arrivals(value: str) -> str:
    return _convert.choice(value, ARRIVALS)


@frozen(field_transformer=named, repr=False, kw_only=True)
class Schedule(Value):
    count: int | None = field(default=None, converter=optional(_count))
    rate: float | None = field(default=None, converter=optional(_rate))
    duration: float | None = field(default=None, converter=optional(_seconds))
    burst: int | None = field(default=None, converter=optional(_count))
    arrivals: str | None = field(default=None, converter=optional(_arrivals))
    on: float | None = field(default=None, converter=optional(_seconds))
    off: float | None = field(default=None, converter=optional(_seconds))
    speed: float | None = field(default=None, converter=optional(_speed))
    drain: float = field(default=1, converter=_seconds)

    def __attrs_post_init__(self) -> None:
        if not (self.count or self.rate or self.duration):
            raise InvalidError("a run needs a count, a rate or a duration")
        for key in ("burst", "arrivals"):
            if getattr(self, key) and not self.rate:
                raise InvalidError("needs a rate", key)
        for key in ("on", "off"):
            if bool(getattr(self, key)) != (self.arrivals == "on-off"):
                raise InvalidError('goes with arrivals="on-off", which needs both on and off', key)
        if self.on and self.rate and self.on * self.rate < (self.burst or 1):
            raise InvalidError("is too short for one packet or burst at this rate", "on")
        if self.speed and self.rate:
            raise InvalidError("give a rate or a speed, not both", "speed")
        if self.count and self.rate and not self.duration and self.count / self.rate > _LONGEST:
            raise InvalidError("would take more than a year at this rate", "count")

    @property
    def back_pressured(self) -> bool:
        return bool(self.count and not self.rate and not self.speed)

    @property
    def is_random(self) -> bool:
        """Whether chance decides how many packets are due in a time."""
        return self.arrivals in ("poisson", "on-off")

    def row(self, *, virtual: bool, seed: int, window: int, patient: bool) -> Row:
        """At most `window` packets are in flight if it is back-pressured."""
        count, span, limit, burst = self.count or MOST_PACKETS, None, self.duration, self.burst or 1
        if self.rate and (duration := self.duration or (None if self.count else _DEFAULT_DURATION)):
            # The schedule ends it, so that a sender that is a little late sends all the same packets.
            limit = duration + self.drain + (self.burst or 1) / self.rate  # the last may be jittered past it
            if self.is_random:
                span = duration
            else:
                count = min(count, max(round(self.rate * duration), 1))
        if virtual and self.rate and not self.burst and not self.is_random:
            burst = min(math.ceil(self.rate * _VIRTUAL_TICK), _BURST)
        if virtual and not (self.count or self.rate):
            raise InvalidError('virtual time has no top speed; give a rate, or use Lab(clock="real")', "rate")
        times = _nanoseconds(span), _nanoseconds(limit), _nanoseconds(self.drain)
        pattern, periods = ARRIVALS.index(self.arrivals or "jittered"), (self.on or 0, self.off or 0)
        return (
            (count, *times, patient, self.speed or 0, window * self.back_pressured),
            (pattern, self.rate or 0, burst, periods[0] * SECOND, periods[1] * SECOND, seed),
        )


def _nanoseconds(seconds: float | None) -> int:
    return _NO_LIMIT if seconds is None else round(seconds * SECOND)
