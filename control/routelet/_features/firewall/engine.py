"""One router's firewall: which tables are in force, and what it reports."""

import contextlib
import copy
import logging
import os
import struct
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol, cast

import msgspec
from attrs import evolve

from routelet._engine import _native
from routelet._engine.draft import Draft
from routelet._engine.editors.base import SingleEditor
from routelet._engine.state import State
from routelet._engine.store import Extension, Lock, RawStep
from routelet._features.firewall import native
from routelet._features.firewall.compiler import Compiler
from routelet._features.firewall.listing import Key, Tables
from routelet._features.firewall.loading import Loaded, checked
from routelet._protocol import Change, Where, connections
from routelet.model import Firewall, FirewallCounter, FirewallStatus, RouterError, Trace, TraceStep
from routelet.model._display import printable

_NAME = "firewall"
_FORMAT = 1  # of the connections that a restart hands over
_ALL_CONNECTIONS = bytes(2 * connections.RECORD.size)
_NEARLY_FULL = 0.9

_log = logging.getLogger("routelet.firewall")


class Follower(Protocol):
    """The kernel's side, if there are twins."""

    tables: Tables  # the kernel's
    owned: set[Key]  # those of them that came from the router's ruleset
    holds: "Wanted | None"  # the ruleset that they came from
    behind_since: float | None
    troubles: Mapping[str, str]

    def check_devices(self, names: set[str]) -> None: ...

    def wake(self) -> None: ...

    def wait(self) -> None: ...

    def counters(self) -> Mapping[tuple[Key, object, int], tuple[int, int]]: ...


class Wanted(NamedTuple):
    value: Firewall
    loaded: Loaded


def _has_tunnels(state: State) -> bool:
    return any(link.value._type.is_tunnel for link in state.links.values())


def _relay_log(descriptor: int) -> None:
    with os.fdopen(descriptor, errors="replace") as lines:
        for line in lines:
            _log.warning("%s", printable(line.rstrip("\n")))


class InForce(NamedTuple):
    wanted: Wanted | None = None
    compiled: Compiler | None = None
    limit: int = 0  # of the table of connections, if there is one


