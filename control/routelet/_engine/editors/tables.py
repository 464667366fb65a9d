"""Tables and VRFs."""

from collections.abc import Set

import attrs

from routelet._engine import _native
from routelet._engine.draft import Draft
from routelet._engine.editors.base import Editor, Steps
from routelet._engine.editors.interfaces import put_interface
from routelet._engine.editors.routes import derive_routes, drop_routes_through
from routelet._engine.editors.rules import insert_rule
from routelet._engine.routes import USERS_AND_KERNEL
from routelet._engine.state import State
from routelet._engine.store import Store
from routelet._engine.where import converted, matching
from routelet._protocol import Change, Where
from routelet.model import (
    ExistsError,
    InUseError,
    InvalidError,
    LimitError,
    Table,
    Vrf,
    _convert,
    _fit,
)
from routelet.model._defaults import VRF_RULE
from routelet.model._kind import diff
from routelet.model._names import TABLES, name_of
from routelet.model._value import convert


class TableEditor(Editor[Table]):
    more_verbs = ("set", "withdraw")

    def select(self, store: Store, where: Where) -> list[Table]:
        """With the tables that were never declared, but have routes or a VRF."""
        state = store.state
        ids = {
            *state.tables,
            *state.vrfs_by_table(),
            *(row[0] for row in store.router.list_tables() if row[3]),
        }
        return matching((state.tables.get(id) or Table(id=id) for id in sorted(ids)), converted(Table, where))

    def survey(self, store: Store) -> dict[int, Table]:
        return {**store.state.tables}

    def chosen(self, draft: Draft, change: Change) -> list[Table]:
        derive_routes(draft)
        declared = draft.state.tables.keys() - TABLES.values()
        return [old for old in super().chosen(draft, change) if change.verb == "delete" or old.id in declared]

    def put(self, draft: Draft, new: Table, *, exclusive: bool) -> None:
        tables = draft.state.tables
        if exclusive and new.id in tables:
            raise ExistsError(f"table {new.id} is declared already; use replace", "id")
        _fit.check_table(new)
        if isinstance(fixed := name_of(new.id, TABLES), str):
            new = attrs.evolve(new, name=fixed)
        for other in tables.values():
            if new.name and other.name == new.name and other.id != new.id:
                raise ExistsError(f"table {other.id} is named {new.name}", "name")
        tables[new.id] = new
        draft.router.stage_engine(new.id, new.engine)

    def set(self, draft: Draft, change: Change) -> None:
        id = draft.state.table_id(convert("table", _convert.table, change.where.get("table")), None)
        new = Table.from_dict(draft.state.tables.get(id, Table(id=id))._given() | dict(change.update))
        if new.id != id:
            raise InvalidError("a table cannot be renumbered", "id")
        self.put(draft, new, exclusive=False)

    def remove(self, draft: Draft, old: Table) -> None:
        state, name = draft.state, old.name or old.id
        if old.id in TABLES.values():
            raise InvalidError(f"table {name} cannot be deleted", "name")
        if vrf := state.vrfs_by_table().get(old.id):
            raise InUseError(f"table {name} is VRF {vrf}'s")
        if count := draft.router.count_routes(_native.Filter(table=old.id)):
            raise InUseError(f"table {name} still has routes ({count}); flush it first")
        if rule := next((rule for rule in state.rules if rule.table == old.id), None):
            raise InUseError(f"rule {rule.priority} looks in table {name}; delete it first")
        _undeclare(draft, old)

    def withdraw(self, draft: Draft, change: Change) -> None:
        draft.for_each(change, Table, lambda old: _undeclare(draft, old))

    def steps(self, after: State, before: State, remade: Set[str]) -> Steps:
        changes = [*diff(before.tables, after.tables)]
        away = self.each("withdraw", (new for _, _, new in changes))
        return away, self.each("replace", (old for _, old, _ in changes))


def _undeclare(draft: Draft, old: Table) -> None:
    if old.id not in TABLES.values() and old.id in draft.state.tables:
        del draft.state.tables[old.id]
        draft.router.stage_engine(old.id, "auto")


class VrfEditor(Editor[Vrf]):
    more_verbs = ("withdraw",)

    def select(self, store: Store, where: Where) -> list[Vrf]:
        return matching(store.state.vrfs.values(), converted(Vrf, where))

    def put(self, draft: Draft, new: Vrf, *, exclusive: bool) -> None:
        state = draft.state
        if new.name in state.links or (exclusive and new.name in state.vrfs):
            raise ExistsError(f"{new.name} exists", "name")
        if new.name in state.vrfs and state.vrfs[new.name].table != new.table:
            raise InvalidError(f"cannot change; delete {new.name} and add it again", "table")
        if (other := state.vrfs_by_table().get(new.table, new.name)) != new.name:
            raise InUseError(f"table {new.table} is VRF {other}'s", "table")
        if new.name not in state.vrfs:
            taken = set(state.vrf_numbers.values())
            if len(taken) == _native.MAX_VRFS:
                raise LimitError(f"a router has at most {_native.MAX_VRFS} VRFs")
            # A number that the old rule list knows would put the new VRF under it for a moment.
            taken.update(draft.before.vrf_numbers.values())
            state.vrf_numbers[new.name] = min(set(range(1, len(taken) + 2)) - taken)
        if not state.vrfs and VRF_RULE not in state.rules:
            insert_rule(draft, VRF_RULE)
        if new.name in state.vrfs and state.vrfs[new.name].netns != new.netns:
            draft.touched |= {name for name, link in state.links.items() if link.value.vrf == new.name}
        state.vrfs[new.name] = new
        draft.underived.add(new.name)

    def remove(self, draft: Draft, old: Vrf, *, flush: bool = True) -> None:
        """Its interfaces wait in the main table for the rest of the transaction to move or delete them."""
        state = draft.state
        for link in [link for link in state.links.values() if link.value.vrf == old.name]:
            put_interface(draft, attrs.evolve(link.value, vrf=None), addresses=False)
            draft.orphans[link.value.name] = old.name
        drop_routes_through(draft, old.name)
        if flush:
            draft.router.stage_flush(_native.Filter(table=old.table, owners=USERS_AND_KERNEL))
        del state.vrfs[old.name], state.vrf_numbers[old.name]
        if not state.vrfs and VRF_RULE in state.rules:
            state.rules.remove(VRF_RULE)
        draft.underived.add(old.name)
        draft.changed |= {"routes", "rules"}
        derive_routes(draft)

    def withdraw(self, draft: Draft, change: Change) -> None:
        for old in draft.values(change, Vrf):
            if old.name in draft.state.vrfs:
                self.remove(draft, draft.state.vrfs[old.name], flush=False)
                self.stage(draft)  # now, so that a revert can skip this one step

    def stage(self, draft: Draft) -> None:
        """Refuses orphans. Linux would let them join the main table, and customers' traffic the core."""
        for name, vrf in draft.orphans.items():
            if name in draft.state.links and not draft.state.links[name].value.vrf:
                raise InUseError(
                    f"{name} is still in VRF {vrf}; move or delete it first, or in the same transaction",
                    "name",
                )

    def steps(self, after: State, before: State, remade: Set[str]) -> Steps:
        away = self.each("withdraw", (vrf for vrf in after.vrfs.values() if not before.has_vrf(vrf)))
        return away, self.each("replace", (old for _, old, _ in diff(before.vrfs, after.vrfs)))
