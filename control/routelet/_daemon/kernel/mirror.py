"""Keeps the kernel and the router in step, on a thread of its own."""

import contextlib
import logging
import math
import os
import select
import threading
import time
from collections.abc import Callable, Iterator, Sequence, Set
from typing import TYPE_CHECKING, Any

from routelet import _registry, config
from routelet._daemon.kernel.findings import Findings
from routelet._daemon.kernel.imports import Imports
from routelet._daemon.systemd import DescriptorStore
from routelet._engine.engine import Engine
from routelet._engine.state import State, TwinSettings
from routelet._protocol.kinds import PLAIN_KINDS
from routelet.model import Interface, Route, RouterError, Vrf

if TYPE_CHECKING:
    from routelet._daemon.kernel.namespace import Namespace

_log = logging.getLogger(__name__)

# A change of any other kind can affect everything.
_ALONE = frozenset(("filters", "rules", "routes", "settings", *PLAIN_KINDS))
_EVERYTHING = frozenset(("links",))
_OF_INTERFACES = frozenset(("interfaces", "addresses"))  # of the model's; comparing its states tells which
_MOST_APART = 64  # twins, beyond which a dump of all is quicker than a question about each
_MOST_ROUNDS = 3  # a macvlan that is renamed goes, comes, and then has its protodown read
_MOST_FALSE_STARTS = 5  # of one pass, after which whatever it finds is reported
_PAUSE_SECONDS = 0.01
_RETRY_SECONDS = 2
_POLL_SECONDS = 1  # for the settings, or a hundred times as long as reading them takes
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
        self._findings: dict[str, Findings] = {}  # by step
        self._due: dict[str, float] = {}  # when to look at a kind again without a notice, by time.monotonic()
        self._model = State()  # as the last pass saw it
        self._only: set[str] | None = None  # the twins that this pass is confined to
        self._lacked_routes = False
        self._outranked: set[Route] = set()
        followers = _registry.declared("kernel", "FOLLOWERS").values() if settings.twins else ()
        self._followers = [make(engine, settings.netns, self._store) for make in followers]

    def start(self) -> None:
        """Returns once the kernel agrees with the model. If it raises, nothing is left behind."""
        self._wake = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        try:
            self._namespaces = [self._open(self._settings.netns, None)]
            self._engine.watch(self._committed)
            with self._engine.slow_path.starting():  # until the firewall has been read
                self._pass(_EVERYTHING)
                if self._errors:
                    raise self._errors[0]
                for follower in self._followers:
                    follower.start()
        except BaseException:
            self.close()
            raise
        for namespace in self._namespaces:
            if namespace.inherited_table:  # which is a moment old
                namespace.routes.forget()
                self._committed(frozenset(["routes"]))
        _log_new(self.warnings(), ())
        self._thread.start()

    def close(self) -> None:
        """Removes all that was added to the kernel. The engine must still be open."""
        self._stopping.set()
        while self._followers:
            self._followers.pop().close()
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

        return Namespace(self._engine, name, vrf, self._store, self._settings.devices)

    def _committed(self, kinds: frozenset[str]) -> None:
        with self._lock:
            if self._wake is not None and not self._imports.committing():
                self._changed |= kinds
                os.eventfd_write(self._wake, 1)

    def _run(self) -> None:
        problems: list[str] = []
        while not self._stopping.is_set():
            known, failed, problems = self.warnings(), bool(problems), []
            kinds, twins = None, set[str]()
            with _surviving(problems, known):
                kinds, twins = self._wait(
                    time.monotonic() + _RETRY_SECONDS if failed else min(self._due.values())
                )
            if self._stopping.wait(_RETRY_SECONDS if kinds is None else 0):
                return
            started = time.monotonic()
            with _surviving(problems, known):
                overdue = {kind for kind, due in self._due.items() if due <= started}
                self._pass(_EVERYTHING if failed or kinds is None else kinds | overdue, twins)
            self._report("pass", problems)
            _log_new(self.warnings(), known)
            # Resting as long as the pass took gathers a storm of changes, and leaves others the interpreter.
            self._stopping.wait(max(_PAUSE_SECONDS, time.monotonic() - started))

    def _wait(self, deadline: float) -> tuple[frozenset[str], set[str]]:
        """The kinds that have changed in the model or the kernel, and the twins that have in particular."""
        assert self._wake is not None
        poll = select.poll()
        poll.register(self._wake, select.POLLIN)
        for namespace in self._namespaces:
            for notices in namespace.notices:
                poll.register(notices, select.POLLIN)
        poll.poll(1000 * max(0, deadline - time.monotonic()))
        with self._lock:
            kinds, self._changed = self._changed, set()
            with contextlib.suppress(BlockingIOError):
                os.eventfd_read(self._wake)
        twins: set[str] = set()
        if kinds & _OF_INTERFACES:
            kinds = (kinds - _OF_INTERFACES) | {"twins"}
        for namespace in self._namespaces:
            general, particular = namespace.changed()
            kinds |= general | ({"twins"} if particular else set())
            twins |= particular
        return frozenset(kinds), twins

    def _confine(self, kinds: frozenset[str], twins: Set[str]) -> set[str] | None:
        """The twins that a pass needs to look at, or None for all devices."""
        with self._engine.locked() as core:
            old, new = self._model, core.state
        self._model = new
        if kinds - _ALONE - {"twins"} or self._errors or old.vrfs != new.vrfs:
            return None
        only = set(twins).union(
            old.links.keys() - new.links.keys(), *(each.notable() for each in self._namespaces)
        )
        for was, now in ((old.links, new.links), (old.addresses, new.addresses)):
            only.update(name for name, value in now.items() if value is not was.get(name))
        return only if len(only) <= _MOST_APART and "lo" not in only else None

    def _pass(self, kinds: frozenset[str], twins: Set[str] = frozenset()) -> None:
        """Starts again if it fails, or finds something new to warn of, while a twin changes under it."""

        def is_overtaken() -> bool:
            return any(namespace.links.have_changed() for namespace in self._namespaces)

        for _ in range(_MOST_FALSE_STARTS):
            try:
                if self._reconcile(kinds, twins, is_overtaken):
                    return
            except Exception:
                if not is_overtaken():
                    raise
            kinds = _EVERYTHING
        self._reconcile(kinds, twins, lambda: False)

    def _reconcile(self, kinds: frozenset[str], twins: Set[str], is_overtaken: Callable[[], bool]) -> bool:
        """Returns whether it got to the end."""
        self._only = None if kinds <= _ALONE else self._confine(kinds, twins)
        steps: dict[str, Callable[[Findings], None]] = {
            "links": self._links,
            "filters": self._filters,
            "addresses": self._addresses,
            "neighbours": self._neighbours,
            "routes": self._routes,
            "rules": self._rules,
            "settings": self._twin_settings,
        }
        for kind, step in steps.items():
            if kind in kinds or not kinds <= _ALONE:
                findings, former = Findings(), self._findings.get(kind, Findings())
                self._findings[kind] = findings
                if kind == "settings" and "settings" in kinds:
                    self._only = None
                step(findings)
                if {*findings.warnings}.difference(former.warnings) and is_overtaken():
                    self._findings[kind] = former
                    return False
                if (findings.diversions, findings.kernel_arp) != (former.diversions, former.kernel_arp):
                    self._due["settings"] = 0  # which depend on them
                if kind == "settings" and findings.diversions != former.diversions:
                    self._due["links"] = 0  # IPv6 may have been enabled again
                self._engine.slow_path.divert(kind, findings.diversions)
                self._report(kind, [*dict.fromkeys(findings.warnings)])
        return True

    def _report(self, kind: str, warnings: list[str]) -> None:
        if (more := len(warnings) - _WARNINGS_PER_KIND) > 1:
            warnings[_WARNINGS_PER_KIND:] = [f"there are {more} more such warnings about {kind}"]
        self._warnings = self._warnings | {kind: warnings}

    def _select(self, kind: str, **where: object) -> list[Any]:
        return [*self._engine.select(kind, where)]

    def _select_on(self, kind: str, key: str, names: Set[str] | None) -> list[Any]:
        with self._engine.locked() as core:
            if names is None:
                return self._select(kind)
            return [
                each
                for name in sorted(names & core.state.links.keys())
                for each in self._select(kind, **{key: name})
            ]

    def _tables(self) -> dict[str, int]:
        """Read these under one lock with the objects that name them, or a commit may come between."""
        names = {vrf.name: vrf.table for vrf in self._select("vrfs")}
        return names | {table.name: table.id for table in self._select("tables") if table.name}

    def _links(self, findings: Findings) -> None:
        self._twins(findings)
        for _ in range(_MOST_ROUNDS):
            if not self._macvlans(findings):
                break
            self._twins(findings)
        findings.warnings[:0] = map(str, self._errors)

    def _macvlans(self, findings: Findings) -> bool:
        """Returns whether the router has changed, so that the twins need another look."""
        found: dict[str, dict[str, Any]] = {}
        for namespace in self._namespaces:
            found = namespace.links.foreign_macvlans(namespace.vrf.name if namespace.vrf else None) | found
        if self._imports.sync_macvlans(found, findings.warnings):
            self._only = None
            return True
        backups = {name for namespace in self._namespaces for name in namespace.links.protodown()}
        return self._engine.slow_path.set_protodown(backups)

    def _twins(self, findings: Findings) -> None:
        for namespace in self._namespaces:
            own_vrf = namespace.vrf.name if namespace.vrf else None
            for name, fields in namespace.links.changes(own_vrf, self._only).items():
                self._imports.set_interface(name, fields, findings.warnings)
                self._committed(_OF_INTERFACES)  # its VLANs may have changed with it
        with self._engine.locked() as core:
            links = core.state.links
            interfaces: list[Interface] = self._select_on("interfaces", "name", self._only)
            vrfs: list[Vrf] = self._select("vrfs")
        errors = self._follow([vrf for vrf in vrfs if vrf.netns])
        devices = [vrf for vrf in vrfs if not vrf.netns]

        def share(namespace: "Namespace") -> tuple[list[Interface], list[Vrf]]:
            members = {namespace.vrf.name} if namespace.vrf else {None, *(vrf.name for vrf in devices)}
            twinned = [each for each in interfaces if each.vrf in members and each._type.twin]
            return twinned, [] if namespace.vrf else devices

        apart = {vrf.name for vrf in vrfs if vrf.netns}
        near = (
            n for n, link in links.items() if link.value.vrf not in apart and link.value._type.carries_packets
        )
        self._namespaces[0].sources = tuple(near) if apart else None
        self._namespaces[0].twinless = tuple(
            link.value for link in links.values() if not link.value._type.twin
        )
        # An interface that moves must lose its old twin before it gets the new one.
        for namespace in self._namespaces:
            members, masters = share(namespace)
            namespace.links.prune(members, masters)
        imported = {name for name, link in links.items() if link.imported}
        for namespace in self._namespaces:
            errors += namespace.links.provide(*share(namespace), namespace.scope(findings), imported)
            namespace.routes.distrust(self._only)
        self._errors = errors
        self._due["links"] = time.monotonic() + (_RETRY_SECONDS if errors else math.inf)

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
                    self._namespaces = [*self._namespaces, opened := self._open(vrf.netns, vrf)]
                    opened.links.changes(vrf.name)
            except RouterError as error:
                errors.append(error)
        return errors

    def _filters(self, findings: Findings) -> None:
        for namespace in self._namespaces:
            namespace.find_filters(findings)

    def _addresses(self, findings: Findings) -> None:
        each, only = [namespace.addresses for namespace in self._namespaces], self._only
        for namespace in self._namespaces:
            namespace.addresses.reminders.begin_pass(namespace.links.names)
            only = None if only is None else only | namespace.addresses.reminders.now
        only = only if only is not None and len(only) <= _MOST_APART else None
        model = [
            address for address in self._select_on("addresses", "dev", only) if address.owner != "kernel"
        ]
        found = [addresses.reconcile(model, findings.warnings, only) for addresses in each]
        self._due["twins"] = min(addresses.reminders.due or math.inf for addresses in each)
        self._engine.slow_path.set_routeless({pair for addresses in each for pair in addresses.routeless})
        self._imports.sync("addresses", found, findings)

    def _neighbours(self, findings: Findings) -> None:
        model = [each for each in self._select("neighbours", state="permanent") if each.owner != "kernel"]
        found = [namespace.reconcile_neighbours(model, findings) for namespace in self._namespaces]
        self._imports.sync("neighbours", found, findings)

    def _routes(self, findings: Findings) -> None:
        with self._engine.locked():
            model, total = self._engine.exports(self._settings.export_limit)
            tables = self._tables()
        if total > len(model):
            findings.warnings.append(
                f"only {len(model):,} of {total:,} routes are exported; raise kernel.export_limit"
            )
        found = [namespace.reconcile_routes(model, tables, findings) for namespace in self._namespaces]
        homes = {home for namespace in self._namespaces for home in namespace.homes()}
        lacking = {route for namespace in self._namespaces for route in namespace.routes.lacking}
        lacking.update(route for route in model if route.vrf not in homes)
        lacked, self._lacked_routes = self._lacked_routes, bool(lacking) or total > len(model)
        if lacked or self._lacked_routes:
            self._engine.slow_path.set_exports(self._settings.export_limit, lacking)
        self._imports.sync("routes", found, findings)
        outranked = {route for namespace in self._namespaces for route in namespace.outranked}
        if outranked or self._outranked:
            self._engine.slow_path.set_outranked(
                dict.fromkeys(self._outranked, False) | dict.fromkeys(outranked, True)
            )
        self._outranked = outranked

    def _rules(self, findings: Findings) -> None:
        with self._engine.locked():
            model = [rule for rule in self._select("rules") if rule.owner != "kernel"]
            tables = self._tables()
        found = [namespace.reconcile_rules(model, tables, findings) for namespace in self._namespaces]
        if self._namespaces[0].routes.tunnelled and (
            hook := next((rule.hook for rule in model if rule.hook), None)
        ):
            findings.warnings.append(
                f"the hook {hook} never sees what comes out of a kernel tunnel; filter that with nftables"
            )
        self._engine.slow_path.set_rules_lacking(any(lacking for _, lacking in found))
        self._imports.sync("rules", (theirs for theirs, _ in found), findings)

    def _twin_settings(self, findings: Findings) -> None:
        started, slow_path = time.monotonic(), self._engine.slow_path
        settings: dict[str, TwinSettings] = {}
        for namespace in self._namespaces:
            settings |= namespace.find_settings(findings, self._only)
        kernel_arp = {name for step in self._findings.values() for name in step.kernel_arp}
        # A firewall may mark or translate a packet before its source is checked, so the kernel must check.
        firewalled = {name for step in self._findings.values() for name in step.firewalled}
        slow_path.set_twins(
            {
                name: each._replace(
                    rp_filter=each.rp_filter * (name not in firewalled),
                    answers_arp=each.answers_arp or name in kernel_arp,
                )
                for name, each in settings.items()
            },
            self._only,
        )
        if self._only is None:
            self._due["settings"] = started + max(_POLL_SECONDS, 100 * (time.monotonic() - started))
