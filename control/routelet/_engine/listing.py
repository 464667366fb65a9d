"""Interfaces, addresses, neighbours, tables and VRFs as users see them."""

from ipaddress import ip_address
from typing import TYPE_CHECKING

import attrs

from routelet._engine import _native
from routelet._engine.state import State
from routelet._engine.where import V, converted, matching, nothing_matches
from routelet._protocol import Change, Where
from routelet.model import Address, Interface, Neighbour, Table, Vrf, _convert
from routelet.model._convert import IPAddress
from routelet.model._defaults import MIRRORING_OWNERS
from routelet.model._link import NEIGHBOUR_STATES

if TYPE_CHECKING:
    from routelet._engine._native import NeighbourRow


def _names(state: State, wanted: Where, key: str) -> list[str]:
    """The interfaces worth looking at: with thousands, a query for one should not describe them all."""
    if wanted.get(key) is None:
        return [*state.links]
    return [state.link(wanted[key]).value.name] if key == "dev" or wanted[key] in state.links else []


def interfaces(router: _native.Router, state: State, where: Where) -> list[Interface]:
    wanted = converted(Interface, where)
    links = (state.links[name] for name in _names(state, wanted, "name"))
    described = (
        attrs.evolve(
            link.value,
            mac=link.mac,
            mtu=link.mtu,
            addresses=[each.address for each in state.addresses_of(link.value.name)],
            carrier=router.is_running(link.id),
        )
        for link in links
    )
    return matching(described, wanted)


def duplicates(router: _native.Router, state: State) -> dict[tuple[str, IPAddress], str]:
    """By interface and address, the MAC address of another host that has it too."""
    rows = router.list_duplicates()
    names = state.names_by_id() if rows else {}
    return {(names[id], ip_address(address)): rival.hex(":") for id, address, rival in rows if id in names}


def yielded(router: _native.Router, state: State) -> set[IPAddress]:
    """The addresses that are duplicates on every interface that has them."""
    taken = duplicates(router, state)
    held = ((name, each.address.ip) for name in state.links for each in state.addresses_of(name))
    return {ip for _, ip in taken} - {ip for name, ip in held if (name, ip) not in taken} if taken else set()


def addresses(router: _native.Router, state: State, where: Where) -> list[Address]:
    wanted = converted(Address, where, family=_convert.family)
    found = (each for name in _names(state, wanted, "dev") for each in state.addresses_of(name))
    if taken := duplicates(router, state):
        found = (attrs.evolve(each, duplicate=(each.dev, each.address.ip) in taken) for each in found)
    return matching(found, wanted)


def describe_neighbour(state: State, name: str, row: "NeighbourRow") -> Neighbour:
    _, address, number, mac = row
    learned = Neighbour(
        dst=ip_address(address), dev=name, lladdr=mac.hex(":") or None, state=NEIGHBOUR_STATES[number]
    )
    return state.neighbours.get((name, learned.dst), learned)


def neighbours(router: _native.Router, state: State, where: Where) -> list[Neighbour]:
    wanted = converted(Neighbour, where, family=_convert.family)
    names = {state.links[name].id: name for name in _names(state, wanted, "dev")}
    rows = (
        row for row in router.list_neighbours() if row[0] in names and NEIGHBOUR_STATES[row[2]] != "permanent"
    )
    known = {
        (each.dev, each.dst): each for each in (describe_neighbour(state, names[row[0]], row) for row in rows)
    }
    found = matching((known | state.neighbours).values(), wanted)
    return sorted(found, key=lambda each: (each.dst.version, each.dev, each.dst.packed))


def tables(router: _native.Router, state: State, where: Where) -> list[Table]:
    ids = (
        {row[0] for row in router.list_tables() if row[3]}
        | state.tables.keys()
        | state.vrfs_by_table().keys()
    )
    return matching((state.tables.get(id) or Table(id=id) for id in sorted(ids)), converted(Table, where))


def vrfs(_: _native.Router, state: State, where: Where) -> list[Vrf]:
    return matching(state.vrfs.values(), converted(Vrf, where))


def doomed(change: Change, found: list[V], what: str) -> list[V]:
    """Which of the values that a `delete` or `flush` has found it removes."""
    if change.where.get("owner") is None:
        found = [value for value in found if getattr(value, "owner", None) not in MIRRORING_OWNERS]
    if change.verb == "flush":
        return found
    if not found:
        raise nothing_matches(what, change.where)
    return found[:1]
