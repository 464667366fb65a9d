"""A lab host. It answers pings, records what it is sent, and never forwards."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, SupportsBytes

import attrs

from routelet._engine.state import made_up_mac
from routelet._engine.timekeeping import NEVER
from routelet._engine.where import converted, matching
from routelet.lab._clock import Clock
from routelet.lab._link import Attachment
from routelet.lab._nic import Nic
from routelet.model import ExistsError, Interface, InvalidError, _convert
from routelet.model._convert import IPAddress, IPInterface
from routelet.model._value import convert
from routelet.packet import Packet, icmp

if TYPE_CHECKING:
    from routelet._engine._native import Port

_ECHO_REPLIES = {("icmp", 8): 0, ("ipv6-icmp", 128): 129}
_TIME_EXCEEDED = {("icmp", 11), ("ipv6-icmp", 3)}
_PATIENCE = 5.0  # seconds; longer than a router takes to give up on a neighbour


class Host:
    """It sends by the interface whose network holds the destination, and otherwise by its first link."""

    def __init__(self, _clock: Clock, _name: str, _seed: int, _drops: Callable[[], str]) -> None:
        self.name = _name
        self._clock, self._seed, self._drops = _clock, _seed, _drops
        self._nics: dict[str, Nic] = {}
        self._inbox: list[Packet] = []
        self._probes = itertools.count(1)
        _clock.add(self._step, lambda: [nic.port for nic in self._nics.values()])

    def at(self, name: str, *addresses: str | IPInterface, mac: str | None = None) -> Attachment:
        """A new interface, for `Lab.link`."""
        return Attachment(self, name, {"addresses": addresses, "mac": mac or made_up_mac(self._seed, name)})

    def send(self, packet: SupportsBytes | bytes) -> None:
        """Sends an IP packet or an Ethernet frame, and lets it travel as far as it can without waiting."""
        self._transmit(packet)
        self._clock.settle()

    def expect(self, *, timeout: float = _PATIENCE, **fields: Any) -> Packet:
        """Takes the oldest packet received that has these fields of a `Packet`, waiting for it if need be."""
        wanted = converted(Packet, fields)
        if packet := self._take(lambda each: matching([each], wanted), timeout):
            return packet
        others = "".join(f"\n  {each!r}" for each in self._inbox[-5:]) or " nothing"
        raise AssertionError(f"{self.name} received no packet with {fields}. It has:{others}{self._drops()}")

    def expect_none(self, *, timeout: float = _PATIENCE, **fields: Any) -> None:
        """Fails if a packet with these fields has come, or comes within `timeout` seconds."""
        wanted = converted(Packet, fields)
        if packet := self._take(lambda each: matching([each], wanted), timeout):
            raise AssertionError(f"{self.name} received {packet!r}")

    def ping(self, dst: str | IPAddress, *, timeout: float = _PATIENCE) -> bool:
        answer = self._probe(dst, 64, timeout)
        return answer is not None and answer.icmp_type in _ECHO_REPLIES.values()

    def traceroute(
        self, dst: str | IPAddress, *, max_hops: int = 30, timeout: float = _PATIENCE
    ) -> list[IPAddress | None]:
        """Who answers at each distance, up to the destination or an error. None is a silent hop."""
        hops: list[IPAddress | None] = []
        for ttl in range(1, max_hops + 1):
            answer = self._probe(dst, ttl, timeout)
            hops.append(answer.src if answer else None)
            if answer and (answer.ipproto, answer.icmp_type) not in _TIME_EXCEEDED:
                break
        return hops

    def _probe(self, dst: str | IPAddress, ttl: int, timeout: float) -> Packet | None:
        """An echo request's reply ends with its payload, and so does an error that quotes it."""
        payload = next(self._probes).to_bytes(4) + self.name.encode()
        self._transmit(icmp(dst=convert("dst", _convert.address, dst), ttl=ttl, payload=payload))
        return self._take(lambda each: each.icmp_type is not None and each.payload.endswith(payload), timeout)

    def _take(self, wanted: Callable[[Packet], object], timeout: float) -> Packet | None:
        def place() -> int | None:
            return next((i for i, each in enumerate(self._inbox) if wanted(each)), None)

        self._clock.run(timeout, until=lambda: place() is not None)
        return None if (found := place()) is None else self._inbox.pop(found)

    def _transmit(self, packet: SupportsBytes | bytes) -> None:
        if not self._nics:
            raise InvalidError(f"{self.name} has no link")
        nic = next(iter(self._nics.values()))
        if isinstance(packet, Packet):
            dst = packet.dst
            near = (
                each
                for each in self._nics.values()
                if any(dst in a.network for a in each.interface.addresses)
            )
            nic = next(near, nic)
            if packet.src is None:
                own = [address for address in nic.interface.addresses if address.version == dst.version]
                if not own:
                    raise InvalidError(f"{self.name} has no IPv{dst.version} address to send from", "src")
                packet = attrs.evolve(packet, src=next((a for a in own if dst in a.network), own[0]).ip)
        with self._clock.lock:
            nic.send(bytes(packet))

    def _step(self, now: int) -> tuple[bool, int]:
        received = [packet for nic in self._nics.values() for packet in nic.receive()]
        own = (
            [address.ip for nic in self._nics.values() for address in nic.interface.addresses]
            if received
            else []
        )
        for packet in filter(None, received):
            self._inbox.append(packet)
            reply = _ECHO_REPLIES.get((str(packet.ipproto), packet.icmp_type or 0))
            if reply is not None and packet.src and packet.dst in own:
                self._transmit(icmp(src=packet.dst, dst=packet.src, icmp_type=reply, payload=packet.payload))
        return bool(received), NEVER

    def _attach(self, place: Attachment, port: Port, peer: Attachment) -> None:
        if place.name in self._nics:
            raise ExistsError(f"{place} exists", "name")
        with self._clock.lock:
            self._nics[place.name] = Nic(Interface(name=place.name, **place._fields), port, peer)

    def _detach(self, interface: str) -> None:
        with self._clock.lock:
            self._nics.pop(interface).port.close()

    def _interface(self, name: str) -> Interface:
        return self._nics[name].interface

    def _follow_links(self) -> None:
        pass

    def _close(self) -> None:
        for name in [*self._nics]:
            self._detach(name)

    def __repr__(self) -> str:
        return f"<Host {self.name}>"
