"""A lab host. It answers pings, records what it is sent, and never forwards."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from ipaddress import ip_address
from typing import Any, NamedTuple, Protocol, SupportsBytes, Unpack

import attrs

from routelet._engine._native import Port
from routelet._engine.state import made_up_mac
from routelet._engine.timekeeping import NEVER, SECOND
from routelet._engine.where import converted, matching
from routelet.lab._clock import Clock
from routelet.lab._link import Attachment
from routelet.lab._nic import Nic
from routelet.lab._ping import LEAST_SIZE, Pinger
from routelet.lab._topology import Topology, addresses_near
from routelet.lab._vlan import tagged, untagged
from routelet.model import Echo, ExistsError, Interface, InvalidError, UnreachableError, _convert
from routelet.model._convert import IPAddress, IPInterface
from routelet.model._keywords import PacketFields, spelled_out
from routelet.model._link import vlan_id
from routelet.model._link_type import MAX_MTU
from routelet.model._value import convert
from routelet.packet import _ECHO_REPLIES, Packet, _as_frame, icmp

_TIME_EXCEEDED = {("icmp", 11), ("ipv6-icmp", 3)}
_DESTINATIONS = {b"\x08\x00": slice(30, 34), b"\x86\xdd": slice(38, 54)}  # in a frame, by its type
_TIMEOUT = 5.0  # seconds; longer than a router takes to give up on a neighbour
_INBOX_SIZE = 100_000


class Plan(NamedTuple):
    """How a frame would leave: `to` a neighbour or a MAC address or, with None, just as it is."""

    nic: Nic
    frame: bytes
    to: IPAddress | bytes | None


class _Log(Protocol):
    """What a host needs of the lab's `PacketLog`."""

    def record(self, host: Host, frame: bytes) -> None: ...

    def explain(self, wanted: Mapping[str, Any]) -> str: ...

    def retrace(self, wanted: Mapping[str, Any]) -> str: ...


