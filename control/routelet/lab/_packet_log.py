"""Remembers what hosts sent, so that a failed expectation can say where it went."""

import textwrap
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from attrs import evolve

from routelet._engine.where import matching
from routelet._protocol import Where
from routelet.lab._host import Host
from routelet.lab._journey import PathTracer
from routelet.lab._link import Link, Node
from routelet.lab._namespace_host import NamespaceHost
from routelet.lab._router import LabRouter
from routelet.lab._switch import Switch
from routelet.lab._topology import Topology
from routelet.model import RouterError
from routelet.model._tags import split_tags
from routelet.packet import Packet

_REMEMBERED = 64
_MOST_RULES = 5  # that are named for a router


class PacketLog:
    def __init__(self, nodes: Mapping[str, Node], links: Sequence[Link], topology: Topology) -> None:
        self._nodes, self._links, self._topology = nodes, links, topology
        self._sent: deque[tuple[Host | NamespaceHost, bytes]] = deque(maxlen=_REMEMBERED)

    def record(self, host: Host | NamespaceHost, frame: bytes) -> None:
        self._sent.append((host, frame))

    def explain(self, wanted: Where) -> str:
        """Lines, each after a newline: the lab's losses, and the way of the likeliest packet."""
        return "".join(f"\n{line}" for line in self.losses()) + (self.retrace(wanted) or self.retrace({}))

    def retrace(self, wanted: Where) -> str:
        """The way of the last packet sent with these fields, or nothing."""
        unchanging = {key: value for key, value in wanted.items() if key != "ttl"}
        for host, frame, packet in self.latest():
            with suppress(RouterError):  # a router has been closed
                if matching([packet], unchanging):
                    way = textwrap.indent(str(PathTracer(self._topology).follow(host, frame)), "  ")
                    return f"\n{host.name} sent {packet!r}, which would now go this way:\n{way}"
        return ""

    def latest(self) -> Iterator[tuple[Host | NamespaceHost, bytes, Packet]]:
        """The IP packets that were sent, with their frames, the newest first."""
        for host, frame in reversed([*self._sent]):
            with suppress(RouterError):
                yield host, frame, Packet.parse(split_tags(frame)[0][14:])

    def losses(self) -> Iterator[str]:
        for node in self._nodes.values():
            if drops := _drops(node):
                yield f"{node.name} dropped: {drops}"
            if isinstance(node, LabRouter) and any(reason.startswith("firewall_") for reason in drops):
                yield from islice(self._filtered(node), _MOST_RULES)
            for nic in node._nics.values() if isinstance(node, Host) else ():
                for neighbour in sorted(map(str, [*nic.unanswered])):
                    yield f"{node.name} could not resolve {neighbour} on {nic.interface.name}"
        for link in self._links:
            name = f"the link between {link.ends[0]} and {link.ends[1]}"
            if not link.carrier:
                yield f"{name} is down"
            if (stats := link.stats()).lost:
                yield f"{name} lost {stats.lost} of {stats.sent} frames"

    def _filtered(self, router: LabRouter) -> Iterator[str]:
        """The rules that drop the last frames that it got. Its counters give only the reason."""
        named = set()
        for iif, frame in self._arrivals(router):
            with suppress(RouterError):
                packet, trace = Packet.parse(frame[14:]), router.trace(frame, iif=iif)
                if str(trace.reason).startswith("firewall_") and trace.explanation not in named:
                    named.add(trace.explanation)
                    shown = evolve(packet, payload=b"")
                    yield f"  {shown!r}, in on {iif}, would now be dropped by {trace.explanation}"

    def _arrivals(self, router: LabRouter) -> Iterator[tuple[str, bytes]]:
        """The last frames that links brought it, each with its interface. What they did not keep is zeros."""
        ways = ((link, side, end) for link in self._links for side, end in enumerate(reversed(link.ends)))
        for link, side, end in (way for way in ways if way[-1].node is router):
            for _, _, kept, length, _ in reversed(link._wire.recent(bool(side))):
                frame, tags = split_tags(kept.ljust(length, b"\0"))
                for interface in router._interfaces_on(end.name, tags):
                    if interface.mac == frame[:6].hex(":"):
                        yield interface.name, frame


def _drops(node: Node) -> dict[str, int]:
    if isinstance(node, LabRouter):
        with suppress(RouterError):
            return dict(node.stats().drops)
    return dict(node.drops()) if isinstance(node, Switch) else {}
