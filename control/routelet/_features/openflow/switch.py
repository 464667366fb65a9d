"""The switch's table of record.

A change checks all that could refuse it, and then makes one store and one native call. Changes gather until a
commit puts them all in force at once. Every method needs the writer's lock, unless it says otherwise.
"""

import graphlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, NamedTuple, Self, cast

import msgspec
from attrs import evolve

from routelet._engine import _native
from routelet._engine.core import Core
from routelet._engine.dataplane import native_errors
from routelet._engine.draft import Draft
from routelet._engine.state import State
from routelet._engine.store import Extension, Store
from routelet._engine.timekeeping import SECOND, RealTime, VirtualTime
from routelet._features.openflow import program
from routelet._features.openflow.ledger import Held, Numbers, References, Step
from routelet._features.openflow.program import Attachment, Settings
from routelet._features.openflow.timeouts import Timeouts
from routelet.model import Flow, FlowTableStats, Group, Meter, RouterError, TraceStep, UnreachableError
from routelet.model._flows import values, words
from routelet.model._flows.actions import GROUP, TABLES, Action, Instructions, arguments_of, check_actions
from routelet.model._flows.codes import Code
from routelet.model._flows.match import SIZE
from routelet.model._flows.values import MAX_FLOWS, MAX_GROUPS, MAX_METERS, Selection

DELETE, GROUP_DELETE = 2, 3  # why a flow has gone, unless it timed out
PORT_DOWN, NO_RECV, NO_FWD, NO_PACKET_IN = 0x01, 0x04, 0x20, 0x40
_CONFIG_WORDS = {PORT_DOWN: "down", NO_RECV: "no-receive", NO_FWD: "no-forward"}  # as in ovs-ofctl
PACKET_INS_PER_SECOND = 10_000
_PAGE = 256  # flows that a search looks at between pauses


class Port(NamedTuple):
    number: int
    name: str
    mac: str
    config: int
    up: bool
    carrier: bool


class PacketIn(NamedTuple):
    reason: int
    table: int
    cookie: int
    in_port: int
    metadata: int
    tunnel_id: int
    frame: bytes


def _key(flow: Flow) -> tuple[int, int, int]:
    return flow.priority, flow.match.value, flow.match.mask


