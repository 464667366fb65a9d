"""Works out what has changed in a router, for those who listen. With no listener it does nothing.

Routes are read from each transaction's journal. All else is compared with what was last told, after each
transaction and each of the service thread's notices. Every method needs the writer's lock.
"""

import os
import struct
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Protocol

from attrs import evolve

from routelet._engine import _native, listing
from routelet._engine.draft import Draft
from routelet._engine.editors import editors
from routelet._engine.routes import type_of
from routelet._engine.store import Store
from routelet._engine.timekeeping import Time
from routelet._protocol import KINDS, RouteBatch
from routelet.model import Event
from routelet.model._value import Value

NOTICE = struct.Struct("<Q16sHBB6sBB4x")  # struct rl_notice
_NOTICE_KINDS = ("interface", "neighbour", "address")
_REPORTED = {"interface": "carrier", "address": "duplicate"}  # fields that equality ignores

# The routes that a transaction took out and put in, or only how many they were.
Staged = tuple[tuple[RouteBatch, ...], tuple[RouteBatch, ...]] | int


# The kinds of event that come from comparing, each with the name of its objects' kind.
_SURVEYED = {kind.noun.lower(): name for name, kind in KINDS.items() if name != "routes"}


class Listener(Protocol):
    kinds: set[str]

    def room(self, kind: str) -> int: ...

    def offer(self, kind: str, item: object, count: int) -> None: ...


