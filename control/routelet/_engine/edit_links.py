"""A transaction's changes to interfaces, addresses and neighbours."""

import itertools
from collections.abc import Iterable

import attrs

from routelet._engine import _native, listing
from routelet._engine.draft import Draft
from routelet._engine.edit_routes import derive_routes, drop_routes_through
from routelet._engine.state import LOOPBACK, Link, made_up_mac
from routelet._protocol import Change
from routelet.model import (
    Address,
    ExistsError,
    Interface,
    InUseError,
    InvalidError,
    LimitError,
    Neighbour,
    _fit,
)
from routelet.model._defaults import MIRRORING_OWNERS, SYSTEM
from routelet.model._link_type import fixed_fields


def _new_id(draft: Draft, name: str) -> int:
    """A name keeps one id for a whole transaction, so that the groups which name it stay right."""
    if name in draft.before.links:
        return draft.before.links[name].id
    if name in draft.new_ids:
        return draft.new_ids[name]
    taken = {link.id for link in draft.before.links.values()} | {*draft.new_ids.values()}
    # Past the highest first, so that a packet still on its way is not taken for a new interface's.
    ids = itertools.chain(
        range(max(taken, default=-1) + 1, _native.MAX_INTERFACES), range(_native.MAX_INTERFACES)
    )
    for id in ids:
        if id not in taken:
            return draft.new_ids.setdefault(name, id)
    raise LimitError(f"a router has at most {_native.MAX_INTERFACES} interfaces")


def check_unique(new: Interface, others: Iterable[Link]) -> None:
    if claim := new._claim():
        blamed = new._type.unique[-1]
        for other in (link.value for link in others):
            if (
                getattr(other, blamed) == getattr(new, blamed)
                and other._claim() == claim
                and other.name != new.name
            ):
                raise InUseError(new._type.clash.format(other), blamed)


def _check_place(draft: Draft, new: Interface) -> None:
    if new.name in draft.state.vrfs:
        raise ExistsError(f"a VRF is named {new.name}", "name")
    # One that has lost its VRF is in the main table only for now.
    check_unique(new, (link for name, link in draft.state.links.items() if name not in draft.orphans))
    if new.parent and not draft.state.link(new.parent, "parent").value.port:
        raise InvalidError(f"{new.parent} has no port of its own", "parent")


def _store_link(draft: Draft, value: Interface, id: int) -> None:
    """Works out what the interface takes from its port or parent, and what its VLANs take from it."""
    state = draft.state
    if value.port:
        draft.ports.open(value.port)
        port = draft.ports[value.port]
        mac = value.mac or port.mac or made_up_mac(draft.seed, value.name)
        link = Link(value, id, value.port, mac, value.mtu or port.default_mtu, value.up)
    elif value.parent:
        parent = state.links[value.parent]
        link = Link(
            value, id, parent.port, value.mac or parent.mac, value.mtu or parent.mtu, value.up and parent.up
        )
        _fit.check_vlan_mtu(value, parent.mtu)
    else:
        link = Link(value, id, None, value.mac, value.mtu or value._type.mtu, value.up)
    for each in state.addresses.get(value.name, ()):
        _fit.check_address(each.address, link.mtu, "mtu")
    state.links[value.name] = link
    draft.touch(value.name)
    for child in _vlans_of(draft, value.name) if value.port else ():
        _store_link(draft, child.value, child.id)


def _vlans_of(draft: Draft, name: str) -> list[Link]:
    return [link for link in draft.state.links.values() if link.value.parent == name]


def put_interface(draft: Draft, new: Interface, *, exclusive: bool = False, addresses: bool = True) -> None:
    state = draft.state
    old = state.links.get(new.name)
    if old and exclusive:
        raise ExistsError(f"{new.name} exists", "name")
    if new.vrf:
        state.vrf(new.vrf)
    if new.name == LOOPBACK and new.vrf:
        raise InvalidError("lo stays outside VRFs; add another interface with no port", "vrf")
    if not old:
        _check_place(draft, new)
    for key in fixed_fields():
        if old and getattr(old.value, key) != getattr(new, key):
            raise InvalidError(f"cannot change; delete {new.name} and add it again", key)
    if old and old.value.vrf != new.vrf:
        drop_routes_through(draft, new.name)
    if addresses:
        kept = (
            a
            for a in state.addresses.get(new.name, ())
            if a.owner in MIRRORING_OWNERS or a.address in new.addresses
        )
        state.addresses[new.name] = tuple(kept)
    _store_link(
        draft, attrs.evolve(new, addresses=(), carrier=None), old.id if old else _new_id(draft, new.name)
    )
    for address in new.addresses:
        if address not in (each.address for each in state.addresses_of(new.name)):
            _put_address(draft, Address(address=address, dev=new.name), exclusive=True, key="addresses")


