"""The open ports of one router, by the text that names them."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass

from routelet._engine import _native, machine
from routelet._engine.dataplane import native_errors
from routelet._engine.opener import Opener
from routelet.model import InvalidError, LimitError, MachineError

_memif_numbers = itertools.count()


@dataclass
class OpenPort:
    number: int
    mac: str | None
    default_mtu: int
    mtu: int
    kernel_index: int | None


def create_port(port: str, workers: int) -> _native.Port:
    kind, _, device = port.partition(":")
    machine.check_not_management(port)
    machine.check_port_exists(port)
    match kind:
        case "af_packet":
            return _native.Port.packet(device, workers)
        case "af_xdp":
            return _native.Port.xdp(device)
        case "tap":
            if not re.fullmatch(r"[^\s/:%]{1,15}", device, re.ASCII) or not device.isascii():
                raise InvalidError(f"{device!r} cannot be the name of a TAP", "port")
            return _native.Port.tap(device, workers)
        case "ring":
            return _native.Wire().open(False)
        case "memif":
            arguments = f"net_memif{next(_memif_numbers)},socket-abstract=no,socket={device}"
            return _native.Port.device(arguments + ("" if "role=" in device else ",role=server"), workers)
        case "pci":
            address = machine.pci_address(device)
            if not _native.has_hugepages():
                raise MachineError("a NIC needs huge pages; set dataplane.hugepages and restart", "port")
            machine.check_pci_ready(address)
            return _native.Port.device(",".join([address, *device.split(",")[1:]]), workers)
    if not device.startswith(("net_", "eth_", "virtio_user")):
        raise InvalidError(f"{device!r} is not a virtual device such as net_null0", "port")
    return _native.Port.device(device, workers)


class Ports:
    def __init__(self, router: _native.Router, workers: int) -> None:
        self._router = router
        self.opener = Opener(lambda port: create_port(port, workers))
        self._open: dict[str, OpenPort] = {}
        self.held: set[str] = set()  # open though unused, for a revert
        self.plugged: dict[str, _native.Port] = {}  # wires' ends, for the next interface that names them

    def __getitem__(self, port: str) -> OpenPort:
        return self._open[port]

    def open(self, port: str) -> None:
        if port in self._open:
            return
        taken = {each.number for each in self._open.values()}
        number = next((number for number in range(_native.MAX_PORTS) if number not in taken), None)
        if number is None:
            raise LimitError(f"a router has at most {_native.MAX_PORTS} ports", "port")
        with native_errors("port"):
            opened = self.plugged.pop(port, None) or self.opener.open(port)
        mac = opened.mac.hex(":") if any(opened.mac) else None
        self._open[port] = OpenPort(number, mac, opened.mtu, opened.mtu, machine.kernel_index(port))
        self._router.add_port(number, opened)

    def has_lost_its_device(self, port: str) -> bool:
        return machine.kernel_index(port) != self._open[port].kernel_index

    def set_mtu(self, port: str, mtu: int) -> None:
        opened = self._open[port]
        if opened.mtu != mtu:
            with native_errors("mtu"):
                self._router.set_mtu(opened.number, mtu)
            opened.mtu = mtu

    def keep_only(self, mtus: Mapping[str, int]) -> None:
        """Closes the other ports, and puts back any MTU that a failed transaction changed."""
        for port in self._open.keys() - mtus.keys() - self.held:
            self._router.remove_port(self._open.pop(port).number)
        for port, mtu in mtus.items():
            self.set_mtu(port, mtu)