class EventSource:
    def __init__(self, core: Store, time: Time) -> None:
        self._core, self._time = core, time
        self._listeners: dict[str, list[Listener]] = {}  # by kind
        self._told: dict[str, dict[Any, Any]] = {}  # by kind and key
        self._pipe: tuple[int, int] | None = None

    def add(self, listener: Listener) -> int:
        """Returns a descriptor that is readable while there is reason to `catch_up`."""
        self.catch_up()
        self._pipe = self._pipe or os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        for kind in listener.kinds:
            self._listeners.setdefault(kind, []).append(listener)
        self._listen()
        for kind in listener.kinds & _SURVEYED.keys() - self._told.keys():
            self._told[kind] = editors()[_SURVEYED[kind]].survey(self._core)
        return self._pipe[0]

    def remove(self, listener: Listener) -> None:
        self.catch_up()
        for kind in listener.kinds:
            self._listeners[kind].remove(listener)
            if not self._listeners[kind]:
                del self._listeners[kind]
                self._told.pop(kind, None)
        self._listen()
        if self._pipe and not self._listeners:
            for end in self._pipe:
                os.close(end)
            self._pipe = None

    def _listen(self) -> None:
        kinds = sum(1 << bit for bit, kind in enumerate(_NOTICE_KINDS) if kind in self._listeners)
        self._core.router.listen(self._pipe[1] if self._pipe else -1, kinds)

    def announce(self, kind: str, action: str, value: Value) -> None:
        self._tell(kind, Event(kind=kind, action=action, time=self._time.stamp(), value=value))

    def changed(self, kind: str, old: Value | None, new: Value | None) -> None:
        """For a kind that has too many objects to survey."""
        if kind in self._listeners and old != new:
            self._tell(kind, Event._between(kind, self._time.stamp(), old, new))

    def _tell(self, kind: str, item: object, count: int = 1) -> None:
        for listener in self._listeners.get(kind, ()):
            listener.offer(kind, item, count)

    def _update(self, kind: str, key: Hashable, new: Any, time: float) -> None:
        old = self._told[kind].get(key)
        if new is None:
            self._told[kind].pop(key, None)
        else:
            self._told[kind][key] = new
        reported = _REPORTED.get(kind)
        if old != new or (new and reported and getattr(old, reported) != getattr(new, reported)):
            self._tell(kind, Event._between(kind, time, old, new))

    def _survey(self, kind: str) -> None:
        self._compare(kind, self._told[kind].keys(), editors()[_SURVEYED[kind]].survey(self._core))

    def _survey_touched(self, draft: Draft) -> None:
        """Of the interfaces, of which there may be thousands."""
        told, editor, found = self._told["interface"], editors()["interfaces"], {}
        for name in sorted(
            draft.touched & draft.state.links.keys(), key=lambda name: draft.state.links[name].id
        ):
            old, new = draft.before.links.get(name), draft.state.links[name]
            (found[name],) = editor.select(self._core, {"name": name})
            if old and (new.port, new.up) == (old.port, old.up):  # its carrier is told in turn, by a notice
                found[name] = evolve(found[name], carrier=told[name].carrier)
        self._compare("interface", [name for name in told if name in draft.touched], found)

    def _compare(self, kind: str, known: Iterable[Hashable], found: Mapping[Any, Any]) -> None:
        time = self._time.stamp()
        for key in [*(key for key in known if key not in found), *found]:
            self._update(kind, key, found.get(key), time)

    def catch_up(self) -> None:
        """Tells of the service thread's notices. No transaction may be open."""
        if not self._pipe:
            return
        with suppress(BlockingIOError):
            notices = os.read(self._pipe[0], NOTICE.size << 12)
            self._core.router.follow_carriers()
            self._hear(NOTICE.iter_unpack(notices))
            for number, kind in enumerate(_NOTICE_KINDS):
                if (lost := self._core.router.take_lost_notices(number)) and kind in self._told:
                    self._survey(kind)
                    self._tell(kind, None, lost)

    def _hear(self, notices: Iterable[tuple[Any, ...]]) -> None:
        core, names, addresses_changed = self._core, self._core.state.names_by_id(), False
        for nanoseconds, address, place, number, state, mac, address_size, mac_size in notices:
            kind, time = _NOTICE_KINDS[number], self._time.stamp(nanoseconds)
            if kind not in self._told:
                continue
            if kind == "address":
                addresses_changed = True
            elif kind == "interface":
                for name, link in core.state.links.items():
                    if place == (core.ports[link.port].number if link.port else _native.MAX_PORTS + link.id):
                        interface = evolve(self._told[kind][name], carrier=bool(state) and link.up)
                        self._update(kind, name, interface, time)
            elif place in names:
                row = (place, address[:address_size], state, mac[:mac_size])
                neighbour = listing.describe_neighbour(core.state, names[place], row)
                key = (neighbour.dev, neighbour.dst)
                self._update(kind, key, None if neighbour.state == "none" else neighbour, time)
        if addresses_changed:
            self._survey("address")

    def _room_for_routes(self) -> int:
        return max(listener.room("route") for listener in self._listeners["route"])

    def read_staged(self, draft: Draft) -> Staged:
        """Before the transaction is published, which empties its journal."""
        if "route" not in self._listeners:
            return 0
        staged = self._core.router.staged_routes(self._room_for_routes())
        if isinstance(staged, int):
            return staged
        old = tuple(self._core.routes.batch(draft.before, packed) for packed in staged[:2] if packed[0])
        return old, tuple(self._core.routes.batch(draft.state, packed) for packed in staged[2:] if packed[0])

    def published(self, draft: Draft, staged: Staged) -> None:
        for kind, name in _SURVEYED.items():
            if kind in self._told and draft.changed & {name, *KINDS[name].needs}:
                self._survey_touched(draft) if kind == "interface" else self._survey(kind)
        self._tell_of_routes(staged)
        self.regrouped()

    def regrouped(self) -> None:
        """Tells of the routes whose groups have been redefined, which no journal holds."""
        routes, state = self._core.routes, self._core.state
        former, routes.groups.former = routes.groups.former, {}
        if not former or "route" not in self._listeners:
            return
        affected = _native.Filter(groups=[*former])
        if 2 * (count := self._core.router.count_routes(affected)) > self._room_for_routes():
            self._tell_of_routes(count)
            return
        packed = self._core.router.list_routes(affected)
        new, paths = routes.batch(state, packed), (former[row[4]] for row in packed[1])
        old = tuple(
            evolve(route, type=type_of(path), nexthops=path.nexthops, prefsrc=path.prefsrc, mtu=path.mtu)
            for route, path in zip(new.templates, paths, strict=True)
        )
        self._tell_of_routes(((RouteBatch(old, new.records),), (new,)))

    def _tell_of_routes(self, staged: Staged) -> None:
        """They stay packed, and the client makes the events."""
        if isinstance(staged, int):
            item, count = None, staged
        else:
            item, count = (self._time.stamp(), *staged), sum(map(len, (*staged[0], *staged[1])))
        if count:
            self._tell("route", item, count)
