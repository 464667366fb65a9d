"""The open ports of one router, by the text that names them."""

import itertools
import re
from collections.abc import Iterator, Mapping, Set
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from routelet._engine import _native, identity, machine
from routelet._engine.dataplane import native_errors
from routelet._engine.opener import Opener
from routelet._engine.state import Link, State, TwinSettings
from routelet.model import DeviceStats, InvalidError, LimitError, MachineError, RouterError, _fit
from routelet.model._convert import mac_bytes
from routelet.model._link import FEC_MODES

_LOCALLY_ADMINISTERED = 0x02
_SINCE = ", and now "  # between why a device failed and why it does not open again

_memif_numbers = itertools.count()


class _Settings(NamedTuple):
    """An MTU, and struct rl_link_settings."""

    mtu: int
    down: bool = False
    speed: int = 0
    fixed: bool = False
    fec: int = 0


@dataclass
class OpenPort:
    number: int
    mac: str | None
    default_mtu: int
    settings: _Settings | None  # None if a change of them failed part of the way
    failure: str | None = None  # why a new device could not take the place of one that failed
    refused: str | None = None  # what its receive filter lacks


def create_port(port: str, workers: int) -> _native.Port:
    kind, _, device = port.partition(":")
    _fit.check_port(port)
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
            logical = _native.Port.logical() if port.startswith("logical:") else None
            opened = logical or self.plugged.pop(port, None) or self.opener.open(port)
            opened.set_mtu(opened.mtu)
        mac = _own_mac(port, opened) or (None if self.in_lab else identity.lasting_mac(port))
        self._open[port] = OpenPort(number, mac, opened.mtu, _Settings(opened.mtu))
        self._router.add_port(number, opened)

    def replace(self, port: str, new: _native.Port) -> None:
        """Puts another device under the port's interface, if it can carry that interface's MTU."""
        opened = self._open[port]
        mtu = opened.settings.mtu if opened.settings else opened.default_mtu
        with native_errors():
            new.set_mtu(mtu)
        opened.mac, opened.failure, opened.settings = _own_mac(port, new) or opened.mac, None, _Settings(mtu)
        self._router.replace_port(opened.number, new)

    def failure(self, port: str) -> str | None:
        """Why it carries no frames, and will not until it is opened again."""
        opened = self._open[port]
        return opened.failure or self._router.port_failure(opened.number)

    def vacate(self, port: str) -> bool:
        """If its device has failed and one of that name is there, closes it, and returns True."""
        opened = self._open[port]
        if not (failure := self.failure(port)) or not machine.has_device(port):
            return False
        opened.failure = failure
        self._router.replace_port(opened.number, _native.Wire().open(False))
        return True

    def revive(self, port: str) -> bool:
        """Opens the device of a port that has been vacated. Returns whether it could."""
        if not (opened := self._open.get(port)) or not (failure := opened.failure):
            return False
        try:
            with native_errors(), closing(self.opener.open(port)) as new:
                self.replace(port, new)
        except RouterError as error:
            opened.failure = f"{failure.partition(_SINCE)[0]}{_SINCE}{error.message}"
        return not opened.failure

    def configure(self, port: str, link: Link) -> None:
        opened, value = self._open[port], link.value
        fec = 1 + FEC_MODES.index(value.fec) if value.fec else 0
        old = opened.settings
        new = _Settings(link.mtu, value._is_device and not link.up, value.speed or 0, not value.autoneg, fec)
        if new != old:
            opened.settings = None
            changed = (key for key in ("mtu", "fec") if old and getattr(old, key) != getattr(new, key))
            with native_errors(next(changed, "speed")):
                self._router.configure_port(opened.number, *new)
            opened.settings = new

    def keep_only(self, links: Mapping[str, Link]) -> None:
        """Closes the other ports, and puts back any setting that a failed transaction changed."""
        for port in self._open.keys() - links.keys() - self.held:
            self._router.remove_port(self._open.pop(port).number)
        for port, link in links.items():
            self.configure(port, link)

    def set_filters(self, ports: Set[str | None], state: State) -> None:
        """Tells those of these that are not promiscuous what their interfaces, and masters, receive."""
        if not ports:
            return
        for port, opened in self._open.items():
            if not self._router.needs_filter(opened.number):
                continue
            links = [link for link in state.links.values() if link.port == port]
            masters = {state.links[link.value.master].port for link in links if link.value.master}
            if ports.isdisjoint({port, *masters}):
                continue
            links += [link for link in state.links.values() if link.port in masters]
            unicast = b"".join({mac_bytes(link.mac) for link in links})
            multicast = b"".join({group for link in links for group in _groups(state, link.value.name)})
            try:
                vlans = [tag.id for link in links for tag in state.tags(link.value.name)[:1]]
                self._router.set_filter(opened.number, unicast, multicast, vlans)
                opened.refused = None
            except OSError as error:
                opened.refused = error.strerror

    def report(self, port: str) -> DeviceStats | None:
        if not (found := self._router.report_port(self._open[port].number)):
            return None
        speed, full, rx_errors, tx_errors, extended = found
        duplex = ("full" if full else "half") if speed else None
        return DeviceStats(
            speed=speed or None, duplex=duplex, rx_errors=rx_errors, tx_errors=tx_errors, extended=extended
        )


def _groups(state: State, name: str) -> Iterator[bytes]:
    """The multicast MAC addresses that ND needs (RFC 2464 section 7), and those of the twin's programs."""
    if state.links[name].value.master:
        yield b"\x01\x80\xc2\0\0\x02"  # the slow protocols, of which LACP is one
    yield from (b"\x33\x33\0\0\0\x01", b"\x33\x33\0\0\0\x02")  # all nodes, and all routers
    for each in state.addresses_of(name):
        if each.address.version == 6:
            yield b"\x33\x33\xff" + each.address.packed[-3:]
    yield from state.twins.get(name, TwinSettings()).multicast
