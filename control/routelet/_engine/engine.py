"""The backend behind every `Router`: it takes the locks, and passes each call on."""

import functools
import importlib.metadata
import os
import secrets
import threading
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, cast

from routelet import _registry
from routelet._engine import _native, audit, dataplane, privilege, report, status
from routelet._engine.confirmation import Confirmation
from routelet._engine.editors import editors
from routelet._engine.events import EventQueue
from routelet._engine.feed import Feed
from routelet._engine.opener import DPDK_KINDS
from routelet._engine.ping import Pinger
from routelet._engine.slow_path import SlowPath
from routelet._engine.stream import EngineStream
from routelet._engine.timekeeping import NEVER, LabClock, RealTime, VirtualTime
from routelet._engine.writer import Writer
from routelet._protocol import Change, RouteBatch, Where
from routelet._protocol.backend import Mismatch, Outcome
from routelet.model import (
    Interface,
    InvalidError,
    Neighbour,
    Route,
    Stats,
    Status,
    Trace,
    Unconfirmed,
    UnreachableError,
    _convert,
)
from routelet.model._defaults import FRR_METRIC, SYSTEM
from routelet.model._settings import Dataplane
from routelet.model._value import Value, convert

SOURCES = {"events": EventQueue, "ping": Pinger, **_registry.declared("engine", "SOURCES")}

Watcher = Callable[[frozenset[str]], None]


@functools.cache
def _version() -> str:
    return importlib.metadata.version("routelet")


