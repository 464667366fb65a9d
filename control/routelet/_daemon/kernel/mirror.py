"""Keeps the kernel and the router in step, on a thread of its own."""

import contextlib
import logging
import os
import select
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from routelet import config
from routelet._daemon.kernel.imports import Imports
from routelet._daemon.systemd import DescriptorStore
from routelet._engine import Engine
from routelet.model import Interface, RouterError, Vrf

if TYPE_CHECKING:
    from routelet._daemon.kernel.namespace import Namespace

_log = logging.getLogger(__name__)

_ALONE = frozenset(("neighbours", "rules", "routes"))  # a change of any other kind can affect everything
_EVERYTHING = frozenset(("links",))
_NOT_EXPORTED = ("kernel", "system")
_PAUSE_SECONDS = 0.01
_RETRY_SECONDS = 2
_WARNINGS_PER_KIND = 10


def _log_new(warnings: Sequence[str], known: Sequence[str]) -> None:
    for warning in warnings:
        if warning not in known:
            _log.warning("%s", warning)


@contextlib.contextmanager
def _surviving(problems: list[str], known: Sequence[str]) -> Iterator[None]:
    """Turns any exception into a problem, since without this thread the twins would fall behind unnoticed."""
    try:
        yield
    except (OSError, RouterError) as error:
        problems.append(f"the kernel twins are out of step: {error}")
    except Exception as error:
        problems.append(f"the kernel twins are out of step, through a bug in routelet: {error!r}")
        if problems[-1] not in known:
            _log.exception("a bug in the kernel twins")


