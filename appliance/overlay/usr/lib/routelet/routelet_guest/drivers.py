"""Which PCI devices the image's DPDK can drive, and through which kernel modules."""

import json
import re
from pathlib import Path

_INFO = re.compile(rb"PMD_INFO_STRING= *(\{[^\0]*)")


def devices(drivers: list[Path]) -> dict[str, list[str]]:
    """By `vendor:device`. Each driver describes itself in a string, as dpdk-pmdinfo(1) documents."""
    found: dict[str, list[str]] = {}
    for driver in drivers:
        for info in map(json.loads, _INFO.findall(driver.read_bytes())):
            modules = re.findall(r"\w[\w-]*", info.get("kmod", "vfio-pci"))
            found |= {f"{vendor:04x}:{device:04x}": modules for vendor, device, *_ in info.get("pci_ids", ())}
    return found


def list_devices() -> None:
    """For the image's build, which keeps the answer."""
    print(json.dumps(devices([*Path("/usr/lib").glob("*/dpdk/pmds-*/librte_net_*.so.*")]), sort_keys=True))
