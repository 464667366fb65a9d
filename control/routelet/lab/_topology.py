"""How a lab is cabled: who can hear a frame, and so who is a host's gateway."""

from collections.abc import Iterator
from typing import NamedTuple

from routelet.lab._link import Attachment, Link, Node
from routelet.lab._router import LabRouter
from routelet.lab._switch import Switch
from routelet.lab._vlan import as_tags
from routelet.model import Interface, InvalidError
from routelet.model._convert import IPAddress
from routelet.model._tags import DOT1Q, Tags


class Leg(NamedTuple):
    """A link, in one direction."""

    link: Link
    start: Attachment
    end: Attachment


class Listener(NamedTuple):
    """A router or host that a frame can reach."""

    legs: tuple[Leg, ...]
    interface: Interface

    @property
    def node(self) -> Node:
        return self.legs[-1].end.node

    def has(self, address: IPAddress | bytes) -> bool:
        """Whether the interface has this IP or MAC address."""
        if isinstance(address, bytes):
            return self.interface.mac == address.hex(":")
        return any(own.ip == address for own in self.interface.addresses)


class Topology:
    def __init__(self) -> None:
        self._legs: dict[tuple[Node, str], Leg] = {}  # by their starts

    def add(self, link: Link) -> None:
        for start, end in (link.ends, link.ends[::-1]):
            self._legs[start.node, start.name] = Leg(link, start, end)

    def clear(self) -> None:
        self._legs.clear()

    def leg_from(self, node: Node, interface: str) -> Leg | None:
        return self._legs.get((node, interface))

    def refuse_loop(self, one: Node, other: Node) -> None:
        """A broadcast would circle for ever, and virtual time would stand still."""
        joined = [one] if isinstance(one, Switch) else []
        for switch in joined:  # which grows
            ends = (leg.end.node for name in switch._ports if (leg := self.leg_from(switch, name)))
            joined += [node for node in ends if isinstance(node, Switch) and node not in joined]
        if other in joined:
            raise InvalidError(
                f"joining {one.name} to {other.name} would close a loop, and switches have no spanning tree"
            )

    def listeners(self, node: Node, interface: str, tags: Tags) -> Iterator[Listener]:
        """Those that a broadcast with these tags would reach, if every link were up."""
        if not (leg := self.leg_from(node, interface)):
            return
        end = leg.end
        if not isinstance(end.node, Switch):
            yield from (Listener((leg,), each) for each in _interfaces_for(end, tags))
            return
        # To a switch, only a first tag that is 802.1Q's is a tag. The rest is payload.
        vlan, inner = (tags[0].id, tags[1:]) if tags and tags[0].protocol == DOT1Q else (None, tags)
        for port, tag in end.node._flood(end.name, vlan):
            for beyond in self.listeners(end.node, port, as_tags(tag) + inner):
                yield Listener((leg, *beyond.legs), beyond.interface)

    def routers(self, node: Node, interface: str, vlan: int | None) -> list[Interface]:
        """A host's possible gateways: its link's peer or, beyond a switch, the routers."""
        found = {  # once each, though a bond listens by all its members
            (each.node, each.interface.name): each.interface
            for each in self.listeners(node, interface, as_tags(vlan))
            if not each.interface._is_macvlan and (len(each.legs) == 1 or isinstance(each.node, LabRouter))
        }
        return [*found.values()]


def addresses_near(own: Interface, others: list[Interface], version: int) -> list[IPAddress]:
    """For each of `others` that has one, its first address on a network of `own`'s."""
    networks = [address.network for address in own.addresses if address.version == version]
    firsts = (
        next((a.ip for a in other.addresses if any(a.ip in network for network in networks)), None)
        for other in others
    )
    return [address for address in firsts if address]


def _interfaces_for(end: Attachment, tags: Tags) -> list[Interface]:
    if not isinstance(end.node, LabRouter):
        return [end.node._interface(end.name)] if as_tags(end._fields.get("vlan")) == tags else []
    return end.node._interfaces_on(end.name, tags)
