"""The changes that take back a transaction, and touch only the objects that it did.

Others may commit meanwhile, so none minds if its object has gone or has come back, and none holds more
routes than share a fate.
"""

import itertools
import sys
from collections import defaultdict
from collections.abc import Iterator

import attrs

from routelet._engine.draft import Draft
from routelet._engine.state import State
from routelet._protocol import Change, RouteBatch
from routelet._protocol.batch import RECORD
from routelet.model import Address, Interface, InvalidError
from routelet.model._defaults import MIRRORING_OWNERS, VRF_RULE
from routelet.model._link_type import fixed_fields
from routelet.model._rule import by_priority

Steps = tuple[list[Change], list[Change]]  # what takes the new away, and what puts the old back


def undo(draft: Draft) -> list[Change]:
    """For a draft that has had all its changes."""
    return steps_between(draft.state, draft.before, _routes(draft))


def steps_between(after: State, before: State, routes: Steps) -> list[Change]:
    """From `after` to `before`, with the caller's steps for routes, which a state does not hold."""
    remade = remade_interfaces(before, after)
    # Each depends on those before it.
    layers = [
        _tables(before, after),
        _vrfs(before, after),
        _interfaces(before, after, remade),
        _addresses(before, after, remade),
        _neighbours(before, after, remade),
        routes,
        _rules(before, after),
    ]
    return [*itertools.chain(*(away for away, _ in reversed(layers)), *(back for _, back in layers))]


def _tables(before: State, after: State) -> Steps:
    new = [table for id, table in after.tables.items() if before.tables.get(id) != table]
    old = [table for id, table in before.tables.items() if after.tables.get(id) != table]
    return [Change("withdraw", "tables", (each,)) for each in new], [
        Change("replace", "tables", (each,)) for each in old
    ]


def _is_same_vrf(before: State, after: State, name: str) -> bool:
    return name in before.vrfs and name in after.vrfs and before.vrfs[name].table == after.vrfs[name].table


def _vrfs(before: State, after: State) -> Steps:
    new = [vrf for name, vrf in after.vrfs.items() if not _is_same_vrf(before, after, name)]
    old = [vrf for name, vrf in before.vrfs.items() if after.vrfs.get(name) != vrf]
    return [Change("withdraw", "vrfs", (each,)) for each in new], [
        Change("replace", "vrfs", (each,)) for each in old
    ]


def remade_interfaces(before: State, after: State) -> set[str]:
    """The interfaces that no `set` can put back, and that are therefore deleted or added whole."""
    remade = set(before.links.keys() ^ after.links.keys())
    kept = [(before.links[name].value, after.links[name].value) for name in before.links.keys() - remade]
    remade |= {
        old.name for old, new in kept if any(getattr(old, k) != getattr(new, k) for k in fixed_fields())
    }
    return remade | {old.name for old, _ in kept if old.parent in remade}


def _interfaces(before: State, after: State, remade: set[str]) -> Steps:
    away = [Change("flush", "interfaces", where={"name": name}) for name in after.links if name in remade]
    back = []
    for old in sorted((link.value for link in before.links.values()), key=lambda each: bool(each.parent)):
        if old.name in remade:
            back.append(Change("add", "interfaces", (old,)))
            continue
        new, where = after.links[old.name].value, {"name": old.name}
        if new.vrf and not _is_same_vrf(before, after, new.vrf):
            away.append(Change("set", "interfaces", where=where, update={"vrf": None}))
            new = attrs.evolve(new, vrf=None)
        if new == old:
            continue
        if old.parent and old.mtu != new.mtu:  # so that it fits its parent, whichever way that changes
            away.append(Change("set", "interfaces", where=where, update={"mtu": None}))
        keys = [key for key in attrs.fields_dict(Interface) if getattr(old, key) != getattr(new, key)]
        back.append(Change("set", "interfaces", where=where, update={key: getattr(old, key) for key in keys}))
    return away, back


def _addresses(before: State, after: State, remade: set[str]) -> Steps:
    def held(state: State, name: str) -> list[Address]:
        return [each for each in state.addresses.get(name, ()) if each.owner not in MIRRORING_OWNERS]

    away, back = [], []
    for name in before.links:
        old, new = held(before, name), [] if name in remade else held(after, name)
        # A network's first address is its source, so they come back in their order.
        same = sum(
            1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))
        )
        away += [Change("flush", "addresses", where=each._given()) for each in new[same:]]
        back += [Change("replace", "addresses", (each,)) for each in old[same:]]
    return away, back


def _neighbours(before: State, after: State, remade: set[str]) -> Steps:
    old, kept = before.neighbours, {key: n for key, n in after.neighbours.items() if n.dev not in remade}
    # A mirror's own neighbours are for it to put back.
    restorable = {key: each for key, each in old.items() if each.owner not in MIRRORING_OWNERS}
    away = [
        Change("flush", "neighbours", where=each._given())
        for key, each in kept.items()
        if key not in restorable and old.get(key) != each
    ]
    back = [
        Change("replace", "neighbours", (each,)) for key, each in restorable.items() if kept.get(key) != each
    ]
    return away, back


def _by_template(batch: RouteBatch) -> Iterator[RouteBatch]:
    records = defaultdict[int, bytearray](bytearray)
    for address, version, length, target in RECORD.iter_unpack(batch.records):
        records[target] += RECORD.pack(address, version, length, 0)
    for target, template in enumerate(batch.templates):
        if template.owner == "fpm":
            raise InvalidError(
                "cannot cover FRR's routes, since only FRR can put them back", "confirm_within"
            )
        if template.owner not in MIRRORING_OWNERS:
            yield RouteBatch((template,), bytes(records[target]))


def _routes(draft: Draft) -> Steps:
    staged = draft.router.staged_routes(sys.maxsize)
    assert not isinstance(staged, int)
    # An empty state names each table by its number, which nothing can change.
    old, old_exported, new, new_exported = ([*_by_template(draft.routes.batch(State(), p))] for p in staged)
    away = [Change("withdraw", "routes", each) for each in new + new_exported]
    back = [Change("restore", "routes", each, export=False) for each in old]
    return away, back + [Change("restore", "routes", each, export=True) for each in old_exported]


def _rules(before: State, after: State) -> Steps:
    away, back, were, are = [], [], by_priority(before.rules), by_priority(after.rules)
    # The VRFs' own rule comes and goes with them, so where it lands is put right once they are back.
    if before.vrfs != after.vrfs or (VRF_RULE in after.rules and VRF_RULE not in before.rules):
        are[VRF_RULE.priority] = [rule for rule in are.get(VRF_RULE.priority, ()) if rule != VRF_RULE]
        back += [Change("withdraw", "rules", (VRF_RULE,))] * bool(before.vrfs)
    for priority in sorted(were | are):
        old, new = were.get(priority, []), are.get(priority, [])
        # Those that are still in their old order stay. `in` moves the iterator past what it finds.
        rest, common = iter(old), set(old)
        stayed = {rule for rule in new if rule in common and rule in rest}
        away += [Change("withdraw", "rules", (rule,)) for rule in new if rule not in stayed]
        back += [
            Change("restore", "rules", (rule,), where={"place": place})
            for place, rule in enumerate(old)
            if rule not in stayed
        ]
    return away, back