class Kernel:
    def __init__(self, engine: Engine, settings: config.Kernel, store: DescriptorStore | None = None) -> None:
        self._engine = engine
        self._settings = settings
        self._store = store or DescriptorStore()
        self._imports = Imports(engine)
        self._thread = threading.Thread(target=self._run, name="kernel", daemon=True)
        self._stopping = threading.Event()
        self._lock = threading.Lock()  # guards the next two
        self._changed: set[str] = set()
        self._wake: int | None = None
        # Other threads read these, so they are replaced and never changed.
        self._namespaces: list[Namespace] = []
        self._warnings: dict[str, list[str]] = {}
        self._errors: list[RouterError] = []  # why namespaces or twins are missing

    def start(self) -> None:
        """Returns once the kernel agrees with the model. If it raises, nothing is left behind."""
        self._wake = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        try:
            self._namespaces = [self._open(self._settings.netns, None)]
            self._engine.watch(self._committed)
            self._reconcile(_EVERYTHING)
            if self._errors:
                raise self._errors[0]
        except BaseException:
            self.close()
            raise
        _log_new(self.warnings(), ())
        self._thread.start()

    def close(self) -> None:
        """Removes all that was added to the kernel. The engine must still be open."""
        self._stopping.set()
        self._committed(_EVERYTHING)
        if self._thread.is_alive():
            self._thread.join()
        namespaces, self._namespaces = self._namespaces, []
        for namespace in namespaces:
            namespace.close()
        with self._lock:
            if self._wake is not None:
                os.close(self._wake)
            self._wake = None

    def namespaces(self) -> list["Namespace"]:
        """The main one comes first."""
        return self._namespaces

    def twins(self) -> tuple[str, ...]:
        return tuple(sorted(name for namespace in self._namespaces for name in namespace.links.twins()))

    def warnings(self) -> tuple[str, ...]:
        return tuple(warning for warnings in self._warnings.values() for warning in warnings)

    def _open(self, name: str | None, vrf: Vrf | None) -> "Namespace":
        # It brings in pyroute2, which would add half to the time that a router without twins takes to load.
        from routelet._daemon.kernel.namespace import Namespace

        return Namespace(self._engine, name, vrf, self._store)

    def _committed(self, kinds: frozenset[str]) -> None:
        with self._lock:
            if self._wake is not None and not self._imports.committing():
                self._changed |= kinds
                os.eventfd_write(self._wake, 1)

    def _run(self) -> None:
        problems: list[str] = []
        while not self._stopping.is_set():
            known, failed, problems = self.warnings(), bool(problems), []
            kinds = None
            with _surviving(problems, known):
                kinds = self._wait(_RETRY_SECONDS if failed or self._errors else self._until_reminder())
            if self._stopping.wait(_RETRY_SECONDS if kinds is None else 0):
                return
            started = time.monotonic()
            with _surviving(problems, known):
                overdue = failed or self._until_reminder() == 0
                self._reconcile(_EVERYTHING if overdue or kinds is None else kinds)
            self._report("pass", problems)
            _log_new(self.warnings(), known)
            # Resting as long as the pass took gathers a storm of changes, and leaves others the interpreter.
            self._stopping.wait(max(_PAUSE_SECONDS, time.monotonic() - started))

    def _until_reminder(self) -> float | None:
        times = [due for namespace in self._namespaces if (due := namespace.reminders.due) is not None]
        return max(0, min(times) - time.monotonic()) if times else None

    def _wait(self, timeout: float | None) -> frozenset[str]:
        """The kinds that have changed in the model or the kernel. After a timeout, all may have."""
        assert self._wake is not None
        poll = select.poll()
        for source in (self._wake, *(namespace.fileno() for namespace in self._namespaces)):
            poll.register(source, select.POLLIN)
        if not poll.poll(timeout and 1000 * timeout):
            return _EVERYTHING
        with self._lock:
            kinds, self._changed = self._changed, set()
            with contextlib.suppress(BlockingIOError):
                os.eventfd_read(self._wake)
        return frozenset(kinds.union(*(namespace.changed() for namespace in self._namespaces)))

    def _reconcile(self, kinds: frozenset[str]) -> None:
        steps: dict[str, Callable[[list[str]], None]] = {
            "links": self._links,
            "addresses": self._addresses,
            "neighbours": self._neighbours,
            "routes": self._routes,
            "rules": self._rules,
        }
        for kind, step in steps.items():
            if kind in kinds or not kinds <= _ALONE:
                warnings: list[str] = []
                step(warnings)
                self._report(kind, warnings)

    def _report(self, kind: str, warnings: list[str]) -> None:
        if (more := len(warnings) - _WARNINGS_PER_KIND) > 1:
            warnings[_WARNINGS_PER_KIND:] = [f"there are {more} more such warnings about {kind}"]
        self._warnings = self._warnings | {kind: warnings}

    def _select(self, kind: str, **where: object) -> list[Any]:
        return [*self._engine.select(kind, where)]

    def _tables(self) -> dict[str, int]:
        """Read these under one lock with the objects that name them, or a commit may come between."""
        names = {vrf.name: vrf.table for vrf in self._select("vrfs")}
        return names | {table.name: table.id for table in self._select("tables") if table.name}

    def _links(self, warnings: list[str]) -> None:
        with self._engine.locked():
            interfaces: list[Interface] = self._select("interfaces")
            vrfs: list[Vrf] = self._select("vrfs")
        errors = self._follow([vrf for vrf in vrfs if vrf.netns])
        devices = [vrf for vrf in vrfs if not vrf.netns]

        def share(namespace: "Namespace") -> tuple[list[Interface], list[Vrf]]:
            members = {namespace.vrf.name} if namespace.vrf else {None, *(vrf.name for vrf in devices)}
            return [each for each in interfaces if each.vrf in members], [] if namespace.vrf else devices

        # An interface that moves must lose its old twin before it gets the new one.
        for namespace in self._namespaces:
            members, masters = share(namespace)
            namespace.links.prune({each.name for each in members}, masters)
        for namespace in self._namespaces:
            errors += namespace.links.provide(*share(namespace), warnings)
            namespace.distrust_routes()
        self._errors = errors
        warnings[:0] = map(str, errors)

    def _follow(self, vrfs: Sequence[Vrf]) -> list[RouterError]:
        """Leaves one namespace for each of `vrfs`, besides the main one."""

        def identity(vrf: Vrf | None) -> object:
            return vrf and (vrf.name, vrf.table, vrf.netns)

        wanted = {None, *map(identity, vrfs)}
        for namespace in self._namespaces:
            if identity(namespace.vrf) not in wanted:
                self._namespaces = [other for other in self._namespaces if other is not namespace]
                namespace.close()
        errors = []
        present = {identity(namespace.vrf) for namespace in self._namespaces}
        for vrf in vrfs:
            try:
                if identity(vrf) not in present:
                    self._namespaces = [*self._namespaces, self._open(vrf.netns, vrf)]
            except RouterError as error:
                errors.append(error)
        return errors

    def _addresses(self, warnings: list[str]) -> None:
        model = [address for address in self._select("addresses") if address.owner != "kernel"]
        found = [namespace.reconcile_addresses(model, warnings) for namespace in self._namespaces]
        self._imports.sync("addresses", found, warnings)

    def _neighbours(self, warnings: list[str]) -> None:
        model = [each for each in self._select("neighbours", state="permanent") if each.owner != "kernel"]
        found = [namespace.reconcile_neighbours(model, warnings) for namespace in self._namespaces]
        self._imports.sync("neighbours", found, warnings)

    def _routes(self, warnings: list[str]) -> None:
        with self._engine.locked():
            model, total = self._engine.exports(self._settings.export_limit)
            tables = self._tables()
        if total > len(model):
            warnings.append(
                f"only {len(model):,} of {total:,} routes are exported; raise kernel.export_limit"
            )
        found = [namespace.reconcile_routes(model, tables, warnings) for namespace in self._namespaces]
        self._imports.sync("routes", found, warnings)

    def _rules(self, warnings: list[str]) -> None:
        with self._engine.locked():
            model = [rule for rule in self._select("rules") if rule.owner not in _NOT_EXPORTED]
            tables = self._tables()
        found = [namespace.reconcile_rules(model, tables, warnings) for namespace in self._namespaces]
        self._imports.sync("rules", found, warnings)