class Host(Pinger):
    """It sends by the interface whose network holds the destination, and otherwise through its gateway."""

    def __init__(self, _clock: Clock, _name: str, _seed: int, _topology: Topology, _packet_log: _Log) -> None:
        self.name = _name
        self._clock, self._seed, self._topology, self._packet_log = _clock, _seed, _topology, _packet_log
        self._nics: dict[str, Nic] = {}
        self._gateways: dict[int, tuple[Nic, IPAddress]] = {}  # those that were named, by IP version
        self._inbox: deque[Packet] = deque(maxlen=_INBOX_SIZE)
        self._probes = itertools.count(1)
        _clock.add(self._step, lambda: [nic.port for nic in self._nics.values()])

    def at(
        self,
        name: str,
        *addresses: str | IPInterface,
        mac: str | None = None,
        vlan: int | None = None,
        gateway: str | IPAddress | Iterable[str | IPAddress] = (),
    ) -> Attachment:
        """A new interface, for `Lab.link`. `vlan` tags its frames. `gateway` is one, or one a family."""
        fields = {
            "addresses": addresses,
            "mac": mac or made_up_mac(self._seed, name),
            "vlan": None if vlan is None else convert("vlan", vlan_id, vlan),
            "gateways": convert("gateway", _gateways, gateway),
        }
        return Attachment(self, name, fields)

    def set_gateway(self, gateway: str | IPAddress) -> None:
        """From now on, sends through this neighbour what is of its family and on none of its networks."""
        address = convert("gateway", _convert.address, gateway)
        with self._clock.lock:
            self._gateways[address.version] = self._place(address, self._nics.values())

    def send(self, packet: SupportsBytes | bytes) -> None:
        """Sends an IP packet or an Ethernet frame. In virtual time it travels as far as it can at once."""
        self._packet_log.record(self, self._transmit(packet))
        self._clock.run_pending()

    @spelled_out
    def expect(self, *, timeout: float = _TIMEOUT, **fields: Unpack[PacketFields]) -> Packet:
        """Takes the oldest packet received that has these fields of a `Packet`, waiting for it if need be."""
        __tracebackhide__ = True  # so that pytest shows the test's own line
        wanted = converted(Packet, fields)
        if packet := self._take(lambda each: matching([each], wanted), timeout):
            return packet
        with self._clock.lock:
            others = "".join(f"\n  {each!r}" for each in [*self._inbox][-5:]) or " nothing"
        where = self._packet_log.explain(wanted)
        raise AssertionError(f"{self.name} received no packet with {fields}. It has:{others}{where}")

    @spelled_out
    def expect_none(self, *, timeout: float = _TIMEOUT, **fields: Unpack[PacketFields]) -> None:
        """Fails if a packet with these fields has come, or comes within `timeout` seconds."""
        __tracebackhide__ = True
        wanted = converted(Packet, fields)
        if packet := self._take(lambda each: matching([each], wanted), timeout):
            way = self._packet_log.retrace({"src": packet.src, "dst": packet.dst, **wanted})
            raise AssertionError(f"{self.name} received {packet!r}{way}")

    def traceroute(
        self, dst: str | IPAddress, *, max_hops: int = 30, timeout: float = _TIMEOUT
    ) -> list[IPAddress | None]:
        """Who answers at each distance, up to the destination or an error. None is a silent hop."""
        hops: list[IPAddress | None] = []
        for ttl in range(1, convert("max_hops", _convert.u8, max_hops) + 1):
            answer = self._probe(convert("dst", _convert.address, dst), ttl, LEAST_SIZE, timeout)
            hops.append(answer.src if answer else None)
            if answer and (answer.ipproto, answer.icmp_type) not in _TIME_EXCEEDED:
                break
        return hops

    def _echo(self, seq: int, dst: IPAddress, size: int, timeout: float) -> Echo:
        start = self._clock.now
        if not (answer := self._probe(dst, 64, size, timeout)) or not answer.src:
            return Echo(seq=seq, outcome="timeout")
        rtt = (self._clock.now - start) / SECOND
        return Echo._answered(seq, answer.src, rtt, answer.ttl, answer.icmp_type or 0, answer.icmp_code or 0)

    def _probe(self, dst: IPAddress, ttl: int, size: int, timeout: float) -> Packet | None:
        """An echo request's reply holds the start of its payload, and so does an error that quotes it."""
        token = next(self._probes).to_bytes(4) + self._seed.to_bytes(8)
        self.send(icmp(dst=dst, ttl=ttl, df=dst.version == 4, payload=token.ljust(size, b"\0")))

        def answers(packet: Packet) -> bool:
            is_request = (packet.ipproto, packet.icmp_type) in _ECHO_REPLIES
            return packet.icmp_type is not None and not is_request and token in packet.payload

        return self._take(answers, timeout)

    def _take(self, wanted: Callable[[Packet], object], timeout: float) -> Packet | None:
        found: list[Packet] = []

        def look() -> bool:
            place = next((i for i, each in enumerate(self._inbox) if wanted(each)), None)
            if place is not None:
                found.append(self._inbox[place])
                del self._inbox[place]
            return bool(found)

        return found[0] if self._clock.run(convert("timeout", _convert.seconds, timeout), look) else None

    def _plan(self, packet: SupportsBytes | bytes) -> Plan:
        if not isinstance(packet, SupportsBytes | bytearray | memoryview):
            raise InvalidError(f"{packet!r} is not a packet; make one with routelet.packet.udp() or the like")
        if not self._nics:
            self._clock.check_open()
            raise InvalidError(f"{self.name} has no link")
        frame = _as_frame(bytes(packet))
        if not 14 <= len(frame) <= MAX_MTU + 22:
            raise InvalidError(f"a frame has 14 to {MAX_MTU + 22} bytes, not {len(frame)}")
        if any(frame[:12]):
            return Plan(next(iter(self._nics.values())), frame, None)
        written = frame[_DESTINATIONS.get(frame[12:14], slice(0))]
        dst = ip_address(written if len(written) in (4, 16) else bytes(4))
        nic, to = self._route(dst)
        if isinstance(packet, Packet) and packet.src is None:
            frame = _as_frame(bytes(attrs.evolve(packet, src=self._source(nic, dst))))
        return Plan(nic, frame, to)

    def _source(self, nic: Nic, dst: IPAddress) -> IPAddress:
        if not (src := nic.source_for(dst)):
            raise InvalidError(f"{self.name} has no IPv{dst.version} address to send from", "src")
        return src

    def _route(self, dst: IPAddress) -> tuple[Nic, IPAddress | bytes]:
        nics = [*self._nics.values()]
        for nic in nics:
            if mac := nic.group_mac(dst):
                return nic, mac
            if nic.reaches(dst):
                return nic, dst
        return self._gateways.get(dst.version) or (nics[0], self._find_gateway(nics[0], dst))

    def _find_gateway(self, nic: Nic, dst: IPAddress) -> IPAddress | bytes:
        """The result is not cached, since the router's addresses and the lab may change."""
        routers = self._topology.routers(self, nic.interface.name, nic.vlan)
        near = addresses_near(nic.interface, routers, dst.version)
        if len(near) == 1:
            return near[0]
        if len(routers) == 1:  # they share no network, so there is no address to resolve
            return _convert.mac_bytes(routers[0].mac)
        found = f"it could be any of {', '.join(map(str, near))}" if near else "no router is on its network"
        raise InvalidError(f"{self.name} needs one to reach {dst}, and {found}; name it in at()", "gateway")

    def _place(self, gateway: IPAddress, nics: Iterable[Nic]) -> tuple[Nic, IPAddress]:
        if not (nic := next((nic for nic in nics if nic.reaches(gateway)), None)):
            raise InvalidError(f"{gateway} is on none of the networks of {self.name}", "gateway")
        return nic, gateway

    def _transmit(self, packet: SupportsBytes | bytes) -> bytes:
        """Returns the frame, which has MAC addresses only if `packet` had."""
        with self._clock.lock:
            nic, frame, to = self._plan(packet)
            if to is None:
                nic.port.send(frame if untagged(frame)[1] else tagged(frame, nic.vlan))
            elif to in nic.own:
                self._deliver(Packet.parse(frame[14:]))
            else:
                nic.send(frame, to, self._clock.now)
        return frame

    def _resolve(self, packet: SupportsBytes | bytes, timeout: float = _TIMEOUT) -> tuple[Nic, bytes]:
        """The whole frame that would carry the packet, once its neighbour has been resolved."""
        with self._clock.lock:
            nic, frame, to = self._plan(packet)
            if to is None or isinstance(to, bytes):
                return nic, frame if to is None else nic.addressed(frame, to)
            if not nic.known(to, self._clock.now):
                nic.resolve(to, self._clock.now)
                self._clock.run(timeout, lambda: not nic.is_resolving(to))
            if not (mac := nic.known(to, self._clock.now)):
                raise UnreachableError(f"{to} does not answer {self.name} on {nic.interface.name}")
            return nic, nic.addressed(frame, mac)

    def _step(self, now: int) -> tuple[bool, int]:
        worked, deadline = False, NEVER
        for nic in self._nics.values():
            for packet in nic.receive(now):
                worked = True
                if packet:
                    self._deliver(packet)
            asked, due = nic.tick(now)
            worked, deadline = worked or asked, min(deadline, due)
        return worked, deadline

    def _deliver(self, packet: Packet) -> None:
        self._inbox.append(packet)
        reply = _ECHO_REPLIES.get((str(packet.ipproto), packet.icmp_type or 0))
        if reply is not None and packet.src and any(packet.dst in nic.own for nic in self._nics.values()):
            with suppress(InvalidError):  # it may have no gateway
                self._transmit(icmp(src=packet.dst, dst=packet.src, icmp_type=reply, payload=packet.payload))

    def _attach(self, place: Attachment, port: Port, peer: Attachment | None) -> None:
        if place.name in self._nics:
            raise ExistsError(f"{place} exists", "name")
        fields = place._fields
        interface = Interface(name=place.name, addresses=fields["addresses"], mac=fields["mac"])
        nic = Nic(interface, fields["vlan"], port)
        gateways = {gateway.version: self._place(gateway, [nic]) for gateway in fields["gateways"]}
        with self._clock.lock:
            self._nics[place.name] = nic
            self._gateways = gateways | self._gateways

    def _detach(self, interface: str) -> None:
        with self._clock.lock:
            nic = self._nics.pop(interface)
            self._gateways = {key: each for key, each in self._gateways.items() if each[0] is not nic}
            nic.port.close()

    def _interface(self, name: str) -> Interface:
        return attrs.evolve(self._nics[name].interface, addresses=self._nics[name].addresses)

    def _follow_links(self) -> None:
        """A host has no state that depends on carrier."""

    def _addresses(self) -> list[IPAddress]:
        return [each.ip for nic in self._nics.values() for each in nic.interface.addresses]

    def _stop(self) -> None:
        with self._clock.lock:
            for nic in self._nics.values():
                nic.forget()

    def _start(self) -> None: ...

    def _close(self) -> None:
        for name in [*self._nics]:
            self._detach(name)

    def __repr__(self) -> str:
        return f"<Host {self.name}>"


def _gateways(given: str | IPAddress | Iterable[str | IPAddress]) -> list[IPAddress]:
    listed = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    gateways = [_convert.address(each) for each in listed]
    if len({gateway.version for gateway in gateways}) != len(gateways):
        raise ValueError("a host has one gateway for each family")
    return gateways