class FirewallExtension(Extension):
    def __init__(self, router: _native.Router) -> None:
        super().__init__(router)
        self.follower: Follower | None = None
        self.now = InForce()
        self._staged: tuple[State, InForce] | None = None
        self._logs = False

    def check(self, text: str) -> Loaded:
        return checked(text, shared=self.follower is not None)

    def compile(self, state: State, wanted: Wanted | None, kernels: Tables | None = None) -> Compiler:
        """Until the kernel has the router's ruleset, that stands in for the tables that it will replace."""
        own = wanted.loaded.tables if wanted else {}
        tables, follower = own, self.follower
        if follower:
            tables = {**(follower.tables if kernels is None else kernels)}
            if follower.holds is not wanted:
                tables = {key: table for key, table in tables.items() if key not in follower.owned} | own
        known = {each.set: each for each in self.now.compiled.sets} if self.now.compiled else {}
        if wanted is not self.now.wanted:  # a text that is loaded again has the same sets, which start afresh
            for each in (each for table in own.values() for each in table.sets.values()):
                known.pop(each, None)
        return Compiler(
            tables, shared=bool(follower), now=self._router.now(), tunnels=_has_tunnels(state), known=known
        )

    def stage(self, draft: Draft) -> None:
        """For any transaction, since a ruleset also depends on the interfaces' names and on tunnels."""
        state, wanted, value = draft.state, self.now.wanted, draft.state.single(_NAME)
        if value and _NAME in draft.loaded:
            # Each load has tables of its own, by which counters and changing sets know to start afresh.
            loaded = self.check(value.text)
            tables = {key: copy.copy(table) for key, table in loaded.tables.items()}
            wanted = Wanted(value, loaded._replace(tables=tables))
        elif not value and draft.before.single(_NAME):
            wanted = None
        elif not (self.now.compiled and draft.touched):
            return
        elif _has_tunnels(state) == _has_tunnels(draft.before):
            if self.running():
                self._router.stage_names(native.names(state))
            return
        self.put_in_force(draft, wanted, self.compile(state, wanted), linger=draft.timed)

    def put_in_force(
        self, draft: Draft, wanted: Wanted | None, compiled: Compiler, *, linger: bool = False
    ) -> None:
        """With `linger`, connections stay though the ruleset has no use for them."""
        runs = not compiled.is_empty and not compiled.helpers
        limit = (
            (wanted.value if wanted else Firewall()).max_connections
            if runs and compiled.tracks
            else self.now.limit * linger
        )
        if limit != self.now.limit:
            self._router.stage_connections(limit)
        if runs:
            self._router.stage_names(native.names(draft.state))
            native.stage(self._router, compiled, self.running())
            if len(compiled.texts) > 1 and not self._logs:
                threading.Thread(
                    target=_relay_log,
                    args=[self._router.open_firewall_log()],
                    name="firewall log",
                    daemon=True,
                ).start()
                self._logs = True
        elif self.running():
            self._router.stage_no_ruleset()
        draft.divert_all(_NAME, bool(compiled.helpers))
        draft.changed.add(_NAME)
        self._staged = draft.state, InForce(wanted, compiled, limit)

    def running(self) -> Compiler | None:
        compiled = self.now.compiled
        return compiled if compiled and not compiled.is_empty and not compiled.helpers else None

    def keep_only(self, state: State) -> None:
        staged, self._staged = self._staged, None
        if staged and staged[0] is state:
            self.now = staged[1]
            if self.follower:
                self.follower.wake()

    def explain(self, state: State, step: RawStep) -> TraceStep | None:
        outcome, number, is_ipv6, detail = step
        if outcome in ("track", "translate"):
            return TraceStep(outcome=outcome, detail=detail)
        if outcome not in ("chain", "policy") or not (compiled := self.now.compiled):
            return None
        if outcome == "policy":
            return TraceStep(
                outcome=outcome, chain=str(compiled.chains[number]), detail=compiled.chains[number].policy
            )
        rule = compiled.programs[6 if is_ipv6 else 4].rules[number]
        chain = f"{rule.family} {rule.table} {rule.chain}"
        return TraceStep(outcome=outcome, chain=chain, handle=rule.handle, detail=printable(rule.text))

    def judge(self, trace: Trace) -> Trace:
        """A drop is explained by the rule or the policy that made it."""
        is_ours = str(trace.reason).startswith("firewall_") and trace.steps and trace.steps[-1].chain
        return evolve(trace, explanation=str(trace.steps[-1])) if is_ours else trace

    def status(self) -> dict[str, FirewallStatus | None]:
        if not (compiled := self.now.compiled) or compiled.is_empty:
            return {_NAME: None}
        created, evicted, unlogged = self._router.firewall_counters()
        since = self.follower and self.follower.behind_since
        report = FirewallStatus(
            rules=sum(len(chain.rules) for table in compiled.tables for chain in table.chains.values()),
            lag=round(time.monotonic() - since, 3) if since else 0,
            connections=self._router.select_connections(_ALL_CONNECTIONS)[0],
            max_connections=(self.now.wanted.value if self.now.wanted else Firewall()).max_connections,
            created=created,
            evicted=evicted,
            unlogged=unlogged,
        )
        return {_NAME: report}

    def warnings(self) -> Iterator[str]:
        yield from self.follower.troubles.values() if self.follower else ()
        if not (compiled := self.now.compiled):
            return
        count = self._router.select_connections(connections.selection({}))[0]  # not the kernel's
        if self.now.limit and count >= _NEARLY_FULL * self.now.limit:
            yield f"{count:,} of {self.now.limit:,} connections are in use; raise firewall.max_connections"
        for rule in compiled.helpers[:1]:
            yield printable(
                f"all transit takes the slow path, because the rule {rule} sets a conntrack helper"
            )
        for refusal in compiled.refusals[:10] if not compiled.helpers else ():
            yield printable(f"{refusal}; the packets that it may match are dropped as firewall_unsupported")
        if self.follower and any(chain.name.startswith("DOCKER") for chain in compiled.chains):
            yield "transit meets Docker's firewall; set kernel.netns to give the router its own namespace"

    def answer(self, lock: Lock, verb: str, arguments: Where) -> Any:
        if verb == "wait":
            if self.follower:
                self.follower.wait()
            return None
        if verb == "counters":
            return self._counters(lock)
        with lock():
            if verb == "show":
                return self._show()
            if verb not in ("list", "count", "flush"):
                return super().answer(lock, verb, arguments)
            count, records = self._router.select_connections(
                connections.selection(arguments), verb == "list", verb == "flush"
            )
            return (records, self._router.now()) if verb == "list" else count

    def _show(self) -> str:
        if self.follower and self.now.compiled:
            return "".join(table.text for table in self.now.compiled.tables)
        return self.now.wanted.value.text if self.now.wanted else ""

    def _counters(self, lock: Lock) -> list[FirewallCounter]:
        with lock():
            compiled, tallies = self.now.compiled, self._router.firewall_tallies()
        if not compiled or not (found := [*compiled.counters()]):
            return []
        kernels = self.follower.counters() if self.follower else {}
        counters = []
        for slot, table, owner, place in found:
            ours = tallies[slot] if tallies else (0, 0)
            key = (table.family, table.name), owner if isinstance(owner, str) else owner.handle, place
            theirs = kernels.get(key, (0, 0)) if table.in_kernel else (0, 0)
            counter = FirewallCounter(
                table=f"{table.family} {table.name}",
                packets=ours[0] + theirs[0],
                bytes=ours[1] + theirs[1],
                kernel_packets=theirs[0],
                kernel_bytes=theirs[1],
            )
            if isinstance(owner, str):
                counters.append(evolve(counter, name=owner))
            else:
                counters.append(
                    evolve(
                        counter,
                        chain=owner.chain,
                        handle=owner.handle,
                        rule=owner.text,
                        comment=owner.comment,
                    )
                )
        return counters

    def hand_over(self, state: State) -> bytes:
        if not self.now.limit:
            return b""
        records = self._router.select_connections(_ALL_CONNECTIONS, listing=True)[1]
        return msgspec.msgpack.encode((_FORMAT, state.names_by_id(), records))

    def resume(self, state: State, handed_over: bytes) -> None:
        version, names, records = msgspec.msgpack.decode(
            handed_over, type=tuple[int, dict[int, str], bytearray]
        )
        if version != _FORMAT:
            raise ValueError(f"its format is {version}, and this release reads {_FORMAT}")
        # A masqueraded connection names its interface by an id, which may have changed.
        ids = {old: state.links[name].id if name in state.links else 0xFFFF for old, name in names.items()}
        if any(old != new for old, new in ids.items()):
            for at in range(connections.MASQUERADE_AT, len(records), connections.RECORD.size):
                struct.pack_into("H", records, at, ids.get(struct.unpack_from("H", records, at)[0], 0xFFFF))
        self._router.adopt_connections(bytes(records))


def extension(extensions: Mapping[str, Extension]) -> FirewallExtension:
    return cast(FirewallExtension, extensions[_NAME])


class FirewallEditor(SingleEditor[Firewall]):
    def anticipate(self, extensions: Mapping[str, Extension], change: Change) -> None:
        texts = (*(getattr(value, "text", None) for value in change.values), change.update.get("text"))
        for text in texts:
            with contextlib.suppress(RouterError):
                if isinstance(text, str):
                    extension(extensions).check(text)

    def put(self, draft: Draft, new: Firewall, *, exclusive: bool) -> None:
        firewall = extension(draft.extensions)
        loaded = firewall.check(new.text)
        if firewall.follower:
            firewall.follower.check_devices(
                loaded.devices - draft.state.links.keys() - draft.state.vrfs.keys()
            )
        super().put(draft, new, exclusive=exclusive)

    def stage(self, draft: Draft) -> None:
        extension(draft.extensions).stage(draft)


EDITORS = {_NAME: FirewallEditor}
EXTENSIONS = {_NAME: FirewallExtension}
