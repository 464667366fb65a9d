"""Follows a packet across a lab, with no side effect."""

import textwrap
from dataclasses import dataclass
from ipaddress import ip_address
from typing import SupportsBytes

from attrs import evolve

from routelet.lab._host import Host
from routelet.lab._link import Attachment, Link, Node
from routelet.lab._namespace_host import NamespaceHost
from routelet.lab._router import LabRouter
from routelet.lab._topology import Listener, Topology
from routelet.lab._vlan import as_tags
from routelet.model import InvalidError, Trace, _convert
from routelet.model._convert import IPAddress
from routelet.model._display import Displayed, Row, Section
from routelet.model._tags import Tags, split_tags
from routelet.model._text import route_text
from routelet.packet import Packet, _as_frame

_ENDINGS = {
    "received": "received by",
    "local": "delivered to",
    "hook": "handed to a hook at",
    "kernel": "handed to the kernel at",
    "switch": "left to the flows of",
    "controller": "sent to the controller by",
    "forward": "waiting for a neighbour across a tunnel at",
}


@dataclass(frozen=True)
class Hop:
    """A node on a packet's way, the `link` that it leaves by and, for a router, its `trace`."""

    node: Node
    iif: str | None = None
    oif: str | None = None
    link: Link | None = None
    trace: Trace | None = None

    def _row(self) -> Row:
        row: Row = {"node": self.node.name, "iif": self.iif, "oif": self.oif}
        if (trace := self.trace) and trace.rule:
            row |= {"rule": trace.rule.priority, "route": trace.route and route_text(trace.route)}
        return row

    def __str__(self) -> str:
        ways = (f"{word} {name}" for word, name in (("in on", self.iif), ("out of", self.oif)) if name)
        if self.trace:
            return f"{self.node.name}:\n{textwrap.indent(str(self.trace), '  ')}"
        return f"{self.node.name}: {', '.join(ways) or 'stays here'}"


@dataclass(frozen=True, repr=False)
class Journey(Displayed):
    """`verdict` is `received` at a host, `drop`, or the last router's. `print()` explains it."""

    hops: tuple[Hop, ...]
    verdict: str
    reason: str | None = None  # of a drop
    explanation: str | None = None  # of the reason

    @property
    def path(self) -> list[str]:
        """The names of the nodes that it passes, from the sender to where it ends."""
        return [hop.node.name for hop in self.hops]

    def _ending(self) -> str:
        if self.verdict == "drop":
            return f"dropped at {self.path[-1]}, {self.reason}: {self.explanation}"
        return f"{_ENDINGS[self.verdict]} {self.path[-1]}"

    def _sections(self) -> list[Section]:
        return [Section(" > ".join(self.path), [hop._row() for hop in self.hops], [self._ending()])]

    def __str__(self) -> str:
        return "\n".join([*map(str, self.hops), self._ending()])

    def __repr__(self) -> str:
        return f"<Journey {' > '.join(self.path)}: {self._ending()}>"


class _LostError(Exception):
    """Its arguments are a reason and an explanation."""


class _SwitchedError(Exception):
    """An OpenFlow switch may copy a frame to anywhere, so it has no one way to follow."""


