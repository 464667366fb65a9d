"""Interfaces, and what each takes from its port or parent."""

import itertools
import operator
from collections.abc import Iterable, Set

import attrs

from routelet._engine import _native, identity, listing, netdev
from routelet._engine.draft import Draft
from routelet._engine.editors.addresses import put_address
from routelet._engine.editors.base import Editor, Steps
from routelet._engine.editors.neighbours import NeighbourEditor
from routelet._engine.editors.routes import derive_routes, drop_routes_through
from routelet._engine.state import LOOPBACK, Link, State, TwinSettings, made_up_mac
from routelet._engine.store import Store
from routelet._engine.where import converted, matching
from routelet._protocol import KINDS, Change, Where
from routelet.model import (
    Address,
    ExistsError,
    Interface,
    InUseError,
    InvalidError,
    LimitError,
    RouterError,
    _fit,
)
from routelet.model._convert import mac_bytes
from routelet.model._defaults import MIRRORING_OWNERS
from routelet.model._link import parents_first, tags_of
from routelet.model._link_type import fixed_fields
from routelet.model._tags import DOT1AD, DOT1Q, TAG_SIZE

_VLAN_8021AD = 0x1000  # RL_VLAN_8021AD
_URPF = ("off", "strict", "loose")  # in the order of enum rl_urpf


def _new_id(draft: Draft, name: str) -> int:
    """A name keeps one id for a whole transaction, so that the groups which name it stay right."""
    if name in draft.before.links:
        return draft.before.links[name].id
    if name in draft.new_ids:
        return draft.new_ids[name]
    # Past the highest first, so that a packet still on its way is not taken for a new interface's.
    taken = draft.taken_ids
    start = next(reversed(draft.new_ids.values())) if draft.new_ids else max(taken, default=-1)
    for id in itertools.chain(range(start + 1, _native.MAX_INTERFACES), range(_native.MAX_INTERFACES)):
        if id not in taken:
            taken.add(id)
            return draft.new_ids.setdefault(name, id)
    raise LimitError(f"a router has at most {_native.MAX_INTERFACES} interfaces")


def _check_unique(new: Interface, others: Iterable[Link]) -> None:
    if claim := new._claim():
        blamed = new._type.unique[-1]
        wanted, field_of = getattr(new, blamed), operator.attrgetter(f"value.{blamed}")
        for other in [link.value for link in others if field_of(link) == wanted]:
            if other._claim() == claim and other.name != new.name:
                raise InUseError(new._type.clash.format(other), blamed)


def _check_place(draft: Draft, new: Interface) -> None:
    if new.name in draft.state.vrfs:
        raise ExistsError(f"a VRF is named {new.name}", "name")
    _check_unique(new, draft.state.links.values())
    if new.parent:
        draft.state.link(new.parent, "parent")
        _fit.check_parent(new, [each.value for each in draft.state.stack(new.parent)])


def _default_mtu(draft: Draft, value: Interface, parent: Link) -> int:
    """Its parent's, if such frames can leave. A kernel device allows for just one tag, which is 802.1Q's."""
    stack = draft.state.stack(parent.value.name)
    carriers = _members_of(draft, stack[-1].value) or stack[-1:]
    devices = [str(each.port) for each in carriers if str(each.port).startswith(netdev.KINDS)]
    if not (value.vlan and devices):
        return parent.mtu
    tags = tags_of([value, *(each.value for each in stack)])
    device_mtu = max(min(draft.ports[each].default_mtu for each in devices), stack[-1].mtu)
    return min(parent.mtu, device_mtu - TAG_SIZE * (len(tags) - (tags[0].protocol == DOT1Q)))


def _join_master(draft: Draft, new: Interface) -> None:
    """As in Linux its routes go. What the kernel gave it goes with its twin."""
    state, name = draft.state, new.name
    held = {
        "addresses": [each for each in state.addresses.get(name, ()) if each.owner not in MIRRORING_OWNERS],
        "tunnels": [link for link in state.links.values() if name in link.value._uses().values()],
        "VLANs or macvlans": draft.uppers_of(name),
        **{kind: [each] for kind, each in state.objects_on(name) if each.owner not in MIRRORING_OWNERS},
    }
    if what := next((what for what, objects in held.items() if objects), None):
        raise InUseError(f"{name} has {what}, which a member cannot; move them to {new.master}", "master")
    state.addresses.pop(name, None)
    _clear(draft, name)


def _clear(draft: Draft, name: str, *, deleted: bool = False) -> None:
    """Takes away the routes, neighbours and other objects that are on an interface."""
    state, neighbours = draft.state, NeighbourEditor("neighbours")
    drop_routes_through(draft, name, deleted=deleted)
    for neighbour in neighbours.select(draft, {"dev": name}):
        neighbours.remove(draft, neighbour)
    for kind, each in state.objects_on(name):
        del state.objects[kind][KINDS[kind].key(each)]
        draft.changed.add(kind)


