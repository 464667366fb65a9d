"""One router's data plane together with its state, and the transactions that change both."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from routelet._engine import _native, privilege
from routelet._engine.dataplane import native_errors
from routelet._engine.draft import Draft
from routelet._engine.edit_links import (
    check_unique,
    edit_addresses,
    edit_interfaces,
    edit_neighbours,
    put_interface,
)
from routelet._engine.edit_routes import derive_routes, edit_routes
from routelet._engine.edit_rules import edit_rules, insert_rule
from routelet._engine.edit_tables import adopt_orphans, check_orphans, edit_tables, edit_vrfs
from routelet._engine.event_source import EventSource
from routelet._engine.ports import Ports
from routelet._engine.routes import Routes
from routelet._engine.rules import Rules
from routelet._engine.state import LOOPBACK, Link, State, TwinSettings
from routelet._engine.timekeeping import RealTime, VirtualTime
from routelet._protocol import Change
from routelet.model import Interface, InvalidError, RouterError, Table
from routelet.model._convert import mac_bytes
from routelet.model._defaults import DEFAULT_RULES, SYSTEM
from routelet.model._names import TABLES

_VERBS = ("add", "replace", "delete", "flush")
_EDITORS: dict[str, tuple[Callable[[Draft, Change], None], tuple[str, ...]]] = {
    "interfaces": (edit_interfaces, (*_VERBS, "set")),
    "addresses": (edit_addresses, (*_VERBS, "sync")),
    "neighbours": (edit_neighbours, (*_VERBS, "sync")),
    "tables": (edit_tables, (*_VERBS, "set", "withdraw")),
    "vrfs": (edit_vrfs, (*_VERBS, "withdraw")),
    "routes": (edit_routes, (*_VERBS, "sync", "withdraw", "restore")),
    "rules": (edit_rules, (*_VERBS, "sync", "withdraw", "restore")),
}
_URPF = ("off", "strict", "loose")


class Core:
    """Its user holds the writer's lock."""

    def __init__(self, router: _native.Router, workers: int, seed: int, time: RealTime | VirtualTime) -> None:
        self.router = router
        self.state: State = State()
        self.ports = Ports(router, workers)
        self.routes = Routes(router)
        self.rules = Rules(router)
        self.counters_at_birth: dict[str, tuple[int, ...]] = {}  # by interface, since ids are used again
        self.twins: set[str] = set()  # the interfaces that have one
        self.makers: dict[tuple[str, object], str] = {}  # the owner that added each of `State.ownerless`
        self.events = EventSource(self, time)
        self.echo_ids = itertools.count(seed)
        self._seed = seed
        with self.transaction(SYSTEM) as draft:
            put_interface(draft, Interface(name=LOOPBACK))
            draft.state.tables = {id: Table(name=name, id=id) for name, id in TABLES.items()}
            for rule in DEFAULT_RULES:
                insert_rule(draft, rule)

    def commit(self, changes: Sequence[Change], owner: str) -> set[str]:
        """Returns the kinds that may have changed."""
        with self.transaction(owner) as draft:
            self.edit(draft, changes)
        return draft.changed

    def edit(self, draft: Draft, changes: Sequence[Change]) -> None:
        for index, change in enumerate(changes):
            try:
                edit, verbs = _EDITORS.get(change.kind, (edit_rules, ()))
                if change.verb not in verbs:
                    raise InvalidError(f"{change.kind} cannot take the change {change.verb}")
                with native_errors():
                    edit(draft, change)
                adopt_orphans(draft, change)
            except RouterError as error:
                raise error._at(index if len(changes) > 1 else error.index or 0) from None
            draft.changed.add(change.kind)

    @contextmanager
    def transaction(self, owner: str) -> Iterator[Draft]:
        self.events.catch_up()
        draft = Draft(self.router, self.routes, self.ports, self._seed, self.state, self.state.copy(), owner)
        try:
            yield draft
            check_orphans(draft)
            for name in draft.touched & draft.state.links.keys() & draft.before.links.keys():
                if (new := draft.state.links[name].value).vrf != draft.before.links[name].value.vrf:
                    check_unique(new, draft.state.links.values())
            privilege.check_transaction(draft.before, draft.state)
            self._stage(draft)
            self.router.prepare(draft.atomic)
            staged = self.events.read_staged(draft)
            # Last of all that can fail, since it may restart a NIC.
            for link in filter(None, map(draft.state.links.get, sorted(draft.touched))):
                if link.value.port:
                    self.ports.set_mtu(link.value.port, link.mtu)
        except BaseException:
            self.router.roll_back()
            raise
        else:
            self._publish(draft)
            self.events.published(draft, staged)
        finally:
            self._tidy(draft)

    def _stage(self, draft: Draft) -> None:
        before, state = draft.before, draft.state
        derive_routes(draft)
        for name in sorted(draft.touched):
            if name in state.links:
                self._stage_interface(state, state.links[name])
            elif name in before.links:
                self.router.stage_interface_removal(before.links[name].id)
        renamed = draft.changed & {"interfaces", "vrfs"} and (
            state.links.keys() != before.links.keys() or state.vrf_numbers != before.vrf_numbers
        )
        if renamed or ("rules" in draft.changed and state.rules != before.rules):
            self.rules.stage(state)
        if "diversions" in draft.changed or (renamed and state.diversions):
            self.rules.stage_diversions(state)
        if "neighbours" in draft.changed:
            self._stage_neighbours(draft)

    def _stage_interface(self, state: State, link: Link) -> None:
        value = link.value
        self.router.stage_interface(
            id=link.id,
            port=self.ports[link.port].number if link.port else None,
            vlan=value.vlan or 0,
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
            twin=(
                *state.twins.get(value.name, TwinSettings()),
                bool(value.vrf and state.vrfs[value.vrf].netns),
            ),
        )

    def _publish(self, draft: Draft) -> None:
        before, state = draft.before, draft.state
        gone = (draft.touched - state.links.keys()) & before.links.keys()
        for name in draft.touched & before.links.keys():
            old, new = before.links[name], state.links.get(name)
            if not new or new.value._type.twin != old.value._type.twin:
                self.router.set_twin(old.id, -1)
                self.twins.discard(name)
            if not new:
                del self.counters_at_birth[name]
        for name in (draft.touched & state.links.keys()) - before.links.keys():
            self.counters_at_birth[name] = self.router.interface_counters(state.links[name].id)
        self.state = state
        self.router.publish()
        if gone or ("vrfs" in draft.changed and before.vrfs != state.vrfs):
            self.routes.groups.drop_missing_members(state)

    def _stage_neighbours(self, draft: Draft) -> None:
        state = draft.state
        permanent = {(state.links[dev].id, dst): each for (dev, dst), each in state.neighbours.items()}
        for id, dst in draft.forgotten - permanent.keys():
            self.router.stage_neighbour(id, dst.packed, None)
        for (id, dst), each in permanent.items():
            if draft.before.neighbours.get((each.dev, dst)) != each:
                self.router.stage_neighbour(id, dst.packed, mac_bytes(each.lladdr))

    def release_ports(self) -> None:
        self.ports.held = set()
        self.ports.keep_only(self.state.port_mtus())

    def _tidy(self, draft: Draft) -> None:
        """Frees what the state does not use, whether that is now the old one or the new."""
        state = self.state
        self.routes.groups.collect()
        if draft.changed - {"routes"} or state is draft.before:
            self.ports.keep_only(state.port_mtus())
            self.rules.keep_only(state)
            named = [state.table_id(rule.table) for rule in state.rules]
            self.router.prune_tables([*state.tables, *state.vrfs_by_table(), *named])
