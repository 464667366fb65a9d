"""Checks of the machine, made before DPDK is asked, since its own errors do not say what to do."""

import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from routelet.model import InvalidError, MachineError

_PCI = Path("/sys/bus/pci/devices")
_HUGEPAGES = Path("/sys/kernel/mm/hugepages")
_LEAST_HUGE_MIB = 128
_DPDK_DRIVERS = ("vfio-pci", "uio_pci_generic", "igb_uio", "mlx4_core", "mlx5_core")
_ON_KERNEL_INTERFACES = ("af_packet", "af_xdp")
_NETWORK_CLASS = "0x02"


def has_cpu(cpu: int) -> bool:
    """Whether a thread can be pinned there. An isolated CPU is usable, though no process starts with it."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(os.sched_setaffinity, 0, {cpu}).exception() is None


def check_hugepages() -> None:
    free = sum(
        int((size / "free_hugepages").read_text()) * int(re.sub(r"\D", "", size.name)) >> 10
        for size in _HUGEPAGES.glob("hugepages-*kB")
    )
    if free < _LEAST_HUGE_MIB:
        raise MachineError(
            f"a PCI port or dataplane.hugepages needs huge pages, and {free} MiB are free; "
            "reserve some with `sysctl vm.nr_hugepages=512`"
        )


def pci_address(device: str) -> str:
    """The whole address of `pci:03:00.0` or `pci:0000:03:00.0,option=1`."""
    address = device.partition(",")[0].lower()
    if not re.fullmatch(r"([0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]", address):
        raise InvalidError(f"{address!r} is not a PCI address such as 0000:03:00.0", "port")
    return address if address.count(":") == 2 else f"0000:{address}"


def kernel_index(port: str) -> int | None:
    """Of the kernel interface that the port names, if it names one and that exists."""
    kind, _, device = port.partition(":")
    indexes = {name: index for index, name in socket.if_nameindex()} if kind in _ON_KERNEL_INTERFACES else {}
    return indexes.get(device)


def check_port_exists(port: str) -> None:
    kind, _, device = port.partition(":")
    if kind == "pci" and not (_PCI / pci_address(device)).exists():
        raise MachineError(f"there is no PCI device {pci_address(device)}; `lspci -D` lists them", "port")
    if kind in _ON_KERNEL_INTERFACES and kernel_index(port) is None:
        raise MachineError(f"there is no interface {device}; `ip link` lists them", "port")


def check_pci_ready(address: str) -> None:
    device = _PCI / address
    if not (device / "class").read_text().startswith(_NETWORK_CLASS):
        raise MachineError(f"the PCI device {address} is not a NIC", "port")
    driver = (device / "driver").resolve().name if (device / "driver").exists() else "no driver"
    if driver not in _DPDK_DRIVERS:
        raise MachineError(
            f"{address} is bound to {driver}; give it to DPDK with `dpdk-devbind.py -b vfio-pci {address}`",
            "port",
        )
