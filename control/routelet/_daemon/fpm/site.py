"""The network namespace that a zebra runs in, which gives its interface and table numbers their meaning."""

import socket
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from routelet._daemon.kernel import Kernel
from routelet._daemon.kernel.devices import Device
from routelet._engine.engine import Engine
from routelet._engine.state import Diversion
from routelet.model import Interface, Route, Vrf
from routelet.model._names import TABLE_LOCAL, TABLE_MAIN

if TYPE_CHECKING:
    from routelet._daemon.kernel.namespace import Namespace


class Site:
    """The daemon's own namespace, without twins. A kernel device stands for the interface of its name."""

    vrf: Vrf | None = None
    netns: str | None = None
    has_slow_path = False

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def device(self, ifindex: int) -> Device | None:
        try:
            name = socket.if_indextoname(ifindex)
        except (OSError, OverflowError):
            return None
        if any(each.name == name for each in cast(Iterable[Vrf], self._engine.select("vrfs", {}))):
            return Device("vrf", name)
        interfaces = cast(Iterable[Interface], self._engine.select("interfaces", {}))
        if any(each.name == name for each in interfaces):
            return Device("interface", name)
        from routelet._daemon.kernel.links import ask_for_device  # which brings in pyroute2

        return ask_for_device(ifindex, ())

    def table(self, number: int) -> int | None:
        """The router's table for zebra's, or None if this zebra may not write to it."""
        return None if number in (0, TABLE_LOCAL) else number

    def recoverable(self, tables: set[int]) -> set[int]:
        """Those of the router's `tables` whose contents are learned afresh when zebra connects."""
        vrfs = cast(Iterable[Vrf], self._engine.select("vrfs", {}))
        return tables & {TABLE_MAIN, *(vrf.table for vrf in vrfs)}

    def unreplayed_routes(self) -> tuple[list[Route], list[tuple[int, Diversion]]]:
        """FRR's routes in the tables that zebra leaves out of a replay."""
        return [], []


class TwinSite(Site):
    """A namespace that holds twins: the default VRF's, or one VRF's own."""

    has_slow_path = True

    def __init__(self, engine: Engine, kernel: Kernel, namespace: "Namespace") -> None:
        super().__init__(engine)
        self.vrf, self.netns = namespace.vrf, namespace.name
        self._kernel = kernel
        self._namespace = namespace

    def device(self, ifindex: int) -> Device | None:
        return self._namespace.device(ifindex)

    def table(self, number: int) -> int | None:
        if self.vrf:
            return self.vrf.table if number == TABLE_MAIN else None
        if any(other.vrf and other.vrf.table == number for other in self._kernel.namespaces()):
            return None
        return super().table(number)

    def recoverable(self, tables: set[int]) -> set[int]:
        return tables

    def unreplayed_routes(self) -> tuple[list[Route], list[tuple[int, Diversion]]]:
        return self._namespace.frr_routes()