class Switch(Extension):
    resumes_first = True  # or frames would meet empty tables

    def __init__(self, router: _native.Router) -> None:
        super().__init__(router)
        self.on_removed: list[Callable[[Flow, int], None]] = []  # told of flows that have SEND_FLOW_REM
        self.bell = -1  # readable while there are packet-ins, once they have been configured
        self.journal: list[Step] = []
        self._tables = defaultdict[int, dict[Hashable, Held[Flow]]](dict)
        self._groups: dict[int, Held[Group]] = {}
        self._meters: dict[int, Held[Meter]] = {}
        self._flow_count = 0
        self._references = References()
        self._settings = self._settings_in_force = Settings()
        self._counters = Numbers(1, _native.MAX_FLOW_COUNTERS - 1, "the switch has no counter left")
        self._meter_places = Numbers(1, MAX_METERS, f"a switch has at most {MAX_METERS:,} meters")
        self._group_places = Numbers(
            1 + MAX_METERS, MAX_GROUPS, f"a switch has at most {MAX_GROUPS:,} groups"
        )
        self._draft: Draft | None = None  # the transaction that the changes are part of
        self._timeouts = Timeouts(router, self._is_current)
        self._timer_is_set = False

    def start(self, lock: Callable[[], AbstractContextManager[Store]], time: RealTime | VirtualTime) -> None:
        self._lock, self._time = lock, time
        with lock() as core:
            self._events = cast(Core, core).events

    def _now(self) -> int:
        """The data plane's time. In a lab that is the lab's, which may have moved on since its last step."""
        return max(self._router.now(), round(self._time.now() * SECOND))

    # Batches and transactions.

    @contextmanager
    def batch(self) -> Iterator[Self]:
        try:
            yield self
            self.commit()
        except BaseException:
            self._roll_back()
            raise

    def join(self, draft: Draft) -> Self:
        """Makes the changes that follow part of a transaction."""
        self._draft = draft
        return self

    def keep_only(self, state: State) -> None:
        draft, self._draft = self._draft, None
        if draft:
            self.commit() if state is draft.state else self._roll_back()

    def commit(self) -> None:
        with native_errors():
            self._router.commit_switch()
        journal, self.journal = self.journal, []
        self._settings_in_force = self._settings
        self._settle_numbers(committed=True)
        for _, _, old, new, reason in journal:
            value = (new or cast(Held[Any], old)).value
            self._events.changed(
                type(value).__name__.lower(), old.value if old else None, new.value if new else None
            )
            if not isinstance(value, Flow):
                continue
            if new and (value.idle_timeout or value.hard_timeout):
                self._timeouts.add(new)
                self._set_timer()
            elif old and not new and value.flags & values.SEND_FLOW_REM:
                for listener in self.on_removed:
                    listener(self._report(old, self._now()), reason)

    def _roll_back(self) -> None:
        self._router.roll_back_switch()
        for holder, key, old, new, _ in reversed(self.journal):
            self._references.replace(new, old)
            holder.pop(key) if old is None else holder.update({key: old})
        self.journal, self._settings = [], self._settings_in_force
        self._flow_count = sum(map(len, self._tables.values()))
        self._settle_numbers(committed=False)

    def _settle_numbers(self, *, committed: bool) -> None:
        for numbers in (self._counters, self._meter_places, self._group_places):
            numbers.settle(committed=committed)

    def _store(
        self, holder: dict[Any, Held[Any]], key: Hashable, new: Held[Any] | None, reason: int = DELETE
    ) -> None:
        old = holder.get(key) if new else holder.pop(key)
        if new:
            holder[key] = new
        if old:
            self._counters.given_back += (
                each for each in old.counters if not new or each not in new.counters
            )
        self._references.replace(old, new)
        self.journal.append(Step(holder, key, old, new, reason))

    def _new_counters(self, count: int, code: Code) -> tuple[int, ...]:
        self._counters.check(count, code)
        counters = tuple(self._counters.take() for _ in range(count))
        for counter in counters:
            self._router.clear_flow_counter(counter)
        return counters

    # Flows.

    def has_flow(self, flow: Flow) -> bool:
        return _key(flow) in self._tables.get(flow.table, ())

    def add_flow(self, flow: Flow, *, checked: bool = False) -> None:
        """It replaces any with its table, match and priority. One that is put back has been `checked`."""
        table = self._tables[flow.table]
        old = table.get(_key(flow))
        if flow.flags & values.CHECK_OVERLAP and not checked:
            for other in (each.value for each in table.values()):
                if other.priority == flow.priority and other.match.overlaps(flow.match):
                    raise Code.OVERLAP.refusal(f"a frame could match both it and {other}", "match")
        if not old and self._flow_count == MAX_FLOWS:
            raise Code.TABLE_FULL.refusal(f"a switch has at most {MAX_FLOWS:,} flows")
        self._put_flow(flow, self._now(), None if flow.flags & values.RESET_COUNTS else old)
        self._flow_count += not old

    def modify_flows(
        self,
        selection: Selection,
        instructions: Instructions,
        reset_counts: bool = False,
        among: Iterable[Flow] | None = None,
    ) -> None:
        self._places_in(instructions)
        changes = [(evolve(old.value, actions=instructions), old) for old in self._select(selection, among)]
        self._counters.check(len(changes) * reset_counts, Code.TABLE_FULL)
        for flow, old in changes:
            used = max(old.used, self._router.flow_counter(old.counters[0])[2])
            self._put_flow(flow, old.born, None if reset_counts else old, used)

    def delete_flows(self, selection: Selection, among: Iterable[Flow] | None = None) -> None:
        for held in self._select(selection, among):
            self.delete_flow(held.value)

    def delete_flow(self, flow: Flow, reason: int = DELETE) -> None:
        self._send_flow(flow, 0, b"")
        self._store(self._tables[flow.table], _key(flow), None, reason)
        self._flow_count -= 1

    def _places_in(self, instructions: Instructions) -> tuple[int, tuple[int, ...]]:
        """Of its meter and its groups."""
        if instructions.meter is not None and instructions.meter not in self._meters:
            raise Code.UNKNOWN_METER.refusal(f"there is no meter {instructions.meter}", "actions")
        meter = self._meters[instructions.meter].place if instructions.meter else 0
        return meter, (*self._places_of(instructions.groups).values(),) if instructions.groups else ()

    def _put_flow(self, flow: Flow, born: int, counted: Held[Flow] | None, used: int = 0) -> None:
        packed = program.flow(flow, *self._places_in(flow.actions))
        counters = counted.counters if counted else self._new_counters(1, Code.TABLE_FULL)
        try:
            self._send_flow(flow, counters[0], packed)
        except OSError as error:
            self._counters.given_back += () if counted else counters
            raise Code.TABLE_FULL.refusal(str(error.strerror)) from None
        self._store(self._tables[flow.table], _key(flow), Held(flow, born, counters, used=used))

    def _send_flow(self, flow: Flow, counter: int, packed: bytes) -> None:
        value, mask = flow.match.value.to_bytes(SIZE), flow.match.mask.to_bytes(SIZE)
        self._router.put_flow(flow.table, flow.priority, value, mask, counter, packed)

    def _every_flow(self) -> Iterator[Held[Flow]]:
        return itertools.chain.from_iterable(table.values() for table in self._tables.values())

    def _tables_of(self, selection: Selection) -> list[dict[Hashable, Held[Flow]]]:
        return [table for number, table in self._tables.items() if selection.table in (None, number)]

    def _select(self, selection: Selection, among: Iterable[Flow] | None = None) -> list[Held[Flow]]:
        """`among` is what `search` found. Those flows are looked up again, since they may have changed."""
        tables = self._tables_of(selection)
        found: Iterable[Held[Flow] | None] = itertools.chain.from_iterable(table.values() for table in tables)
        if among is not None:
            found = (self._tables[flow.table].get(_key(flow)) for flow in among)
        elif selection.strict and selection.priority is not None:
            found = (
                table.get((selection.priority, selection.match.value, selection.match.mask))
                for table in tables
            )
        return [held for held in found if held and selection.takes(held.value)]

    def find_flows(self, selection: Selection) -> list[Flow]:
        """With no counts, and in no order."""
        return [held.value for held in self._select(selection)]

    def flows(self, selection: Selection) -> list[Flow]:
        now = self._now()
        found = sorted(self._select(selection), key=lambda held: (held.value.table, -held.value.priority))
        return [self._report(held, now) for held in found]

    def needs_search(self, selection: Selection) -> bool:
        """Whether there are too many flows to look at while holding the lock."""
        return not selection.strict and sum(map(len, self._tables_of(selection))) > _PAGE

    def search(self, selection: Selection) -> Iterator[list[Flow]]:
        """`find_flows` in pages, which may be empty. It takes the lock itself, and only to begin."""
        with self._lock():
            tables = [[*table.values()] for table in self._tables_of(selection)]
        for table in tables:
            for start in range(0, len(table), _PAGE):
                yield [held.value for held in table[start : start + _PAGE] if selection.takes(held.value)]

    def listing(self, selection: Selection) -> Iterator[list[Flow]]:
        """The same with their counts, for which it takes the lock for each page."""
        for found in self.search(selection):
            with self._lock():
                now = self._now()
                page = [self._report(held, now) for held in self._select(selection, found)]
            yield page

    def tables(self) -> list[tuple[int, int, int]]:
        """Each one's flows, lookups and matches."""
        return [(len(self._tables.get(n, ())), *self._router.table_counter(n)) for n in range(TABLES)]

    def _report(self, held: Held[Any], now: int, **more: object) -> Any:
        packets, size, _ = self._router.flow_counter(held.counters[0])
        return held.value._reported(packets=packets, bytes=size, duration=(now - held.born) / SECOND, **more)

    # Timeouts.

    def _is_current(self, held: Held[Flow]) -> bool:
        return self._tables[held.value.table].get(_key(held.value)) is held

    def _set_timer(self) -> None:
        if not self._timer_is_set and (seconds := self._timeouts.seconds_to_wait(self._now())):
            self._time.after(seconds, self._expire)
            self._timer_is_set = True

    def _expire(self) -> None:
        with suppress(UnreachableError), self._lock():
            try:
                with self.batch():
                    for flow, reason in self._timeouts.expired(self._now()):
                        self.delete_flow(flow, reason)
            finally:
                self._timer_is_set = False
                self._set_timer()

    # Groups and meters.

    def _places_of(self, groups: Iterable[int]) -> dict[int, int]:
        try:
            return {id: self._groups[id].place for id in groups}
        except KeyError as error:
            raise Code.BAD_OUT_GROUP.refusal(f"there is no group {error}", "actions") from None

    def add_group(self, group: Group) -> None:
        if group.id in self._groups:
            raise Code.GROUP_EXISTS.refusal(f"group {group.id} exists; use replace", "id")
        self._group_places.check(1, Code.OUT_OF_GROUPS)
        self._put_group(group)

    def modify_group(self, group: Group) -> None:
        if group.id not in self._groups:
            raise Code.UNKNOWN_GROUP.refusal(f"there is no group {group.id}", "id")
        self._put_group(group)

    def _put_group(self, group: Group) -> None:
        if (
            missing := {each.watch_group for each in group.buckets}
            - {words.ANY, group.id}
            - self._groups.keys()
        ):
            raise Code.BAD_WATCH.refusal(f"there is no group {min(missing)} to watch", "buckets")
        places = self._places_of(group._groups - {group.id})
        reached, fresh = set[int](), group._groups
        while fresh:
            if group.id in fresh:
                raise Code.LOOP.refusal(f"they would lead back to group {group.id}", "buckets")
            reached |= fresh
            fresh = {id for each in fresh for id in self._groups[each].value._groups} - reached
        held = self._hold(group, len(group.buckets), self._groups, self._group_places, Code.OUT_OF_BUCKETS)
        self._router.put_switch_object(held.place, program.group(group, held.counters, places))

    def _hold(
        self, value: Group | Meter, parts: int, holder: dict[int, Held[Any]], places: Numbers, code: Code
    ) -> Held[Any]:
        """It keeps the place, the age and the counts of the one that it replaces. Its parts count afresh."""
        if old := holder.get(value.id):
            new = Held(value, old.born, old.counters[:1] + self._new_counters(parts, code), old.place)
        else:
            new = Held(value, self._now(), self._new_counters(1 + parts, code), places.take())
        self._store(holder, value.id, new)
        return new

    def delete_groups(self, id: int | None) -> None:
        """One group, or all. The flows that send to one go with it."""
        self.remove_groups({*self._groups} if id is None else {id} & self._groups.keys())

    def remove_groups(self, doomed: set[int]) -> None:
        if any(self._references[Group, id] for id in doomed):
            for other in self._groups.keys() - doomed:
                if used := self._groups[other].value._groups & doomed:
                    message = f"group {other} uses group {min(used)}; delete that first"
                    raise Code.CHAINED_GROUP.refusal(message)
            for held in [
                each for each in self._every_flow() if doomed.intersection(each.value.actions.groups)
            ]:
                self.delete_flow(held.value, GROUP_DELETE)
        for each in reversed(self._in_order_of_use(doomed)):  # so that an undo can put them back one by one
            self._release(self._groups, each, self._group_places)

    def _in_order_of_use(self, ids: set[int]) -> list[int]:
        """Each after those that it uses."""
        return [
            *graphlib.TopologicalSorter(
                {id: self._groups[id].value._groups & ids for id in ids}
            ).static_order()
        ]

    def _release(self, holder: dict[int, Held[Any]], id: int, places: Numbers) -> None:
        self._router.put_switch_object(holder[id].place, b"")
        places.given_back.append(holder[id].place)
        self._store(holder, id, None)

    def groups(self, id: int | None) -> list[Group]:
        return self._reports(self._groups, id, "bucket_counts")

    def add_meter(self, meter: Meter) -> None:
        if meter.id in self._meters:
            raise Code.METER_EXISTS.refusal(f"meter {meter.id} exists; use replace", "id")
        self._meter_places.check(1, Code.OUT_OF_METERS)
        self._put_meter(meter)

    def modify_meter(self, meter: Meter) -> None:
        if meter.id not in self._meters:
            raise Code.UNKNOWN_METER.refusal(f"there is no meter {meter.id}", "id")
        self._put_meter(meter)

    def _put_meter(self, meter: Meter) -> None:
        held = self._hold(meter, len(meter.bands), self._meters, self._meter_places, Code.OUT_OF_BANDS)
        self._router.put_switch_object(held.place, program.meter(meter, held.counters))

    def delete_meters(self, id: int | None) -> None:
        """One meter, or all. The flows that use one go with it."""
        self.remove_meters({*self._meters} if id is None else {id} & self._meters.keys())

    def remove_meters(self, doomed: set[int]) -> None:
        if any(self._references[Meter, id] for id in doomed):
            for held in [each for each in self._every_flow() if each.value.actions.meter in doomed]:
                self.delete_flow(held.value)
        for each in doomed:
            self._release(self._meters, each, self._meter_places)

    def meters(self, id: int | None) -> list[Meter]:
        return self._reports(self._meters, id, "band_counts")

    def _reports(self, holder: Mapping[int, Held[Any]], id: int | None, parts: str) -> list[Any]:
        def report(held: Held[Any]) -> Any:
            counts = tuple(self._router.flow_counter(each)[:2] for each in held.counters[1:])
            references = self._references[type(held.value), held.value.id]
            return self._report(held, self._now(), references=references, **{parts: counts})

        return [
            report(holder[each]) for each in sorted(holder.keys() if id is None else {id} & holder.keys())
        ]

    def has(self, value: Group | Meter) -> bool:
        return value.id in (self._groups if isinstance(value, Group) else self._meters)

    # Ports and settings.

    @property
    def standalone(self) -> bool:
        return self._settings.standalone

    def _set(self, settings: Settings) -> None:
        self._router.put_switch_object(0, settings.pack())
        self._settings = settings

    def configure(self, *, packet_ins_per_second: int | None = None, **settings: Any) -> None:
        """Takes any of `standalone`, `drop_fragments`, `packet_ins` and `invalid_ttl`."""
        if packet_ins_per_second is not None or self.bell < 0:
            rate = PACKET_INS_PER_SECOND if packet_ins_per_second is None else packet_ins_per_second
            self.bell = self._router.police_packet_ins(rate)
        self._set(self._settings._replace(**settings))

    def set_ports(self, ports: Mapping[int, Attachment]) -> None:
        """Those that stay keep their configuration."""
        kept = {(number, each.name): each.config for number, each in self._settings.ports.items()}
        ports = {n: each._replace(config=kept.get((n, each.name), 0)) for n, each in sorted(ports.items())}
        self._set(self._settings._replace(ports=ports))

    def configure_port(self, number: int, config: int, mask: int) -> None:
        if not (port := self._settings.ports.get(number)):
            raise Code.UNKNOWN_PORT.refusal(f"there is no port {number}")
        if config & mask & ~(PORT_DOWN | NO_RECV | NO_FWD | NO_PACKET_IN):
            raise Code.BAD_CONFIG.refusal(f"{config:#x} has bits that a port's configuration lacks")
        changed = port._replace(config=port.config & ~mask | config & mask)
        self._set(self._settings._replace(ports={**self._settings.ports, number: changed}))

    def ports(self) -> dict[int, Port]:
        return {
            number: Port(number, each.name, each.mac, each.config, each.up, self._router.is_running(each.id))
            for number, each in self._settings.ports.items()
        }

    # The controller's frames.

    def packet_out(self, frame: bytes, in_port: int, actions: Sequence[Action]) -> None:
        if not 0 < in_port <= words.MAX_PORT and in_port < words.CONTROLLER:
            raise Code.BAD_PORT.refusal(f"a frame cannot come from port {words.port_text(in_port)}")
        check_actions(actions, packet_out=True)
        packed = program.action_list(actions, self._places_of(arguments_of(GROUP, actions)))
        if self.bell < 0:
            self.configure()
        self.commit()
        try:
            with native_errors():
                self._router.packet_out(in_port, packed, frame)
        except ValueError as error:
            raise Code.BAD_PACKET.refusal(str(error)) from None

    def read_packet_ins(self) -> list[PacketIn]:
        """It needs no lock, but is for one thread at a time."""
        return [*map(PacketIn._make, self._router.read_packet_ins())]

    # What the core asks of a feature.

    def explain(self, outcome: str, number: int, table: int, detail: str) -> TraceStep | None:
        if outcome == "flow":
            found = (
                held.value for held in self._tables.get(table, {}).values() if held.counters[0] == number
            )
            flow = next(found, None)
            return TraceStep(
                outcome=outcome, table=table, flow=flow, detail=str(flow or f"table={table}, no match")
            )
        if outcome == "bucket":
            group = next(held.value for held in self._groups.values() if held.counters[0] == number)
            return TraceStep(
                outcome=outcome, detail=f"group {group.id}, bucket {table}: {group.buckets[table]}"
            )
        if outcome == "output":
            port = self._settings.ports.get(number)
            return TraceStep(outcome=outcome, dev=port.name if port else None, detail=words.port_text(number))
        return None

    def stats(self) -> dict[str, Any]:
        rows = enumerate(self.tables()) if self._tables or self._settings.ports else ()
        used = (FlowTableStats(table=n, flows=a, lookups=b, matches=c) for n, (a, b, c) in rows if a or b)
        return {"flow_tables": tuple(used)}

    def warnings(self) -> Iterator[str]:
        for port in self._settings.ports.values():
            if self._router.needs_filter(port.port):
                yield f"{port.name} cannot be promiscuous, so the switch gets only the router's frames"
            if off := [word for bit, word in _CONFIG_WORDS.items() if port.config & bit]:
                yield f"a controller's port-mod has set {port.name} to {', '.join(off)}"

    def hand_over(self, state: State) -> bytes:
        groups = [self._groups[id] for id in self._in_order_of_use({*self._groups})]
        held: list[Iterable[Held[Any]]] = [self._meters.values(), groups, self._every_flow()]
        kinds = [[each.value.to_dict() for each in kind] for kind in held]
        return msgspec.json.encode(kinds) if any(kinds) else b""

    def resume(self, state: State, handed_over: bytes) -> None:
        try:
            meters, groups, flows = msgspec.json.decode(handed_over, type=list[list[dict[str, Any]]])
            with self.batch():
                for meter in meters:
                    self.add_meter(Meter.from_dict(meter))
                for group in groups:
                    self.add_group(Group.from_dict(group))
                for flow in flows:
                    self.add_flow(Flow.from_dict(flow), checked=True)
        except (msgspec.DecodeError, RouterError) as error:
            raise ValueError(str(error)) from None


def switch_of(store: Store) -> Switch:
    return cast(Switch, store.extensions["flows"])
