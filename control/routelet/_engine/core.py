"""One router's data plane together with its state, and the transactions that change both."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from routelet import _registry
from routelet._engine import _native, privilege
from routelet._engine.dataplane import native_errors
from routelet._engine.draft import Draft
from routelet._engine.editors import editors
from routelet._engine.editors.interfaces import put_interface
from routelet._engine.editors.routes import derive_routes
from routelet._engine.editors.rules import insert_rule
from routelet._engine.event_source import EventSource
from routelet._engine.ports import Ports
from routelet._engine.routes import Routes
from routelet._engine.rules import Rules
from routelet._engine.state import LOOPBACK, State
from routelet._engine.store import Store
from routelet._engine.timekeeping import Time
from routelet._protocol import Change
from routelet.model import Interface, InvalidError, RouterError, Rule, Table
from routelet.model._defaults import DEFAULT_RULES, SYSTEM
from routelet.model._names import TABLES

Locked = Callable[[], AbstractContextManager["Core"]]  # takes the writer's lock

_VERBS = ("add", "replace", "delete", "flush")


class Core(Store):
    """Its user holds the writer's lock."""

    def __init__(self, router: _native.Router, workers: int, seed: int, time: Time) -> None:
        extensions = {name: make(router) for name, make in _registry.declared("engine", "EXTENSIONS").items()}
        rules = Rules(router, self._offer)
        super().__init__(router, State(), Ports(router, workers), Routes(router), rules, extensions)
        # Each interface's counters and drops, since ids are used again.
        self.counters_at_birth: dict[str, tuple[tuple[int, ...], dict[int, int]]] = {}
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

    def _offer(self, rule: Rule) -> int:
        return next((n for each in self.extensions.values() if (n := each.offer(rule)) is not None), 0)

    def commit(self, changes: Sequence[Change], owner: str) -> Draft:
        with self.transaction(owner) as draft:
            self.edit(draft, changes)
        return draft

    def edit(self, draft: Draft, changes: Sequence[Change]) -> None:
        for index, change in enumerate(changes):
            draft.index = index
            try:
                editor = editors().get(change.kind)
                if not editor or change.verb not in (*_VERBS, *editor.more_verbs):
                    raise InvalidError(f"{change.kind} cannot take the change {change.verb}")
                with native_errors():
                    editor.edit(draft, change)
            except RouterError as error:
                raise error._at(index if len(changes) > 1 else error.index or 0) from None
            draft.changed.add(change.kind)

    @contextmanager
    def transaction(self, owner: str) -> Iterator[Draft]:
        self.events.catch_up()
        parts = self.ports, self.routes, self.rules, self.extensions
        draft = Draft(self.router, self.state.copy(), *parts, self._seed, self.state, owner)
        try:
            yield draft
            privilege.check_transaction(draft.before, draft.state)
            self._stage(draft)
            self.router.prepare(draft.atomic)
            staged = self.events.read_staged(draft)
            # Last of all that can fail, since it may restart a NIC.
            for link in filter(None, map(draft.state.links.get, sorted(draft.touched))):
                if link.value.port:
                    self.ports.configure(link.value.port, link)
        except BaseException:
            self.router.roll_back()
            raise
        else:
            self._publish(draft)
            self.events.published(draft, staged)
        finally:
            self._tidy(draft)

    def _stage(self, draft: Draft) -> None:
        derive_routes(draft)
        for editor in editors().values():
            editor.stage(draft)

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
            id = state.links[name].id
            self.counters_at_birth[name] = self.router.interface_counters(id), self.router.interface_drops(id)
        self.state = state
        self.router.publish()
        if gone or ("vrfs" in draft.changed and before.vrfs != state.vrfs):
            self.routes.groups.drop_missing_members(state)

    def release_ports(self) -> None:
        self.ports.held = set()
        self.ports.keep_only(self.state.port_links())

    def _tidy(self, draft: Draft) -> None:
        """Frees what the state does not use, whether that is now the old one or the new."""
        state = self.state
        self.routes.groups.collect()
        if draft.changed - {"routes"} or state is draft.before:
            self.ports.keep_only(state.port_links())
            self.rules.keep_only(state)
            for extension in self.extensions.values():
                extension.keep_only(state)
            named = [state.table_id(rule.table) for rule in state.rules]
            self.router.prune_tables([*state.tables, *state.vrfs_by_table(), *named])
        touched = (
            each.links[name] for each in (draft.before, state) for name in draft.touched & each.links.keys()
        )
        self.ports.set_filters({link.port for link in touched}, state)
