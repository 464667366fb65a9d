"""The open ports of one router, by the text that names them."""

import itertools
import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass

from routelet._engine import _native, identity, machine
from routelet._engine.dataplane import native_errors
from routelet._engine.opener import Opener
from routelet.model import InvalidError, LimitError, MachineError, RouterError

_LOCALLY_ADMINISTERED = 0x02

_memif_numbers = itertools.count()


@dataclass
class OpenPort:
    number: int
    mac: str | None
    default_mtu: int
    mtu: int
    failure: str | None = None  # why a new device could not take the place of one that was deleted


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


def _own_mac(port: str, opened: _native.Port) -> str | None:
    """None if it has none, or one that a virtual device's driver has just invented."""
    is_virtual = port.startswith(("memif:", "vdev:")) and not re.search(r",(mac|iface)=", port)
    invented = is_virtual and opened.mac[0] & _LOCALLY_ADMINISTERED
    return opened.mac.hex(":") if any(opened.mac) and not invented else None


class Ports:
    def __init__(self, router: _native.Router, workers: int) -> None:
        self._router = router
        self.opener = Opener(lambda port: create_port(port, workers))
        self._open: dict[str, OpenPort] = {}
        self.in_lab = False  # whose seed then gives the MAC addresses that ports lack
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
            opened.set_mtu(opened.mtu)
        mac = _own_mac(port, opened) or (None if self.in_lab else identity.lasting_mac(port))
        self._open[port] = OpenPort(number, mac, opened.mtu, opened.mtu)
        self._router.add_port(number, opened)

    def replace(self, port: str, new: _native.Port) -> None:
        """Puts another device under the port's interface, if it can carry that interface's MTU."""
        opened = self._open[port]
        with native_errors():
            new.set_mtu(opened.mtu)
        opened.mac, opened.failure = _own_mac(port, new) or opened.mac, None
        self._router.replace_port(opened.number, new)

    def failure(self, port: str) -> str | None:
        """Why it carries no frames, and will not until it is opened again."""
        opened = self._open[port]
        return opened.failure or self._router.port_failure(opened.number)

    def revive(self, port: str) -> bool:
        """If its device was deleted and another now has the name, takes that one. Returns whether it did."""
        opened = self._open[port]
        if not (failure := self.failure(port)) or machine.kernel_index(port) is None:
            return False
        opened.failure = failure
        self._router.replace_port(opened.number, _native.Wire().open(False))  # which frees the device's name
        try:
            with native_errors(), closing(self.opener.open(port)) as new:
                self.replace(port, new)
        except RouterError as error:
            opened.failure = error.message
        return not opened.failure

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
