"""sFlow's settings, and what its agent reports."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from attrs import field, frozen
from attrs.converters import optional

from routelet.model import _convert
from routelet.model._convert import IPAddress
from routelet.model._value import Report, Value, named

_PORT = 6343
_MOST_COLLECTORS = 8


def split_collector(collector: str) -> tuple[IPAddress, int]:
    """From an address alone, or `ADDRESS:PORT` with brackets around an IPv6 address."""
    parts = re.fullmatch(r"\[(.*)\](?::(.*))?|([^:]*):([^:]*)", _convert.text(collector))
    host, *port = [part for part in parts.groups() if part is not None] if parts else [collector]
    return _convert.unicast(host), _convert.nonzero_u16(port[0]) if port else _PORT


def _collector(value: Any) -> str:
    return _convert.endpoint_text(*split_collector(str(value) if isinstance(value, IPAddress) else value))


def _collectors(values: Iterable[str | IPAddress]) -> tuple[str, ...]:
    collectors = tuple(dict.fromkeys(map(_collector, _convert.several(values))))
    if not 1 <= len(collectors) <= _MOST_COLLECTORS:
        raise ValueError(f"takes 1 to {_MOST_COLLECTORS} addresses")
    return collectors


def _sampling_rate(value: int | str) -> int:
    return _convert.integer(value, 1, 1 << 24)


def _polling_interval(value: int | str) -> int:
    return _convert.integer(value, 0, 86_400)


def _header_size(value: int | str) -> int:
    return _convert.integer(value, 14, 256)


def _samples_per_second(value: int | str) -> int:
    return _convert.integer(value, 1, 100_000)


@frozen(field_transformer=named, repr=False, kw_only=True)
class Sflow(Value):
    """`collectors` get one received frame in `sampling_rate`, and counters each `polling_interval` seconds.

    They know the router as `agent`. The datagrams are sent from `netns`, or else the daemon's own namespace.
    """

    collectors: tuple[str, ...] = field(converter=_collectors)
    sampling_rate: int = field(default=1000, converter=_sampling_rate)
    polling_interval: int = field(default=20, converter=_polling_interval)
    header_size: int = field(default=128, converter=_header_size)
    samples_per_second: int = field(default=10_000, converter=_samples_per_second)
    agent: IPAddress | None = field(default=None, converter=optional(_convert.unicast))
    netns: str | None = field(default=None, converter=optional(_convert.name))
    owner: str | None = field(default=None, converter=optional(_convert.name))


@frozen(repr=False, kw_only=True)
class SflowStatus(Report):
    """The counts are since the router started."""

    agent: IPAddress = field(converter=_convert.address)
    samples: int  # of packets, that were put into datagrams
    lost: int  # samples that came too fast
    datagrams: int
    unsent: int  # datagrams that the kernel refused, counted for each collector
    ifindex: Mapping[str, int] = field(hash=False)  # by interface
