"""What the doctor reads, and what it says."""

import ctypes
import fcntl
import socket
import struct
from pathlib import Path
from typing import Literal, NamedTuple

from routelet._engine.machine import pci_address
from routelet.config import Config
from routelet.model import Interface, InvalidError

Level = Literal["ok", "note", "warning", "error"]

_SIOCETHTOOL, _ETHTOOL_GFLAGS = 0x8946, 0x25
_OFFLOAD_FLAGS = {"rxvlan": 1 << 8, "lro": 1 << 15}


class Finding(NamedTuple):
    """With an `error` the router will not work. With a `warning` it may be slow, or lose packets."""

    level: Level
    topic: str
    text: str
    advice: str | None = None


class Machine:
    """Paths are relative to `root`."""

    def __init__(self, root: Path = Path("/")) -> None:
        self.root = root

    def read(self, path: str | Path) -> str | None:
        try:
            return (self.root / path).read_text("utf-8", "replace").strip()
        except OSError:
            return None

    def number(self, path: str | Path) -> int | None:
        text = self.read(path) or ""
        return int(text) if text.lstrip("-").isdecimal() else None

    def glob(self, pattern: str) -> list[Path]:
        return sorted(self.root.glob(pattern))

    def cpu_list(self, name: str) -> set[int]:
        """One of the kernel's, such as `0-3,8`."""
        ranges = (part.split("-") for part in (self.read(f"sys/devices/system/cpu/{name}") or "").split(","))
        return {
            cpu for ends in ranges if ends[0].isdecimal() for cpu in range(int(ends[0]), int(ends[-1]) + 1)
        }

    def node_of(self, address: str) -> int | None:
        """A PCI device's NUMA node, if the firmware tells."""
        node = self.number(f"sys/bus/pci/devices/{address}/numa_node")
        return None if node == -1 else node

    def offloads(self, device: str) -> set[str] | None:
        """Those of a kernel interface's that are on and concern us, by ethtool's names."""
        value = (ctypes.c_uint32 * 2)(_ETHTOOL_GFLAGS, 0)
        request = struct.pack("16sP16x", device.encode(), ctypes.addressof(value))
        try:
            with socket.socket(type=socket.SOCK_DGRAM) as handle:
                fcntl.ioctl(handle, _SIOCETHTOOL, request)
        except OSError:
            return None
        return {name for name, bit in _OFFLOAD_FLAGS.items() if value[1] & bit}


def ports(config: Config | None, *kinds: str) -> list[tuple[Interface, str, str]]:
    """Each interface that has a port of these kinds, with the kind and the device."""
    split = ((each, (each.port or "").partition(":")) for each in (config.interfaces if config else ()))
    return [(interface, kind, device) for interface, (kind, _, device) in split if kind in kinds]


def nic_nodes(machine: Machine, config: Config | None) -> dict[str, int]:
    """The NUMA node of each PCI port, by interface."""
    nodes = {}
    for interface, _, device in ports(config, "pci"):
        try:
            if (node := machine.node_of(pci_address(device))) is not None:
                nodes[interface.name] = node
        except InvalidError:  # which the check of its driver reports
            continue
    return nodes
