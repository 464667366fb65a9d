"""Turns a packet, its sizes and its flows into what the generator copies: templates and patches."""

import itertools
import random
from collections.abc import Iterable, Mapping
from ipaddress import ip_address
from typing import Any, TypeAlias, cast

import attrs

from routelet.model import InvalidError, _convert
from routelet.model._convert import IPAddress
from routelet.model._link_type import MAX_MTU
from routelet.model._value import convert
from routelet.packet import Packet
from routelet.traffic._prefixes import Prefixes, Table, draw, prefixes_of

Sizes: TypeAlias = int | str | Iterable[int] | Mapping[int, int]

CHECK_SEQUENCE = 4
_FRAMING = 14 + CHECK_SEQUENCE  # what a frame's size has besides its IP packet
_SMALLEST = 64
_SIGNATURE = 16  # as in dataplane/testing/traffic/signature.h
_IMIX = {64: 7, 594: 4, 1518: 1}
_MOST_SIZES = 1024
_MOST_FLOWS = 1 << 22
_PORTS = 1 << 16


def fitted(size: int, packet: Packet) -> int:
    """`size`, or the smallest frame that holds the packet and a signature."""
    return max(size, _SMALLEST, _FRAMING + len(bytes(packet)) + _SIGNATURE)


def _size_cycle(size: Sizes | None, packet: Packet) -> list[int]:
    """The sizes in the order that they take turns, with each of a mix spread evenly."""
    if size is None:
        return [fitted(0, packet)]
    if isinstance(size, str) and size.lower() == "imix":
        return [fitted(each, packet) for each in _spread(_IMIX)]
    if isinstance(size, Mapping):
        return _spread({each: _convert.integer(weight, 1, _MOST_SIZES) for each, weight in size.items()})
    return [*size] if isinstance(size, Iterable) and not isinstance(size, str) else [cast(int, size)]


def _spread(weights: Mapping[int, int]) -> list[int]:
    places = [((turn + 0.5) / weight, size) for size, weight in weights.items() for turn in range(weight)]
    return [size for _, size in sorted(places, key=lambda place: place[0])]


def sizes_of(size: Sizes | None, packet: Packet, mtu: int) -> list[int]:
    sizes = [_convert.integer(each, _SMALLEST, MAX_MTU + _FRAMING) for each in _size_cycle(size, packet)]
    if not 1 <= len(sizes) <= _MOST_SIZES:
        raise ValueError(f"give from 1 to {_MOST_SIZES} sizes, counting each as often as its weight")
    if min(sizes) < (least := fitted(0, packet)):
        raise ValueError(f"{min(sizes)} is too small; this packet and its signature need {least} bytes")
    if max(sizes) - _FRAMING > mtu:
        raise ValueError(f"{max(sizes)} is too large; the sender's MTU of {mtu} allows {mtu + _FRAMING}")
    return sizes


def _has_ports(packet: Packet) -> bool:
    return packet.ipproto in ("udp", "tcp") or (packet.icmp_type is None and packet.sport is not None)


def templates(packet: Packet, sizes: list[int]) -> list[bytes]:
    """The IP packets, padded to size, with zeros for what a patch gives."""
    nowhere = ip_address(bytes(len(packet.dst.packed)))
    ports: dict[str, Any] = {"sport": 0, "dport": 0} if _has_ports(packet) else {}
    blank = attrs.evolve(packet, src=nowhere, dst=nowhere, **ports)
    unpadded = _FRAMING + len(bytes(blank))
    return [bytes(attrs.evolve(blank, payload=packet.payload + bytes(size - unpadded))) for size in sizes]


class Flows:
    """Each flow's addresses and, counting up from the packet's, its source port."""

    def __init__(
        self,
        packet: Packet,
        rng: random.Random,
        flows: int | None = None,
        sources: Prefixes | None = None,
        destinations: Prefixes | None = None,
    ) -> None:
        tables: list[Table] = [
            [] if given is None else convert(name, lambda each: prefixes_of(each, packet.dst.version), given)
            for name, given in (("sources", sources), ("destinations", destinations))
        ]
        flows = min(max(1, *map(len, tables)), _MOST_FLOWS) if flows is None else flows
        self.count: int = convert("flows", lambda each: _convert.integer(each, 1, _MOST_FLOWS), flows)
        most = _PORTS - 1 if _has_ports(packet) else 1
        if self.count > most and not any(tables):
            raise InvalidError(
                f"this packet's ports make {most:,} at most; add sources or destinations", "flows"
            )
        self._sources, self._destinations = (
            [*draw(table, self.count, rng)] if table else [] for table in tables
        )
        drawn = {"src": self._sources, "dst": self._destinations}
        self.first = Packet.from_dict(
            packet._given() | {name: ip_address(column[0]) for name, column in drawn.items() if column}
        )

    def patches(self, src: IPAddress) -> bytes:
        """Each flow's addresses and ports, packed. `src` is used if no sources were given."""
        packet = self.first
        columns: list[Iterable[bytes]] = [
            self._sources or [src.packed] * self.count,
            self._destinations or [packet.dst.packed] * self.count,
        ]
        if _has_ports(packet):
            dport = (packet.dport or 0).to_bytes(2)
            sports = itertools.chain(range(packet.sport or 0, _PORTS), itertools.cycle(range(1, _PORTS)))
            columns.append(sport.to_bytes(2) + dport for sport in itertools.islice(sports, self.count))
        return b"".join(map(b"".join, zip(*columns, strict=True)))
