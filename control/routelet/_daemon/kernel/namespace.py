"""One network namespace that holds twins: the main one, or that of a VRF."""

import contextlib
import errno
import socket
from collections.abc import Iterable

from attrs import evolve

from routelet import _netns
from routelet._daemon.kernel import addresses, neighbours, routes, rules
from routelet._daemon.kernel.links import Links
from routelet._daemon.kernel.netlink import Netlink
from routelet._daemon.kernel.notices import Notices
from routelet._daemon.systemd import DescriptorStore
from routelet._engine import Engine
from routelet.model import (
    Address,
    ExistsError,
    MachineError,
    Neighbour,
    Route,
    RouterError,
    Rule,
    Vrf,
    _names,
)

# Abstract socket names are per namespace, and the kernel frees them when their process dies.
_CLAIM = "\0routelet-twins"


class Namespace:
    """`interface_name` and `frr_routes` serve any thread; the rest is for the reconciling one."""

    def __init__(self, engine: Engine, name: str | None, vrf: Vrf | None, store: DescriptorStore) -> None:
        self.name = name
        self.vrf = vrf
        with contextlib.ExitStack() as opened:
            try:
                with _netns.entered(name):
                    opened.enter_context(socket.socket(socket.AF_UNIX)).bind(_CLAIM)
                    self.netlink = opened.enter_context(contextlib.closing(Netlink()))
                    self._notices = opened.enter_context(contextlib.closing(Notices(self.netlink.port)))
                self.links = Links(engine, self.netlink, name, store, has_lo=vrf is None)
            except OSError as error:
                raise self._explain(error) from None
            self._opened = opened.pop_all()
        self._routes = routes.Routes(self.netlink, self.links)
        self.reminders = addresses.Reminders()

    def _explain(self, error: OSError) -> RouterError:
        field = f"vrfs.{self.vrf.name}.netns" if self.vrf else "kernel.netns" if self.name else "kernel.twins"
        if error.errno == errno.ENOENT:
            return MachineError(f"there is no namespace {self.name}; run `ip netns add {self.name}`", field)
        if error.errno == errno.EADDRINUSE:
            where = f"namespace {self.name}" if self.name else "this namespace"
            return ExistsError(f"{where} holds the twins of another router or VRF; give each its own", field)
        if error.errno in (errno.EPERM, errno.EACCES):
            needs = "CAP_NET_ADMIN and CAP_SYS_ADMIN" if self.name else "CAP_NET_ADMIN"
            return MachineError(f"twins need {needs}; run as root, or set kernel.twins = false", field)
        return MachineError(f"cannot use the namespace: {error.strerror}", field)

    def interface_name(self, ifindex: int) -> str | None:
        """The interface that this device is the twin of."""
        return self.links.names.get(ifindex)

    def frr_routes(self) -> list[Route]:
        """FRR's routes in the tables that belong to no VRF, which zebra leaves out of a replay."""
        if self.vrf:
            return []
        with _netns.entered(self.name), contextlib.closing(Netlink()) as netlink:
            tables = [vrf.table for vrf in self.links.vrfs.values()]
            return routes.frr_routes(netlink, self.links.names, tables)

    def fileno(self) -> int:
        return self._notices.fileno()

    def changed(self) -> set[str]:
        """The kinds that the kernel has changed since the last call."""
        kinds = set()
        for kind, raw in self._notices.read():
            kinds.add(kind)
            if kind == "routes":
                self._routes.notice(raw)
            elif kind == "overrun":
                self._routes.forget()
        return kinds

    def distrust_routes(self) -> None:
        self._routes.distrust()

    def reconcile_addresses(self, model: Iterable[Address], warnings: list[str]) -> list[Address]:
        return addresses.reconcile(self.netlink, self.links, model, self.reminders, warnings)

    def reconcile_neighbours(self, model: Iterable[Neighbour], warnings: list[str]) -> list[Neighbour]:
        return neighbours.reconcile(self.netlink, self.links, model, warnings)

    def reconcile_rules(
        self, model: Iterable[Rule], tables: dict[str, int], warnings: list[str]
    ) -> list[Rule]:
        if self.vrf is None:
            return rules.reconcile(self.netlink, self.links, model, tables, warnings)
        warnings += [
            f"rule {priority} in namespace {self.name} is not imported, because a VRF has only one table"
            for priority in rules.foreign_priorities(self.netlink)
        ]
        return []

    def reconcile_routes(
        self, model: Iterable[Route], tables: dict[str, int], warnings: list[str]
    ) -> list[Route]:
        """A VRF's namespace has the VRF's table as its main one."""
        if self.vrf is None:
            here = (route for route in model if route.vrf is None or route.vrf in self.links.vrfs)
            placed = ((_names.number_of(route.table or "main", tables), route) for route in here)
            return self._routes.reconcile(placed, warnings)
        placed = ((_names.TABLE_MAIN, route) for route in model if route.vrf == self.vrf.name)
        found = self._routes.reconcile(placed, warnings)
        return [evolve(route, table=self.vrf.table) for route in found if route.table == "main"]

    def close(self) -> None:
        """Takes back all that was exported."""
        with self._opened:
            self.changed()
            self.links.prune((), ())
            self.links.provide((), (), [])
            self.reconcile_rules((), {}, [])
            self.reconcile_routes((), {}, [])
            self.reconcile_neighbours((), [])
            self.reconcile_addresses((), [])