def _stacked(draft: Draft, value: Interface, id: int, parent: Link, *, imported: bool) -> Link:
    if imported and value.mtu and value.mtu > parent.mtu:  # as the kernel is about to do
        value = attrs.evolve(value, mtu=parent.mtu)
    _fit.check_vlan_mtu(value, parent.mtu)
    mac = value.mac or (made_up_mac(parent.mac, value.name) if value._is_macvlan else parent.mac)
    up = value.up and parent.up and value.name not in draft.state.protodown
    return Link(value, id, parent.port, mac, value.mtu or _default_mtu(draft, value, parent), up, imported)


def _portless_mac(draft: Draft, value: Interface) -> str | None:
    if value.mac or not value._type.is_ethernet:
        return value.mac
    return made_up_mac(draft.seed, value.name) if draft.ports.in_lab else identity.lasting_mac(value.name)


def _store_alone(draft: Draft, value: Interface, id: int) -> None:
    """Works out what the interface takes from its port, parent or master."""
    state = draft.state
    master = state.link(value.master, "master") if value.master else None
    if master:
        _fit.check_member(value, master.value)
    if own := value._own_port:
        draft.ports.open(own)
        port = draft.ports[own]
        mac = value.mac or port.mac or made_up_mac(draft.seed, value.name)
        link = Link(value, id, own, mac, master.mtu if master else value.mtu or port.default_mtu, value.up)
    elif value.parent:
        old = state.links.get(value.name)
        imported = old.imported if old else draft.owner == "kernel" and value._is_macvlan
        link = _stacked(draft, value, id, state.links[value.parent], imported=imported)
    else:
        link = Link(
            value, id, None, _portless_mac(draft, value), value.mtu or value._type.mtu(value), value.up
        )
    for each in state.addresses.get(value.name, ()):
        _fit.check_address(each.address, link.mtu, "mtu")
    state.links[value.name] = link
    draft.parents.add(value.parent)
    draft.touch(value.name)


def store_link(draft: Draft, value: Interface, id: int) -> None:
    """Stores it, and then those that take something from it. A bond's VLANs take their MTU from members."""
    state = draft.state
    _store_alone(draft, value, id)
    for member in _members_of(draft, value):
        _store_alone(draft, member.value, member.id)
    for child in draft.uppers_of(value.master or value.name):
        store_link(draft, child.value, child.id)
    if value._is_macvlan:
        rivals = (each for each in draft.uppers_of(str(value.parent)) if each.value._is_macvlan)
        _fit.check_macvlan_macs((each.value.name, each.mac) for each in (state.stack(value.name)[1], *rivals))


def _members_of(draft: Draft, master: Interface) -> list[Link]:
    links = draft.state.links.values() if master._type.has_members else ()
    return [link for link in links if link.value.master == master.name]


def _check_fixed(old: Interface, new: Where) -> None:
    for key in fixed_fields():
        if key in new and new[key] != getattr(old, key):
            raise InvalidError(f"cannot change; delete {old.name} and add it again", key)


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
    else:
        _check_fixed(old.value, attrs.asdict(new, recurse=False))
    if old and old.value.vrf != new.vrf:
        drop_routes_through(draft, new.name)
    if addresses:
        kept = (
            a
            for a in state.addresses.get(new.name, ())
            if a.owner in MIRRORING_OWNERS or a.address in new.addresses
        )
        state.addresses[new.name] = tuple(kept)
    if old and new.master and not old.value.master:
        _join_master(draft, new)
    store_link(
        draft, attrs.evolve(new, addresses=(), carrier=None), old.id if old else _new_id(draft, new.name)
    )
    for address in new.addresses:
        if address not in (each.address for each in state.addresses_of(new.name)):
            put_address(draft, Address(address=address, dev=new.name), exclusive=True, key="addresses")


def _stage_interface(draft: Draft, link: Link) -> None:
    state, value = draft.state, link.value
    used_ids = {}
    for key, name in value._uses().items():
        used = state.link(name, key)
        used_ids[key] = used.id
        _fit.check_not_member(used.value, key)
        if used.imported:
            raise InvalidError(f"{name} is another program's, and may go; use {used.value.parent}", key)
    vlans = [tag.id + _VLAN_8021AD * (tag.protocol == DOT1AD) for tag in state.tags(value.name)]
    outer_vlan, vlan = [0, 0, *vlans][-2:]
    draft.router.stage_interface(
        id=link.id,
        port=draft.ports[link.port].number if link.port else None,
        parent=state.links[value.parent].id if value.parent else 0,
        vlan=vlan,
        outer_vlan=outer_vlan,
        mtu=link.mtu,
        vrf=state.vrf_numbers[value.vrf] if value.vrf else 0,
        table=state.table_of(link),
        mark=value.fwmark,
        mac=mac_bytes(link.mac),
        up=link.up,
        urpf=_URPF.index(value.urpf),
        urpf_allow_default=value.urpf_allow_default,
        addresses=[
            (a.address.ip.packed, a.address.network.prefixlen) for a in state.addresses_of(value.name)
        ],
        type=value._type.native,
        settings=value._type.settings(value, used_ids),
        master=state.links[value.master].id if value.master else 0,
        twin=(
            *state.twins.get(value.name, TwinSettings())[:5],
            bool(value.vrf and state.vrfs[value.vrf].netns),
        ),
    )


