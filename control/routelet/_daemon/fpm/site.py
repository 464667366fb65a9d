"""The network namespace that a zebra runs in, which gives its interface and table numbers their meaning."""

import socket
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from routelet._daemon.kernel import Kernel, table_dump
from routelet._daemon.kernel.devices import Device
from routelet._engine.engine import Engine
from routelet._engine.fpm import Decoded
from routelet._engine.fpm_decoder import decode
from routelet.model import Interface, Vrf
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

    def replayed(self) -> set[int]:
        """zebra's tables that a replay has. It leaves out those that belong to no VRF."""
        vrfs = cast(Iterable[Vrf], self._engine.select("vrfs", {}))
        return {TABLE_MAIN, *(vrf.table for vrf in vrfs)}

    def kernel_table(self) -> Decoded:
        return decode(table_dump.frames(self.netns))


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

    def kernel_table(self) -> Decoded:
        inherited, self._namespace.inherited_table = self._namespace.inherited_table, None
        return inherited or super().kernel_table()