class Engine(Writer):
    """A router in this process. Any thread may call it.

    With `virtual` it has no threads, and does its work only in `step`; its waits run `clock`. The same
    `seed` gives the same MAC addresses and flow hashes.
    """

    def __init__(
        self,
        settings: Dataplane,
        *,
        virtual: bool = False,
        seed: int | None = None,
        clock: LabClock | None = None,
    ) -> None:
        self._settings = settings
        self._workers = settings.workers or len(settings.cpus) or 1
        seed = secrets.randbits(64) if seed is None else seed
        router = dataplane.create_router(settings, workers=self._workers, virtual=virtual, seed=seed)
        super().__init__(router, self._workers, seed, VirtualTime(clock) if virtual else RealTime())
        self._watchers: list[Watcher] = []
        self._link_watch: threading.Thread | None = None
        self.config_handler: Callable[[str, Where, str | None], Any] | None = None  # answers `configure`
        self.socket_group: str | None = None  # whose members may use the daemon's sockets
        self._streams: set[EngineStream] | None = set()  # None once it is closing
        self.slow_path = SlowPath(self.locked)
        self._started = self.time.now()
        self.confirmation = Confirmation(self.locked, self.time, self._tell)

    def commit(
        self, changes: Sequence[Change], owner: str, confirm_within: float | None = None
    ) -> Outcome | None:
        if not all(isinstance(change, Change) for change in changes):
            raise InvalidError("a transaction is a list of changes")
        owner = convert("owner", _convert.name, owner)
        for change in changes:
            if editor := editors().get(change.kind):
                editor.anticipate(self._core.extensions, change)
        with self.locked() as core:
            before = core.state
            if confirm_within is None:
                draft = core.commit(changes, owner)
            else:
                seconds = convert("confirm_within", _convert.period, confirm_within)
                draft = self.confirmation.commit(core, changes, owner, seconds)
            if draft.changed & {"interfaces", "vrfs", "tables"}:
                present = core.state.ownerless()
                core.makers |= dict.fromkeys(present - before.ownerless(), owner)
                if not self.confirmation.pending:  # whose revert may bring back what has gone
                    core.makers = {key: maker for key, maker in core.makers.items() if key in present}
        self._tell(draft.changed)
        return draft.outcome

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Inside this, no other thread's call comes between the caller's."""
        with self._lock:
            yield

    def configure(self, verb: str, arguments: Where, user: str | None = None) -> Any:
        if not self.config_handler:
            raise InvalidError("this router keeps no configuration")
        return self.config_handler(verb, arguments, user)

    def restart(self) -> None:
        raise InvalidError("only a daemon can restart, and this router runs inside its caller")

    def conclude(self, owner: str, keep: bool) -> Unconfirmed:
        with self.locked() as core:
            return self.confirmation.conclude(core, owner, keep)

    def page(self, where: Where, limit: int, after: Any) -> tuple[RouteBatch, Any]:
        with self.locked() as core:
            return report.page(core, where, limit, after)

    def select(self, kind: str, where: Where) -> Sequence[Value] | RouteBatch:
        with self.locked() as core:
            return report.select(core, kind, where)

    def count(self, kind: str, where: Where) -> int:
        with self.locked() as core:
            return report.count(core, kind, where)

    def lookup(self, addresses: Sequence[Any], where: Where) -> Sequence[Route | None]:
        with self.locked() as core:
            return report.lookup(core, addresses, where)

    def trace(self, packet: bytes, where: Where) -> Trace:
        with self.locked() as core:
            return report.trace(core, packet, where)

    def ask(self, feature: str, verb: str, arguments: Where) -> Any:
        extensions = self._core.extensions
        chosen = extensions[convert("feature", lambda name: _convert.choice(name, extensions), feature)]
        return chosen.answer(self.locked, verb, arguments)

    def audit(self) -> Sequence[Mismatch]:
        return audit.mismatches(self.locked)

    def stats(self) -> Stats:
        with self.locked() as core:
            return status.stats(core, self._workers)

    def status(self) -> Status:
        with self.locked() as core:
            return Status(
                version=_version(),
                pid=os.getpid(),
                uptime=self.time.now() - self._started,
                workers=self._workers,
                simd=dataplane.choose_simd(self._settings),
                hugepages=dataplane.has_hugepages(),
                tables=status.tables(core),
                twins=(),
                fpm=(),
                unconfirmed=self.confirmation.status(),
                warnings=(*status.warnings(core, self._settings.cpus), *self.confirmation.warnings),
                **ChainMap(*(each.status() for each in core.extensions.values())),
            )

    def open(self, kind: str, arguments: Where) -> EngineStream:
        source = SOURCES[convert("kind", lambda kind: _convert.choice(kind, SOURCES), kind)]
        stream = EngineStream(lambda wake: source(self, arguments, wake), self.time, self._forget)
        with self._lock:
            if self._streams is not None:
                self._streams.add(stream)
                return stream
        stream.close()
        raise UnreachableError("the router has been closed")

    def _forget(self, stream: EngineStream) -> None:
        with self._lock:
            if self._streams:
                self._streams.discard(stream)

    def feed(self) -> Feed:
        return Feed(self.locked, "fpm", FRR_METRIC)

    def exports(self, limit: int) -> tuple[list[Route], int]:
        """Up to `limit` of the routes that are to be copied to the kernel, and how many there are."""
        with self.locked() as core:
            return core.routes.exports(core.state, limit)

    def learned_neighbours(self) -> list[Neighbour]:
        found = cast(Sequence[Neighbour], self.select("neighbours", {}))
        return [each for each in found if each.lladdr and each.state != "permanent"]

    def learn(self, neighbours: Iterable[Neighbour]) -> None:
        """Takes these as stale: they are used at once, and then checked."""
        with self.locked() as core, core.transaction(SYSTEM):
            for each in neighbours:
                if (link := core.state.links.get(each.dev)) and link.value._type.is_ethernet:
                    core.router.stage_neighbour(
                        link.id, each.dst.packed, _convert.mac_bytes(each.lladdr), learned=True
                    )

    def attach_twin(self, interface: str, fd: int) -> None:
        """Moves frames between the interface and a TAP, and keeps the TAP's carrier. `fd` is duplicated.

        An interface that has a twin keeps it.
        """
        with self.locked() as core:
            if interface not in core.twins:
                core.router.set_twin(core.state.link(interface).id, fd)
                core.twins.add(interface)

    def number_twin(self, interface: str, ifindex: int) -> None:
        with self._lock:
            for extension in self._core.extensions.values():
                extension.number_twin(interface, ifindex)

    def detach_twins(self, interfaces: Iterable[str]) -> None:
        with self.locked() as core:
            for interface in core.twins.intersection(interfaces):
                core.router.set_twin(core.state.links[interface].id, -1)
                core.twins.remove(interface)

    @contextmanager
    def opening(self, port: str) -> Iterator[bool]:
        """Opens a DPDK device with no lock held, for the block to take. Gives whether that succeeded."""
        with self.locked() as core:
            attempt = core.ports.opener.begin(port) if port.startswith(DPDK_KINDS) else None
        try:
            yield not attempt or attempt.succeeds()
        finally:
            core.ports.opener.discard(port)

    @contextmanager
    def opening_ahead(self, interfaces: Iterable[object]) -> Iterator[None]:
        """`opening`, for those of these interfaces' ports that are not open yet.

        A failure is left for a transaction in the block to raise, since it knows which change is at fault.
        """
        ports = (each.port for each in interfaces if isinstance(each, Interface) and each.port)
        with ExitStack() as unused:
            for port in ports if privilege.is_held() else ():
                with self.locked() as core:
                    if port in core.ports.held or port in core.state.port_links():
                        continue
                if not unused.enter_context(self.opening(port)):
                    break
            yield

    @contextmanager
    def plugged(self, port: str, end: _native.Port) -> Iterator[None]:
        """Inside this, an interface that names `port` gets this end of a wire."""
        with self.locked() as core:
            core.ports.plugged[port] = end
            try:
                yield
            finally:
                core.ports.plugged.pop(port, None)

    def step(self, now: int) -> tuple[bool, int]:
        """In virtual time: works at `now` nanoseconds. Returns whether it had work, and its next deadline."""
        with self._lock:
            if self._closed:
                return False, NEVER
            fired, due = self.time.step(now) if isinstance(self.time, VirtualTime) else (False, NEVER)
            return self._router.step(now) or fired, min(due, self._router.deadline())

    def watch(self, callback: Watcher) -> None:
        """Calls back with the kinds that a commit changed, or "carrier". It must only wake another thread."""
        with self._lock:
            self._watchers.append(callback)
            if not self._link_watch:
                events = self._router.link_events()
                self._link_watch = threading.Thread(
                    target=self._watch_links, args=[events], name="links", daemon=True
                )
                self._link_watch.start()

    def _watch_links(self, events: int) -> None:
        while os.eventfd_read(events) and not self._closed:
            self._tell({"carrier"})

    def _tell(self, kinds: set[str]) -> None:
        for watcher in self._watchers:
            watcher(frozenset(kinds))

    def close(self) -> None:
        with self._lock:
            streams, self._streams = self._streams, None
        if streams is None:
            return
        for stream in streams:
            stream.abandon()
        with self._lock:
            self._closed = True
            if self.confirmation.pending:
                self.confirmation.pending.cancel()
            if self._link_watch:
                os.eventfd_write(self._router.link_events(), 1)
                self._link_watch.join()
            self._router.close()  # under the lock: whoever finds it closed may free what its threads used