class InterfaceEditor(Editor[Interface]):
    more_verbs = ("set",)

    def select(self, store: Store, where: Where) -> list[Interface]:
        state, wanted = store.state, converted(Interface, where)
        described = (
            attrs.evolve(
                link.value,
                mac=link.mac,
                mtu=link.mtu,
                addresses=[each.address for each in state.addresses_of(link.value.name)],
                carrier=store.router.is_running(link.id),
            )
            for link in map(state.link, listing.names(state, wanted, "name"))
        )
        return matching(described, wanted)

    def edit(self, draft: Draft, change: Change) -> None:
        super().edit(draft, change)
        # An orphan whose VRF has now been named, be that none, is where its user wants it.
        named = self.select(draft, change.where) if draft.orphans and "vrf" in change.update else []
        for each in (*named, *draft.values(change, Interface)):
            draft.orphans.pop(each.name, None)

    def chosen(self, draft: Draft, change: Change) -> list[Interface]:
        if change.verb != "flush" and "name" in change.where:
            draft.state.link(str(change.where["name"]), "name")
        found = super().chosen(draft, change)
        if change.verb == "delete" and found[0].name == LOOPBACK:
            raise InvalidError("lo cannot be deleted", "name")
        return found

    def put(self, draft: Draft, new: Interface, *, exclusive: bool) -> None:
        put_interface(draft, new, exclusive=exclusive)

    def set(self, draft: Draft, change: Change) -> None:
        name = self.chosen(draft, change)[0].name
        if change.update.get("name", name) != name:
            raise InvalidError("an interface cannot be renamed", "name")
        old = draft.state.links[name].value
        _check_fixed(old, converted(Interface, change.update))  # before the old settings are blamed
        new = Interface.from_dict(old._given() | dict(change.update))
        put_interface(draft, new, addresses="addresses" in change.update)

    def remove(self, draft: Draft, old: Interface) -> None:
        state, name = draft.state, old.name
        if name == LOOPBACK or name not in state.links:  # a VLAN may have gone with its parent
            return
        for child in draft.uppers_of(name):
            self.remove(draft, child.value)
        for member in _members_of(draft, old):
            store_link(draft, attrs.evolve(member.value, master=None), member.id)
        _clear(draft, name, deleted=True)
        state.addresses.pop(name, None)
        state.protodown.discard(name)
        draft.touch(name)
        # Its own routes go first, while their groups can still be named.
        derive_routes(draft)
        del state.links[name]

    def stage(self, draft: Draft) -> None:
        gone = draft.touched - draft.state.links.keys()
        for link in draft.state.links.values() if gone else ():
            for key, name in link.value._uses().items():
                if name in gone and name in draft.before.links:
                    why = f"{name} is the {key} of {link.value.name}; delete that first"
                    raise draft.blame(InUseError(why, "name"), name)
        for name in sorted(draft.touched):
            old, new = draft.before.links.get(name), draft.state.links.get(name)
            try:
                if new:
                    _stage_interface(draft, new)
                elif old:
                    draft.router.stage_interface_removal(old.id)
            except RouterError as error:
                raise draft.blame(error, name) from None

    def steps(self, after: State, before: State, remade: Set[str]) -> Steps:
        away = [Change("flush", "interfaces", where={"name": name}) for name in after.links if name in remade]
        back = []
        for old in parents_first([link.value for link in before.links.values() if not link.imported]):
            if old.name in remade:
                back.append(Change("add", "interfaces", (old,)))
                continue
            new, where = after.links[old.name].value, {"name": old.name}
            if new.vrf and not before.has_vrf(after.vrfs[new.vrf]):
                away.append(Change("set", "interfaces", where=where, update={"vrf": None}))
                new = attrs.evolve(new, vrf=None)
            if new.master and (new.master != old.master or new.master in remade):
                away.append(Change("set", "interfaces", where=where, update={"master": None}))
                new = attrs.evolve(new, master=None)
            if new == old:
                continue
            # With no MTU of its own it fits its parent or master, whichever way that one's changes.
            if (old.parent or old.master) and old.mtu != new.mtu:
                away.append(Change("set", "interfaces", where=where, update={"mtu": None}))
            keys = [key for key in attrs.fields_dict(Interface) if getattr(old, key) != getattr(new, key)]
            back.append(
                Change("set", "interfaces", where=where, update={key: getattr(old, key) for key in keys})
            )
        return away, back
