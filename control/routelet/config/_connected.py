"""Makes an imported router's connected networks go the way that they went in Linux.

In Linux a connected route is like any other: it can lose to a lower metric, or be absent. In routelet every
address has one, and no route for the same prefix beats it.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple, TypeAlias

from attrs import evolve

from routelet.model import Interface, Route, _convert
from routelet.model._convert import IPInterface, IPNetwork

_Place: TypeAlias = tuple[IPNetwork, str | None]  # a prefix in a VRF's table, or in main


class Listed(NamedTuple):
    route: Route
    derived: bool  # routelet makes it from an address


def reconcile(
    interfaces: dict[str, Interface],
    listed: list[Listed],
    local: Collection[tuple[str, str]],
    warnings: list[str],
) -> tuple[Route, ...]:
    """The routes to configure. It adds to `warnings`, and may change the addresses of `interfaces`.

    `listed` is in Linux's order, and `local` has the address and device of each local route that was listed.
    """
    places: dict[_Place, list[Listed]] = {}
    for each in listed:
        if each.route.table is None:
            places.setdefault((each.route.dst, each.route.vrf), []).append(each)
    routes = dict.fromkeys(each.route for each in listed if not each.derived)
    holders: dict[_Place, set[str]] = {}
    for name, interface in interfaces.items():
        addresses = []
        for address in interface.addresses:
            place = address.network, interface.vrf
            if not _has_network(name, address):
                pass
            elif any(_is_by(each.route, name) for each in places.get(place, ())):
                holders.setdefault(place, set()).add(name)
            elif interface.up and (str(address.ip), name) in local:
                warnings.append(f"{address} on {name} had no route to its network, so is now a host address")
                routes |= dict.fromkeys(_broadcast(address, interface))
                address = _convert.interface_address(str(address.ip))
            addresses.append(address)
        interfaces[name] = evolve(interface, addresses=addresses)
    for (dst, vrf), names in holders.items():
        best = {name for name in names if not interfaces[name]._is_macvlan} or names
        if winners := _winners(places[dst, vrf], best):
            warnings.append(f"the best route to {dst} is now its two halves, to beat the connected route")
            for route in winners:
                routes.pop(route, None)
            halves = [half for half in dst.subnets() if (half, vrf) not in places]
            routes |= dict.fromkeys(route._at(half) for route in _ranked(winners) for half in halves)
    return tuple(routes)


def _has_network(dev: str, address: IPInterface) -> bool:
    """Whether routelet gives it a connected route. All of an IPv4 network on lo is local."""
    if address.network.num_addresses == 1:
        return False
    return not address.is_link_local if address.version == 6 else dev != "lo"


def _is_by(route: Route, dev: str) -> bool:
    return route.type == "unicast" and route.dev == dev and not route.via


def _broadcast(address: IPInterface, interface: Interface) -> Iterator[Route]:
    if address.version == 4 and address.network.num_addresses > 2:
        yield Route(
            address.network.broadcast_address, type="broadcast", dev=interface.name, vrf=interface.vrf
        )


def _winners(rivals: list[Listed], holders: Collection[str]) -> list[Route]:
    """The routes that must beat the router's connected one, best first.

    If several interfaces are on the network, that may be by any of them, and so all must.
    """
    winners = []
    for route, _ in sorted(rivals, key=lambda each: each.route.metric):
        if len(holders) == 1 and _is_by(route, *holders) and not route.mtu:
            break
        winners.append(route)
    return winners


def _ranked(routes: list[Route]) -> Iterator[Route]:
    """Linux takes the first among equal metrics, where a configuration needs them to differ."""
    least = 0
    for route in routes:
        metric = max(route.metric, least)
        least = metric + 1
        yield Route.from_dict(route._given() | {"metric": metric})