class PathTracer:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._hops: list[Hop] = []
        self._sealed: dict[int, set[bytes]] = {}  # by SPI, the keys that may have encrypted the packet

    def follow(self, sender: Host | NamespaceHost | LabRouter, packet: SupportsBytes | bytes) -> Journey:
        try:
            if isinstance(sender, LabRouter):
                return self._through(sender, "lo", _as_frame(bytes(_with_source(sender, packet))))
            if isinstance(sender, NamespaceHost):
                return self._from_namespace(sender, packet)
            return self._from_host(sender, packet)
        except _LostError as lost:
            return Journey(tuple(self._hops), "drop", *lost.args)
        except _SwitchedError:
            return Journey(tuple(self._hops), "switch")

    def _from_host(self, host: Host, packet: SupportsBytes | bytes) -> Journey:
        nic, frame, to = host._plan(packet)
        if to in nic.own:
            return Journey((Hop(host),), "received")
        tags = as_tags(nic.vlan)
        if to is None:
            frame, given = split_tags(frame)
            to, tags = frame[:6], tuple(tag for tag in given if tag.id) or tags
        else:
            to = to if isinstance(to, bytes) else nic.known(to, host._clock.now) or to
        name = nic.interface.name
        return self._arrive(self._cross(Hop(host, oif=name), name, tags, to), frame)

    def _from_namespace(self, host: NamespaceHost, given: SupportsBytes | bytes) -> Journey:
        packet = Packet.parse(_as_frame(bytes(given))[14:])
        if not (way := host._route(packet.dst)):
            self._hops.append(Hop(host))
            raise _LostError("no_route", f"{host.name} has no route to {packet.dst}")
        if way.get("type") == "local":
            return Journey((Hop(host),), "received")
        if (dev := way["dev"]) not in host._taps:
            return Journey((Hop(host, oif=dev),), "kernel")
        if not packet.src or packet.src.is_unspecified:
            packet = evolve(packet, src=way.get("prefsrc"))
        to = ip_address(way.get("gateway", packet.dst))
        return self._arrive(self._cross(Hop(host, oif=dev), dev, (), to), _as_frame(bytes(packet)))

    def _arrive(self, listener: Listener, frame: bytes) -> Journey:
        node, iif = listener.node, listener.interface.name
        if isinstance(node, LabRouter):
            port = node._interface(listener.legs[-1].end.name)
            if port.mtu and len(frame) - 14 > port.mtu:
                self._hops.append(Hop(node, iif))
                raise _LostError(
                    "rx_over_mtu", f"it is longer than the MTU of {node.name}.{port.name}, {port.mtu}"
                )
            return self._through(node, iif, frame if frame[0] & 1 else bytes(12) + frame[12:])
        passes = isinstance(node, NamespaceHost) and node._forwards()
        return Journey((*self._hops, Hop(node, iif)), "kernel" if passes else "received")

    def _through(self, router: LabRouter, iif: str, frame: bytes) -> Journey:
        trace = router.trace(frame, iif=iif)
        self._compare_keys(router, iif, trace)
        hop = Hop(router, iif, trace.oif, trace=trace)
        if trace._switched():
            return Journey((*self._hops, hop), "switch")
        if (
            not trace.oif
            or not trace.neighbour
            or not (interface := router.interfaces.find(trace.neighbour.dev))
            or interface._type.is_tunnel  # a VXLAN's neighbour is unresolved, so there is no outer packet yet
        ):
            return Journey((*self._hops, hop), trace.verdict, trace.reason, trace.explanation)
        if any((each.node, each.iif, each.oif) == (router, iif, trace.oif) for each in self._hops):
            self._hops.append(hop)
            raise _LostError("loop", "it has come this way before, and would circle until its TTL ran out")
        frame = _as_frame(trace.waiting) if trace.waiting else split_tags(trace.frames[0])[0]
        to = trace.neighbour.dst if trace.waiting else frame[:6]
        ports, tags = router._ways_out(interface.name)
        members = (step.dev for step in trace.steps if step.outcome == "member")
        port = next(members, None) or max(ports, key=router._is_active)
        return self._arrive(self._cross(hop, port, tags, to), frame)

    def _compare_keys(self, router: LabRouter, iif: str, trace: Trace) -> None:
        """A trace encrypts nothing, so the router that decrypts cannot tell that its keys are others."""
        for step in trace.steps:
            if not step.spi:
                continue
            keys = router._keys(step)
            if step.outcome == "encapsulate":
                self._sealed[step.spi] = keys
            elif (sealed := self._sealed.pop(step.spi, None)) and keys and keys.isdisjoint(sealed):
                self._hops.append(Hop(router, iif))
                why = f"the two ends have different keys or algorithms for the SPI {step.spi:#010x}"
                raise _LostError("esp_integrity", why)

    def _cross(self, hop: Hop, port: str, tags: Tags, to: IPAddress | bytes) -> Listener:
        """Adds `hop` and any switches after it, and returns whoever has the address `to`."""
        listeners = sorted(self._topology.listeners(hop.node, port, tags), key=_is_unused)
        group = isinstance(to, bytes) and to[0] & 1
        listener = next((each for each in listeners if group or each.has(to)), None)
        if not listener:
            leg = self._topology.leg_from(hop.node, port)
            self._hops.append(Hop(hop.node, hop.iif, hop.oif, leg.link if leg else None, hop.trace))
            if leg and leg.link.carrier and _is_switched(leg.end):
                self._hops.append(Hop(leg.end.node, leg.end.name))
                raise _SwitchedError
            address = to.hex(":") if isinstance(to, bytes) else to
            raise _LostError("no_neighbour", f"nobody that {hop.node.name}.{hop.oif} reaches has {address}")
        for leg in listener.legs:
            self._hops.append(Hop(hop.node, hop.iif, hop.oif or leg.start.name, leg.link, hop.trace))
            if not leg.link.carrier:
                raise _LostError("link_down", f"the link from {leg.start} to {leg.end} is down")
            if leg.link._loses_all(leg.start):
                raise _LostError("link_loss", f"the link from {leg.start} to {leg.end} loses every frame")
            hop = Hop(leg.end.node, leg.end.name)
        return listener


def _is_switched(end: Attachment) -> bool:
    return isinstance(end.node, LabRouter) and bool(end.node._interface(end.name).openflow_port)


def _is_unused(listener: Listener) -> tuple[bool, bool]:
    """A bond listens by each of its members, and VRRP's routers share an address. Some may not be in use."""
    end = listener.legs[-1].end
    is_idle = isinstance(end.node, LabRouter) and not end.node._is_active(end.name)
    return is_idle, not all(leg.link.carrier for leg in listener.legs)


def _with_source(router: LabRouter, packet: SupportsBytes | bytes) -> SupportsBytes | bytes:
    if isinstance(packet, Packet) and packet.src is None:
        trace = router.trace(packet)
        usable = router.addresses.list(family=_convert.FAMILIES[packet.dst.version], duplicate=False)
        preferred = [each for each in usable if trace.route and each.address.ip == trace.route.prefsrc]
        near = [each for each in usable if each.dev == (trace.oif or "lo")]
        src = next((each.address.ip for each in preferred + near), None)
        if trace.oif and not src:
            raise InvalidError(f"is required, since {router.name}.{trace.oif} has no such address", "src")
        return evolve(packet, src=src)
    return packet
