"""Remembers what hosts sent, so that a failed expectation can say where it went."""

import textwrap
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from routelet._engine.where import matching
from routelet._protocol import Where
from routelet.lab._host import Host
from routelet.lab._journey import PathTracer
from routelet.lab._link import Link, Node
from routelet.lab._router import LabRouter
from routelet.lab._switch import Switch
from routelet.lab._topology import Topology
from routelet.model import RouterError
from routelet.model._tags import split_tags
from routelet.packet import Packet

_REMEMBERED = 64


class PacketLog:
    def __init__(self, nodes: Mapping[str, Node], links: Sequence[Link], topology: Topology) -> None:
        self._nodes, self._links, self._topology = nodes, links, topology
        self._sent: deque[tuple[Host, bytes]] = deque(maxlen=_REMEMBERED)

    def record(self, host: Host, frame: bytes) -> None:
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

    def latest(self) -> Iterator[tuple[Host, bytes, Packet]]:
        """The IP packets that were sent, with their frames, the newest first."""
        for host, frame in reversed([*self._sent]):
            with suppress(RouterError):
                yield host, frame, Packet.parse(split_tags(frame)[0][14:])

    def losses(self) -> Iterator[str]:
        for node in self._nodes.values():
            if drops := _drops(node):
                yield f"{node.name} dropped: {drops}"
            for nic in node._nics.values() if isinstance(node, Host) else ():
                for neighbour in sorted(map(str, [*nic.unanswered])):
                    yield f"{node.name} could not resolve {neighbour} on {nic.interface.name}"
        for link in self._links:
            name = f"the link between {link.ends[0]} and {link.ends[1]}"
            if not link.carrier:
                yield f"{name} is down"
            if (stats := link.stats()).lost:
                yield f"{name} lost {stats.lost} of {stats.sent} frames"


def _drops(node: Node) -> dict[str, int]:
    if isinstance(node, LabRouter):
        with suppress(RouterError):
            return dict(node.stats().drops)
    return dict(node.drops()) if isinstance(node, Switch) else {}
