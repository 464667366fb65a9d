"""A lab host's interface: it frames packets, resolves neighbours, and answers those who resolve it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from ipaddress import IPv4Address

from routelet._engine._native import Port
from routelet._engine.timekeeping import NEVER, SECOND
from routelet.lab import _discovery
from routelet.lab._vlan import tagged, untagged
from routelet.model import Interface, InvalidError
from routelet.model._convert import IPAddress, mac_bytes
from routelet.model._link import eui64_link_local
from routelet.packet import Packet

_LIFETIME = 30 * SECOND  # of a neighbour entry
_TRIES, _RETRY_AFTER = 3, SECOND
_MOST_WAITING = 1000  # frames, for each neighbour
_BURST = 256


@dataclass
class _Resolution:
    due: int
    tries: int = 0
    frames: list[bytes] = field(default_factory=list)


class Nic:
    """The caller holds the clock's lock. `port` may be swapped for one that wraps it."""

    def __init__(self, interface: Interface, vlan: int | None, port: Port) -> None:
        self.interface, self.vlan, self.port = interface, vlan, port
        self.mac = mac_bytes(interface.mac)
        self.addresses = (*interface.addresses, eui64_link_local(str(interface.mac)))
        self.own = {address.ip for address in self.addresses}
        self.unanswered: set[IPAddress] = set()  # the neighbours that it gave up on, until they are heard
        self._neighbours: dict[IPAddress, tuple[bytes, int]] = {}  # each with its time of expiry
        self._pending: dict[IPAddress, _Resolution] = {}

    def reaches(self, address: IPAddress) -> bool:
        return any(address in own.network for own in self.addresses)

    def source_for(self, dst: IPAddress) -> IPAddress | None:
        near = (own for own in self.addresses if dst in own.network)
        others = (own for own in self.interface.addresses if own.version == dst.version)
        return chosen.ip if (chosen := next(near, None) or next(others, None)) else None

    def group_mac(self, dst: IPAddress) -> bytes | None:
        """For a multicast or broadcast address."""
        if dst.is_multicast:
            return _discovery.group_mac(dst)
        networks = (own.network for own in self.addresses if own.version == 4 and own.network.prefixlen < 31)
        broadcasts = (IPv4Address("255.255.255.255"), *(network.broadcast_address for network in networks))
        return _discovery.BROADCAST if dst in broadcasts else None

    def known(self, neighbour: IPAddress, now: int) -> bytes | None:
        mac, expiry = self._neighbours.get(neighbour, (None, 0))
        return mac if now < expiry else None

    def resolve(self, neighbour: IPAddress, now: int) -> None:
        """Starts ARP or neighbour discovery, unless it is under way. `tick` sends the requests."""
        self._pending.setdefault(neighbour, _Resolution(now))

    def forget(self) -> None:
        self._neighbours.clear()
        self._pending.clear()

    def is_resolving(self, neighbour: IPAddress) -> bool:
        return neighbour in self._pending

    def addressed(self, frame: bytes, to: bytes) -> bytes:
        """The frame with its MAC addresses and VLAN tag."""
        return tagged(to + self.mac + frame[12:], self.vlan)

    def send(self, frame: bytes, to: IPAddress | bytes, now: int) -> None:
        """`to` is a MAC address, or a neighbour for which the frame waits if need be."""
        if isinstance(to, bytes):
            self.port.send(self.addressed(frame, to))
        elif mac := self.known(to, now):
            self.port.send(self.addressed(frame, mac))
        else:
            self.resolve(to, now)
            if len(self._pending[to].frames) < _MOST_WAITING:
                self._pending[to].frames.append(frame)

    def tick(self, now: int) -> tuple[bool, int]:
        """Sends the requests that are due. Returns whether any was, and when the next will be."""
        due = [(wanted, resolution) for wanted, resolution in self._pending.items() if resolution.due <= now]
        for wanted, resolution in due:
            if resolution.tries == _TRIES or not (own := self.source_for(wanted)):
                del self._pending[wanted]
                self.unanswered.add(wanted)
            else:
                resolution.tries, resolution.due = resolution.tries + 1, now + _RETRY_AFTER
                self.port.send(tagged(_discovery.request(own, self.mac, wanted), self.vlan))
        return bool(due), min([resolution.due for resolution in self._pending.values()], default=NEVER)

    def receive(self, now: int) -> Iterator[Packet | None]:
        """One item for each frame of a burst: the IP packet if it is for the host, and otherwise None."""
        for _ in range(_BURST):
            if not (frame := self.port.receive()):
                return
            frame, vlan = untagged(frame)
            yield self._take(frame, now) if vlan == self.vlan else None

    def _take(self, frame: bytes, now: int) -> Packet | None:
        if frame[:6] != self.mac and not frame[0] & 1:
            return None
        packet = None
        if frame[12:14] == _discovery.ETHERTYPE_ARP:
            message = _discovery.read_arp(frame[14:])
        else:
            try:
                packet = Packet.parse(frame[14:])
            except InvalidError:
                return None
            message = _discovery.read_nd(packet, frame[6:12])
        if message:
            self._learn(message, now)
        return packet if not message and frame[:6] == self.mac else None

    def _learn(self, message: _discovery.Message, now: int) -> None:
        """As RFC 826 has it, an unknown sender is learnt only from a request for our address."""
        sender, asked = message.sender, message.wanted in self.own
        if message.wanted and asked:
            self.port.send(tagged(_discovery.reply(message.wanted, self.mac, message), self.vlan))
        if asked or sender in self._neighbours or sender in self._pending:
            self._neighbours[sender] = (message.mac, now + _LIFETIME)
            self.unanswered.discard(sender)
            for frame in self._pending.pop(sender, _Resolution(now)).frames:
                self.send(frame, message.mac, now)
