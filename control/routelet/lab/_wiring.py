"""Which interfaces of the routers with FRR can reach each other at this moment."""

from collections import defaultdict
from collections.abc import Iterable

from routelet.lab._frr_router import FrrRouter
from routelet.lab._link import Link
from routelet.lab._topology import Topology
from routelet.model import Interface

Place = tuple[str, str | None]  # a node's name, and an interface's


def _works(link: Link) -> bool:
    """One that loses every frame counts as cut, though its ends keep their carrier."""
    return link.carrier and all(faults.loss < 1 for faults in link._faults)


class Wiring:
    """Addresses here are text, and either IP or MAC addresses."""

    def __init__(self, routers: Iterable[FrrRouter], topology: Topology) -> None:
        self._cut: set[Place] = set()
        self._facing: dict[Place, list[Place]] = defaultdict(list)
        self._unheard: dict[str, set[Place]] = defaultdict(set)  # by the router that would hear them
        self._owners: dict[str | None, set[Place]] = defaultdict(set)
        self._closed: set[str] = set()
        for router in routers:
            for address, dev in router._addresses():
                self._owners[address].add((router.name, dev))
            if not router._frr or router._frr.stopped:
                self._closed.add(router.name)
                continue
            for interface in router.interfaces:
                if interface._type.is_ethernet and not interface._type.is_tunnel:
                    self._add_interface(router, interface, topology)

    def _add_interface(self, router: FrrRouter, own: Interface, topology: Topology) -> None:
        place, (ports, tags) = (router.name, own.name), router._ways_out(own.name)
        legs = (topology.leg_from(router, port) for port in ports)
        if not (own.up and own.carrier and any(leg and _works(leg.link) for leg in legs)):
            self._cut.add(place)
        unheard = set()
        for listener in (each for port in ports for each in topology.listeners(router, port, tags)):
            theirs = listener.interface
            there = (listener.node.name, theirs.name)
            for address in theirs.addresses:
                self._owners[str(address.ip)].add(there)
            if place in self._cut or not (theirs.up and all(_works(each.link) for each in listener.legs)):
                unheard.add(there)
            elif there not in self._facing[place]:  # a bond has several ways to it
                self._facing[place].append(there)
        self._unheard[router.name] |= unheard - {*self._facing[place]}

    def is_cut(self, router: str, interface: str | None) -> bool:
        return (router, interface) in self._cut

    def owners(self, address: str | None) -> set[Place]:
        return self._owners.get(address, set())

    def is_isolated(self, router: str, address: str | None) -> bool:
        """Whether the address is a dead router's, or a neighbour's that `router` no longer hears."""
        owners = self.owners(address)
        return bool(owners) and all(at[0] in self._closed or at in self._unheard[router] for at in owners)

    def facing(self, router: str, interface: str | None) -> list[Place]:
        """The interfaces that hear what this one sends."""
        return self._facing[router, interface]
