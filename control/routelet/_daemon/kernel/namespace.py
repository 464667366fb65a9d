"""One network namespace that holds twins: the main one, or that of a VRF."""

import contextlib
import errno
import ipaddress
import json
import logging
import socket
from collections.abc import Collection, Iterable, Set
from dataclasses import replace

from attrs import evolve

from routelet import _netns
from routelet._daemon.kernel import (
    iptables,
    neighbours,
    nftables,
    routes,
    rules,
    sysctls,
    table_dump,
    tc,
    xfrm,
)
from routelet._daemon.kernel.addresses import Addresses
from routelet._daemon.kernel.devices import LOOPBACK, Device
from routelet._daemon.kernel.findings import Findings
from routelet._daemon.kernel.links import Links, ask_for_device
from routelet._daemon.kernel.netlink import Netlink
from routelet._daemon.kernel.notices import ROUTE_GROUPS, Notices, deletes_an_export, device_of_notice
from routelet._daemon.systemd import DescriptorStore
from routelet._engine.engine import Engine
from routelet._engine.fpm import Decoded
from routelet._engine.fpm_decoder import decode
from routelet._engine.state import TwinSettings
from routelet.model import (
    ExistsError,
    Interface,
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


# The netlink protocols that tell of filters, besides tc's: the groups to hear, and what reads them.
_FILTERS = {
    nftables.NETLINK_NETFILTER: ((nftables.NFNLGRP_NFTABLES,), nftables.find),
    xfrm.NETLINK_XFRM: ((xfrm.XFRMNLGRP_EXPIRE, xfrm.XFRMNLGRP_POLICY), xfrm.find),
}

_log = logging.getLogger(__name__)


class Namespace:
    """`device` and `hand_over` serve any thread; the rest is for the reconciling one."""

    def __init__(
        self,
        engine: Engine,
        name: str | None,
        vrf: Vrf | None,
        store: DescriptorStore,
        for_transit: Collection[str],
    ) -> None:
        self._engine = engine
        self.name = name
        self.vrf = vrf
        self.sources: tuple[str, ...] | None = (vrf.name,) if vrf else None  # as in Findings
        self.twinless: tuple[Interface, ...] = ()  # whose ports may be on devices here all the same
        self.outranked: list[Route] = []  # the imported routes that lose to management in the kernel
        self._unusual: set[str] = set()  # the twins whose sysctls have findings
        self._sockets: dict[int, Netlink] = {}  # by protocol
        self.notices: list[Notices] = []
        with contextlib.ExitStack() as opened:
            try:
                with _netns.entered(name):
                    opened.enter_context(socket.socket(socket.AF_UNIX)).bind(_CLAIM)
                    self._open(socket.NETLINK_ROUTE, ROUTE_GROUPS, opened)
                    for protocol, (groups, _) in _FILTERS.items():
                        self._open(protocol, groups, opened)
                self.netlink = self._sockets.pop(socket.NETLINK_ROUTE)
                self.links = Links(engine, self.netlink, name, store, for_transit, has_lo=vrf is None)
            except OSError as error:
                raise self._explain(error) from None
            self._opened = opened.pop_all()
        self.addresses = Addresses(self.netlink, self.links)
        self.routes = routes.Routes(self.netlink, self.links, self.addresses)
        self._store, self._table_key = store, f"routes/{name or ''}"
        self.inherited_table: Decoded | None = None  # the kernel's routes, as the last daemon saw them
        missing = store.read(f"missing-{self._table_key}") or b"[]"
        if (
            (frames := store.read(self._table_key))
            and store.is_trusted
            and not (table := decode(frames)).error
        ):
            self.inherited_table = table
            self.routes.presume(
                [*table_dump.routes(frames, routes.IGNORED_PROTOCOLS)],
                {(dev, ipaddress.ip_network(network)) for dev, network in json.loads(missing)},
            )

    def hand_over(self) -> None:
        """Reads the kernel's routes for the next daemon, which would drop transit while it did."""
        self._store.write(self._table_key, table_dump.frames(self.name))
        missing = json.dumps([*self.routes.missing], default=str)
        self._store.write(f"missing-{self._table_key}", missing.encode())

    def _open(self, protocol: int, groups: Iterable[int], opened: contextlib.ExitStack) -> None:
        try:
            netlink = self._sockets[protocol] = opened.enter_context(contextlib.closing(Netlink(protocol)))
        except OSError as error:
            if error.errno == errno.EPROTONOSUPPORT:  # so this kernel has no such filters
                return
            raise
        self.notices.append(opened.enter_context(contextlib.closing(Notices(protocol, groups, netlink.port))))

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

    def device(self, ifindex: int) -> Device | None:
        """Any but a twin is asked for afresh, since FRR may have heard of it before we have."""
        if name := self.links.name_of(ifindex):
            return Device("interface", name)
        with _netns.entered(self.name):
            return ask_for_device(ifindex, self.links.for_transit)

    def changed(self) -> tuple[set[str], set[str]]:
        """What the kernel has changed since the last call: kinds in general, and twins in particular."""
        kinds, twins = set(), set()
        for notices in self.notices:
            for kind, raw in notices.read():
                if kind in ("addresses", "neighbours", "routes", "rules") and deletes_an_export(raw):
                    _log.warning(
                        "one of the router's %s was deleted in the kernel, and is put back; "
                        "delete it with the routelet command",
                        kind,
                    )
                index = device_of_notice(kind, raw) or 0
                if index != LOOPBACK and (
                    twin := self.links.names.get(index) or self.links.deleted.get(index)
                ):
                    twins.add(twin)
                    continue
                kinds.add("routes" if kind == "nexthops" else kind)
                if kind == "routes":
                    self.routes.notice(raw)
                elif kind == "nexthops":
                    self.routes.distrust()
                elif kind == "overrun":
                    self.routes.forget()
        self.links.deleted.clear()
        return kinds, twins

    def notable(self) -> set[str]:
        """The twins that every pass must look at, since what was found there would otherwise lapse."""
        return self.links.notable | self.addresses.notable | self._unusual

    def scope(self, findings: Findings) -> Findings:
        """The same findings, for what is found here."""
        interfaces = (*self.links.interfaces.values(), *self.twinless)
        ports = tuple(each.port.partition(":")[2] for each in interfaces if each.port)
        vrf, twins = self.vrf.name if self.vrf else None, tuple(self.links.twins())
        return replace(findings, vrf=vrf, twins=twins, ports=ports, sources=self.sources)

    def find_filters(self, findings: Findings) -> None:
        findings = self.scope(findings)
        tc.find(self.netlink, self.links.names, findings)
        for protocol, netlink in self._sockets.items():
            _FILTERS[protocol][1](netlink, findings)

    def find_settings(self, findings: Findings, only: Set[str] | None) -> dict[str, TwinSettings]:
        """Reads what changes without notice."""
        findings = self.scope(findings)
        neighbours.find_proxies(self.netlink, self.links, findings)
        interfaces = self.links.interfaces
        names = interfaces.keys() if only is None else sorted(only & interfaces.keys())
        twins = [interfaces[name] for name in names if interfaces[name]._type.carries_packets]
        self._unusual = set()
        slow = self.routes.tunnelled | self._engine.slow_path.versions({*findings.twins, *self.homes()})
        place = f"in namespace {self.name}, " if self.name else ""
        with _netns.entered(self.name):
            iptables.find(findings)
            settings = sysctls.read(twins, interfaces, findings, self._unusual)
            addresses = (each for twin in interfaces.values() for each in twin.addresses) if slow else ()
            routed = {each.version for each in addresses if not each.is_link_local}
            warnings = sysctls.forwarding_warnings(routed & slow, self.routes.management())
            findings.warnings += (place + warning for warning in warnings)
        findings.warnings += (
            f"{place}the kernel prefers a route to {route.dst} by management, so the slow path drops what "
            "the router's would carry; give the router's a lower metric, below 20, or set kernel.netns"
            for route in self.routes.outranked
            if route.dst.version in slow
        )
        return {
            name: each._replace(skips_dad=name in self.addresses.without_dad)
            for name, each in settings.items()
        }

    def reconcile_neighbours(self, model: Iterable[Neighbour], findings: Findings) -> list[Neighbour]:
        return neighbours.reconcile(self.netlink, self.links, model, findings.warnings)

    def reconcile_rules(
        self, model: Collection[Rule], tables: dict[str, int], findings: Findings
    ) -> tuple[list[Rule], bool]:
        """With whether the kernel lacks any of `model`."""
        if self.vrf is None:
            return rules.reconcile(self.netlink, self.links, model, tables, self.scope(findings))
        rules.inspect(self.netlink, self.links, self.scope(findings))
        return [], False

    def homes(self) -> set[str | None]:
        """The VRFs whose routes belong here. None stands for all other tables."""
        return {self.vrf.name} if self.vrf else {None, *self.links.vrfs}

    def reconcile_routes(
        self, model: Iterable[Route], tables: dict[str, int], findings: Findings
    ) -> list[Route]:
        """A VRF's namespace has the VRF's table as its main and local ones."""
        homes = self.homes()
        here = (route for route in model if route.vrf in homes)
        if self.vrf is None:
            placed = ((_names.number_of(route.table or "main", tables), route) for route in here)
        else:
            placed = ((_names.TABLE_MAIN, route) for route in here)
        found = self.routes.reconcile(placed, self.scope(findings))
        self.outranked = self._in_router(route for route in self.routes.outranked if not route.owner)
        return self._in_router(found)

    def _in_router(self, routes: Iterable[Route]) -> list[Route]:
        if self.vrf is None:
            return [*routes]
        return [evolve(route, table=self.vrf.table) for route in routes if route.table in ("main", "local")]

    def close(self) -> None:
        """Takes back all that was exported."""
        with self._opened:
            self.changed()
            self.links.close_twins()
            self.routes.distrust()
            self.links.changes(None)
            self.links.prune((), ())
            self.links.provide((), (), Findings())
            self.reconcile_rules((), {}, Findings())
            self.reconcile_routes((), {}, Findings())
            self.reconcile_neighbours((), Findings())
            self.addresses.reconcile((), [])