def _remove_interface(draft: Draft, name: str) -> None:
    state = draft.state
    for child in _vlans_of(draft, name):
        _remove_interface(draft, child.value.name)
    drop_routes_through(draft, name, deleted=True)
    _remove_neighbours(draft, listing.neighbours(draft.router, state, {"dev": name}))
    state.addresses.pop(name, None)
    draft.touch(name)
    # Its own routes go first, while their groups can still be named.
    derive_routes(draft)
    del state.links[name]


def edit_interfaces(draft: Draft, change: Change) -> None:
    if change.verb in ("add", "replace"):
        draft.for_each(
            change, Interface, lambda new: put_interface(draft, new, exclusive=change.verb == "add")
        )
        return
    if change.verb != "flush" and "name" in change.where:
        draft.state.link(str(change.where["name"]), "name")
    for found in listing.doomed(
        change, listing.interfaces(draft.router, draft.state, change.where), "interface"
    ):
        if change.verb == "set":
            if change.update.get("name", found.name) != found.name:
                raise InvalidError("an interface cannot be renamed", "name")
            new = Interface.from_dict(draft.state.links[found.name].value._given() | dict(change.update))
            put_interface(draft, new, addresses="addresses" in change.update)
        elif found.name == LOOPBACK and change.verb == "delete":
            raise InvalidError("lo cannot be deleted", "name")
        elif found.name != LOOPBACK and found.name in draft.state.links:
            _remove_interface(draft, found.name)


def _put_address(draft: Draft, new: Address, *, exclusive: bool, key: str = "address") -> None:
    state = draft.state
    _fit.check_address(new.address, state.link(new.dev).mtu, key)
    others = [each for each in state.addresses.get(new.dev, ()) if each.address.ip != new.address.ip]
    if exclusive and len(others) != len(state.addresses.get(new.dev, ())):
        raise ExistsError(f"{new.dev} has {new.address.ip} already", key)
    new = attrs.evolve(new, owner=draft.owner_of(new.owner), duplicate=False)
    if new not in state.addresses.get(new.dev, ()):
        state.addresses[new.dev] = (*others, new)
        draft.touch(new.dev)


def _remove_addresses(draft: Draft, addresses: Iterable[Address]) -> None:
    for old in addresses:
        if old.owner == SYSTEM:
            raise InvalidError(
                f"{old.address} follows from the MAC address, and cannot be deleted", "address"
            )
        draft.state.addresses[old.dev] = tuple(each for each in draft.state.addresses[old.dev] if each != old)
        draft.touch(old.dev)


def edit_addresses(draft: Draft, change: Change) -> None:
    def sync(new: Address) -> None:
        draft.check_syncable(new.owner)
        held = draft.state.addresses.get(new.dev, ())
        if all(each.address.ip != new.address.ip or each.owner == draft.owner for each in held):
            _put_address(draft, new, exclusive=False)

    if change.verb in ("delete", "flush"):
        found = listing.addresses(draft.router, draft.state, change.where)
        _remove_addresses(draft, listing.doomed(change, found, "address"))
    elif change.verb == "sync":
        wanted = {(each.dev, each.address) for each in draft.values(change, Address)}
        own = [each for held in draft.state.addresses.values() for each in held if each.owner == draft.owner]
        _remove_addresses(draft, (each for each in own if (each.dev, each.address) not in wanted))
        draft.for_each(change, Address, sync)
    else:
        draft.for_each(change, Address, lambda new: _put_address(draft, new, exclusive=change.verb == "add"))


def _put_neighbour(draft: Draft, new: Neighbour, *, exclusive: bool) -> None:
    if not draft.state.link(new.dev).value._type.is_ethernet:
        raise InvalidError(f"{new.dev} has no port, and so no neighbours", "dev")
    _fit.check_neighbour(new)
    if exclusive and (new.dev, new.dst) in draft.state.neighbours:
        raise ExistsError(f"{new.dev} has a permanent neighbour {new.dst}; use replace", "dst")
    draft.state.neighbours[new.dev, new.dst] = attrs.evolve(new, owner=draft.owner_of(new.owner))


def _remove_neighbours(draft: Draft, neighbours: Iterable[Neighbour]) -> None:
    for old in neighbours:
        draft.state.neighbours.pop((old.dev, old.dst), None)
        draft.forgotten.add((draft.state.links[old.dev].id, old.dst))
        draft.changed.add("neighbours")


def edit_neighbours(draft: Draft, change: Change) -> None:
    def sync(new: Neighbour) -> None:
        draft.check_syncable(new.owner)
        if draft.state.neighbours.get((new.dev, new.dst), new).owner in (None, draft.owner):
            _put_neighbour(draft, new, exclusive=False)

    if change.verb in ("delete", "flush"):
        found = listing.neighbours(draft.router, draft.state, change.where)
        _remove_neighbours(draft, listing.doomed(change, found, "neighbour"))
    elif change.verb == "sync":
        _remove_neighbours(
            draft, [each for each in draft.state.neighbours.values() if each.owner == draft.owner]
        )
        draft.for_each(change, Neighbour, sync)
    else:
        draft.for_each(
            change, Neighbour, lambda new: _put_neighbour(draft, new, exclusive=change.verb == "add")
        )
