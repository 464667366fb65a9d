"""The switch as a whole: its parts, and the batches in which they change.

A change checks all that could refuse it, and then makes one store and one native call. Changes gather until a
commit puts them all in force at once. Every method needs the writer's lock, unless it says otherwise.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self, cast

import msgspec
from attrs import evolve

from routelet._engine import _native
from routelet._engine.core import Core
from routelet._engine.dataplane import native_errors
from routelet._engine.draft import Draft
from routelet._engine.state import State
from routelet._engine.store import Extension, Lock, RawStep, Store
from routelet._engine.timekeeping import SECOND, Time
from routelet._features.openflow import ports, program
from routelet._features.openflow.flow_tables import FlowTables
from routelet._features.openflow.ledger import Held, Ledger
from routelet._features.openflow.numbered import Groups, Meters
from routelet._features.openflow.ports import Attachments, PacketIn, Port
from routelet._features.openflow.program import Settings
from routelet._features.openflow.timeouts import Timeouts
from routelet.model import Flow, FlowTableStats, Group, Meter, Trace, TraceStep, UnreachableError
from routelet.model._flows import words
from routelet.model._flows.actions import GROUP, Action, arguments_of, check_actions
from routelet.model._flows.codes import Code
from routelet.model._flows.values import SEND_FLOW_REM, Selection

PACKET_INS_PER_SECOND = 10_000
_PAGE = 256  # flows that a search looks at between pauses


class Switch(Extension):
    resumes_first = True  # or frames would meet empty tables

    def __init__(self, router: _native.Router) -> None:
        super().__init__(router)
        self.ledger = ledger = Ledger(router, self._now)
        self.flows = FlowTables(ledger)
        self.groups = Groups(ledger, self.flows, ledger.groups, ledger.group_places)
        self.meters = Meters(ledger, self.flows, ledger.meters, ledger.meter_places)
        self.on_removed: list[Callable[[Flow, int], None]] = []  # told of flows that have SEND_FLOW_REM
        self.bell = -1  # readable while there are packet-ins, once they have been configured
        self._settings = self._settings_in_force = Settings()
        self._draft: Draft | None = None  # the transaction that the changes are part of
        self._timeouts = Timeouts(router, self.flows.is_current)
        self._timer_is_set = False

    def start(self, lock: Lock, time: Time) -> None:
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
        self._settings_in_force = self._settings
        for step in self.ledger.commit():
            _, _, old, new, reason = step
            value = step.value
            self._events.changed(
                type(value).__name__.lower(), old.value if old else None, new.value if new else None
            )
            if not isinstance(value, Flow):
                continue
            if new and (value.idle_timeout or value.hard_timeout):
                self._timeouts.add(new)
                self._set_timer()
            elif old and not new and value.flags & SEND_FLOW_REM:
                for listener in self.on_removed:
                    listener(self.ledger.report(old, self._now()), reason)

    def _roll_back(self) -> None:
        self._router.roll_back_switch()
        self.ledger.roll_back()
        self._settings = self._settings_in_force

    # Searches that let others have the lock meanwhile.

    def needs_search(self, selection: Selection) -> bool:
        """Whether there are too many flows to look at while holding the lock."""
        return not selection.strict and self.flows.count(selection.table) > _PAGE

    def search(self, selection: Selection) -> Iterator[list[Flow]]:
        """`flows.find` in pages, which may be empty. It takes the lock itself, and only to begin."""
        with self._lock():
            flows = [*self.flows.held(selection.table)]
        for start in range(0, len(flows), _PAGE):
            yield [held.value for held in flows[start : start + _PAGE] if selection.takes(held.value)]

    def listing(self, selection: Selection) -> Iterator[list[Flow]]:
        """The same with their counts, for which it takes the lock for each page."""
        for found in self.search(selection):
            with self._lock():
                page = self.flows.report(selection, found)
            yield page

    # Timeouts.

    def _set_timer(self) -> None:
        if not self._timer_is_set and (seconds := self._timeouts.seconds_to_wait(self._now())):
            self._time.after(seconds, self._expire)
            self._timer_is_set = True

    def _expire(self) -> None:
        with suppress(UnreachableError), self._lock():
            try:
                with self.batch():
                    for flow, reason in self._timeouts.expired(self._now()):
                        self.flows.delete(flow, reason)
            finally:
                self._timer_is_set = False
                self._set_timer()

    # Ports and settings.

    @property
    def standalone(self) -> bool:
        return self._settings.standalone

    def _set(self, **changes: Any) -> None:
        settings = self._settings._replace(**changes)
        self._router.put_switch_object(0, settings.pack())
        self._settings = settings

    def configure(self, *, packet_ins_per_second: int | None = None, **settings: Any) -> None:
        """Takes any of `standalone`, `drop_fragments`, `packet_ins` and `invalid_ttl`."""
        if packet_ins_per_second is not None or self.bell < 0:
            rate = PACKET_INS_PER_SECOND if packet_ins_per_second is None else packet_ins_per_second
            self.bell = self._router.police_packet_ins(rate)
        self._set(**settings)

    def set_ports(self, attachments: Attachments) -> None:
        self._set(ports=ports.replaced(self._settings.ports, attachments))

    def configure_port(self, number: int, config: int, mask: int) -> None:
        self._set(ports=ports.configured(self._settings.ports, number, config, mask))

    def ports(self) -> dict[int, Port]:
        return ports.describe(self._router, self._settings.ports)

    # The controller's frames.

    def packet_out(self, frame: bytes, in_port: int, actions: Sequence[Action]) -> None:
        if not 0 < in_port <= words.MAX_PORT and in_port < words.CONTROLLER:
            raise Code.BAD_PORT.refusal(f"a frame cannot come from port {words.port_text(in_port)}")
        check_actions(actions, packet_out=True)
        packed = program.action_list(actions, self.ledger.places_of(arguments_of(GROUP, actions)))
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

    def explain(self, state: State, step: RawStep) -> TraceStep | None:
        """A flow or a group is given by its counter, with its table or bucket as the argument."""
        outcome, number, argument, _ = step
        if outcome == "flow":
            flow = next(
                (held.value for held in self.flows.held(argument) if held.counters[0] == number), None
            )
            detail = str(flow or f"table={argument}, no match")
            return TraceStep(outcome=outcome, table=argument, flow=flow, detail=detail)
        if outcome == "bucket":
            group = next(held.value for held in self.ledger.groups.values() if held.counters[0] == number)
            detail = f"group {group.id}, bucket {argument}: {group.buckets[argument]}"
            return TraceStep(outcome=outcome, detail=detail)
        if outcome == "output":
            port = self._settings.ports.get(number)
            return TraceStep(outcome=outcome, dev=port.name if port else None, detail=words.port_text(number))
        return None

    def judge(self, trace: Trace) -> Trace:
        """Of a frame's copies, the one that goes furthest gives the verdict."""
        outputs = {"port" if step.dev else step.detail for step in trace.steps if step.outcome == "output"}
        if "port" not in outputs and outputs != {"CONTROLLER"}:
            return trace
        verdict = "forward" if "port" in outputs else "controller"
        return evolve(trace, verdict=verdict, reason=None, explanation=None)

    def stats(self) -> dict[str, Any]:
        rows = enumerate(self.flows.table_counts()) if self.ledger.tables or self._settings.ports else ()
        used = (FlowTableStats(table=n, flows=a, lookups=b, matches=c) for n, (a, b, c) in rows if a or b)
        return {"flow_tables": tuple(used)}

    def warnings(self) -> Iterator[str]:
        return ports.warnings(self._router, self._settings.ports)

    def hand_over(self, state: State) -> bytes:
        groups = map(self.ledger.groups.__getitem__, self.groups.in_order_of_use(self.groups.ids(None)))
        held: list[Iterable[Held[Any]]] = [self.ledger.meters.values(), groups, self.flows.held()]
        kinds = [[each.value.to_dict() for each in kind] for kind in held]
        return msgspec.json.encode(kinds) if any(kinds) else b""

    def resume(self, state: State, handed_over: bytes) -> None:
        meters, groups, flows = msgspec.json.decode(handed_over, type=list[list[dict[str, Any]]])
        with self.batch():
            for meter in meters:
                self.meters.add(Meter.from_dict(meter))
            for group in groups:
                self.groups.add(Group.from_dict(group))
            for flow in flows:
                self.flows.add(Flow.from_dict(flow), checked=True)


def switch_of(store: Store) -> Switch:
    return cast(Switch, store.extensions["flows"])
