"""A host's ping, which gives what a router's does."""

from abc import ABC, abstractmethod

from routelet.lab._clock import Clock
from routelet.model import Echo, Ping, _convert
from routelet.model._convert import IPAddress
from routelet.model._link_type import MAX_MTU
from routelet.model._value import convert

LEAST_SIZE = 16  # with less, ping(8) has no room for the time
_MOST_SIZE = MAX_MTU - 48  # less the headers of IPv6 and ICMP


class Pinger(ABC):
    _clock: Clock

    def ping(
        self, dst: str | IPAddress, *, count: int = 1, interval: float = 1, timeout: float = 5, size: int = 56
    ) -> Ping:
        """Sends echo requests, one at a time and never in fragments. The result is true if a reply came."""
        address = convert("dst", _convert.address, dst)
        count = convert("count", _convert.nonzero_u16, count)
        size = convert("size", lambda n: _convert.integer(n, LEAST_SIZE, _MOST_SIZE), size)
        interval = convert("interval", _convert.seconds, interval)
        timeout = convert("timeout", _convert.seconds, timeout)
        echoes: list[Echo] = []
        for seq in range(1, count + 1):
            due = self._clock.seconds + interval
            echoes.append(self._echo(seq, address, size, timeout))
            if seq < count:
                self._clock.run(max(due - self._clock.seconds, 0))
        return Ping(dst=address, echoes=tuple(echoes))

    @abstractmethod
    def _echo(self, seq: int, dst: IPAddress, size: int, timeout: float) -> Echo:
        """Sends one request, and waits for its answer."""
