"""Which interfaces of a lab can hear each other at this moment."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from routelet.lab._host import Host
from routelet.lab._link import Attachment, Link
from routelet.lab._namespace_host import NamespaceHost
from routelet.lab._router import LabRouter
from routelet.model import Interface, NotFoundError, UnreachableError

Place = tuple[str, str | None]  # a node's name, and an interface's


class Wiring:
    """A link that loses every frame counts as cut, though its ends keep their carrier."""

    def __init__(self, links: Iterable[Link]) -> None:
        self._cut: set[Place] = set()
        self._owners: dict[str | None, set[Place]] = defaultdict(set)  # by IP or MAC address
        self._segments: dict[Place, set[object]] = {}
        self._routers: dict[LabRouter, list[Interface]] = {}
        for link in links:
            ends = [self._interfaces(end) for end in link.ends]
            works = link.carrier and all(faults.loss < 1 for faults in link._faults) and all(ends)
            switched = any(_is_switch(end) for end in link.ends)
            for end, interfaces in zip(link.ends, ends, strict=True):
                for each in interfaces:
                    place = (end.node.name, each.name)
                    for address in (each.mac, *(str(address.ip) for address in each.addresses)):
                        self._owners[address].add(place)
                    if not (works and all(port.up for port, *_ in ends) and each.up):
                        self._cut.add(place)
                    elif switched:  # sharing a network stands in for following the switches' VLANs
                        networks = (address.network for address in each.addresses)
                        self._segments[place] = {network for network in networks if not network.is_link_local}
                    else:
                        self._segments[place] = {(link, each.vlan)}
        for router in self._routers:
            for own in router.addresses:
                self._owners[str(own.address.ip)].add((router.name, own.dev))
        self._owners.pop(None, None)

    def _interfaces(self, end: Attachment) -> list[Interface]:
        """The interface at this end and then its VLANs, or nothing if it or its router has gone."""
        with suppress(NotFoundError, UnreachableError):
            if _is_switch(end):
                return [Interface(name=end.name)]
            interface = end.node._interface(end.name)
            if not isinstance(end.node, LabRouter):
                return [interface]
            if end.node not in self._routers:
                self._routers[end.node] = [*end.node.interfaces]
            return [interface, *(each for each in self._routers[end.node] if each.parent == end.name)]
        return []

    def is_cut(self, node: str, interface: str | None) -> bool:
        return (node, interface) in self._cut

    def owners(self, address: str | None) -> set[Place]:
        return self._owners.get(address, set())

    def is_stranded(self, address: str | None) -> bool:
        """Whether the address is on a link that has been cut."""
        return bool(owners := self.owners(address)) and owners <= self._cut

    def facing(self, node: str, interface: str | None) -> list[Place]:
        """The interfaces of other nodes that hear what this one sends."""
        own = self._segments.get((node, interface), set())
        return [place for place, segments in self._segments.items() if place[0] != node and segments & own]


def _is_switch(end: Attachment) -> bool:
    return not isinstance(end.node, LabRouter | Host | NamespaceHost)
