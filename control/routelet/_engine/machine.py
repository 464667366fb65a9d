"""Checks of the machine, made before DPDK is asked, since its own errors do not say what to do."""

import os
import re
import socket
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from routelet.model import InvalidError, MachineError

_ROOT = Path("/")
PCI = "sys/bus/pci/devices"
HUGEPAGES = "sys/kernel/mm/hugepages"
LEAST_HUGE_MIB = 128
_CPUS = "sys/devices/system/cpu"
_NET = "sys/class/net"
_PCI_ADDRESS = r"([0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"
_DPDK_DRIVERS = ("vfio-pci", "uio_pci_generic", "igb_uio", "mlx4_core", "mlx5_core")
_ON_KERNEL_INTERFACES = ("af_packet", "af_xdp")
NETWORK_CLASS = "0x02"
_INTEL, _AMAZON = 0x8086, 0x1D0F
# The 700 series, and the virtual functions of the 82599, X540, X550 and later, as a guest sees them.
_INTEL_WITHOUT_INTX = {
    *range(0x1572, 0x158C),
    0x15FF,
    *range(0x37CD, 0x37D4),
    0x10ED,
    0x1515,
    0x154C,
    0x1565,
    0x1889,
}


def has_cpu(cpu: int) -> bool:
    """Whether a thread can be pinned there. An isolated CPU is usable, though no process starts with it."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(os.sched_setaffinity, 0, {cpu}).exception() is None


def huge_mebibytes(directory: Path, which: str) -> int:
    """`which` is "free", or "nr" for all that are reserved."""
    return sum(
        int((size / f"{which}_hugepages").read_text()) * int(re.sub(r"\D", "", size.name)) >> 10
        for size in directory.glob("hugepages-*kB")
    )


def check_hugepages(root: Path = _ROOT) -> None:
    if (free := huge_mebibytes(root / HUGEPAGES, "free")) < LEAST_HUGE_MIB:
        raise MachineError(
            f"a PCI port or dataplane.hugepages needs huge pages, and {free} MiB are free; "
            "reserve some with `sysctl vm.nr_hugepages=512`"
        )


def pci_address(device: str) -> str:
    """The whole address of `pci:03:00.0` or `pci:0000:03:00.0,option=1`."""
    address = device.partition(",")[0].lower()
    if not re.fullmatch(_PCI_ADDRESS, address):
        raise InvalidError(f"{address!r} is not a PCI address such as 0000:03:00.0", "port")
    return address if address.count(":") == 2 else f"0000:{address}"


def kernel_index(port: str) -> int | None:
    """Of the kernel interface that the port names, if it names one and that exists."""
    kind, _, device = port.partition(":")
    indexes = {name: index for index, name in socket.if_nameindex()} if kind in _ON_KERNEL_INTERFACES else {}
    return indexes.get(device)


def has_device(port: str, root: Path = _ROOT) -> bool:
    """Whether a failed port's device is there to be opened again. A TAP that was deleted is not."""
    try:
        check_port_exists(port, root)
    except MachineError:
        return False
    return not port.startswith("tap:")


def needs_physical_addresses(root: Path = _ROOT) -> bool:
    """Whether some NIC has no IOMMU behind its driver.

    DPDK would see that from its devices, but ours come after it has started. With none it chooses virtual
    addresses wherever there is an IOMMU group, which VFIO makes even without an IOMMU.
    """
    bare = ("sys/bus/pci/drivers/*uio*/*:*", "dev/vfio/noiommu-*")
    return os.geteuid() == 0 and any(any(root.glob(pattern)) for pattern in bare)


def numa_warning(port: str, cpus: Iterable[int], root: Path = _ROOT) -> str | None:
    """If the port is a NIC, and some of these workers' CPUs are on another NUMA node."""
    kind, _, device = port.partition(":")
    if kind != "pci" or not (file := root / PCI / pci_address(device) / "numa_node").exists():
        return None
    node = int(file.read_text())
    far = [str(cpu) for cpu in cpus if node >= 0 and not (root / _CPUS / f"cpu{cpu}/node{node}").exists()]
    if not far:
        return None
    return (
        f"{port} is on NUMA node {node}, but dataplane.cpus has {', '.join(far)} from another, "
        "which is slower; `lscpu` lists each node's CPUs"
    )


def check_port_exists(port: str, root: Path = _ROOT) -> None:
    kind, _, device = port.partition(":")
    if kind == "pci" and not (root / PCI / pci_address(device)).exists():
        raise MachineError(f"there is no PCI device {pci_address(device)}; `lspci -D` lists them", "port")
    if kind in _ON_KERNEL_INTERFACES and kernel_index(port) is None:
        raise MachineError(f"there is no interface {device}; `ip link` lists them", "port")


def check_not_management(port: str, root: Path = _ROOT) -> None:
    """Drivers have many keys for a device, and some nest others' arguments, so every word is suspect."""
    kind, _, device = port.partition(":")
    if not (management := os.environ.get("ROUTELET_MANAGEMENT")) or kind in ("memif", "ring"):
        return
    names = {*_names_of(root / _NET / _usual_name(management))}
    if device.startswith(("net_pcap", "eth_pcap")):
        names.add("any")  # libpcap's name for all interfaces at once
    for word in re.split(r"[,;=()\[\]]", device) if kind in ("pci", "vdev") else [device]:
        if _usual_name(word.strip()) in names:
            raise InvalidError(f"{management} is for management, so {word} cannot be in a port", "port")


def _usual_name(word: str) -> str:
    """One spelling for a PCI address, a MAC address, or any of an interface's names."""
    if found := re.fullmatch(r"(?:(\w+):)?(\w+):(\w+)\.(\w+)", word):
        with suppress(ValueError):
            return "{:04x}:{:02x}:{:02x}.{:x}".format(*(int(part or "0", 16) for part in found.groups()))
    with suppress(OSError):
        return socket.if_indextoname(socket.if_nametoindex(word))
    return word.lower() if ":" in word else word


def _names_of(interface: Path) -> Iterator[str]:
    """Its name, MAC address and PCI address, and those of the devices under a VLAN, bond or bridge."""
    place = interface.resolve()
    yield place.name
    with suppress(OSError):
        yield (place / "address").read_text().strip()
    yield from [part for part in place.parts if re.fullmatch(_PCI_ADDRESS, part)][-1:]
    for lower in place.glob("lower_*"):
        yield from _names_of(lower)


def pci_driver(device: Path) -> str | None:
    return (device / "driver").resolve().name if (device / "driver").exists() else None


def check_pci_ready(address: str, root: Path = _ROOT) -> None:
    device = root / PCI / address
    if not (device / "class").read_text().startswith(NETWORK_CLASS):
        raise MachineError(f"the PCI device {address} is not a NIC", "port")
    # On Hyper-V, broadcasts and each flow's first packets come by the synthetic device above the VF.
    for master in device.glob("net/*/master"):
        if pci_driver(master / "device") == "hv_netvsc":
            name = master.resolve().name
            raise MachineError(f"{address} belongs to the netvsc device {name}; use af_packet:{name}", "port")
    driver = pci_driver(device)
    if driver == "uio_pci_generic" and lacks_intx(device):
        raise MachineError(f"{address} does not work under {driver}; {bind_advice(device)}", "port")
    if driver not in _DPDK_DRIVERS:
        raise MachineError(f"{address} is bound to {driver or 'no driver'}; {bind_advice(device)}", "port")


def lacks_intx(device: Path) -> bool:
    """Whether it is without the legacy interrupt that uio_pci_generic needs."""
    vendor, model = (
        int(path.read_text(), 16) if path.exists() else 0 for path in (device / "vendor", device / "device")
    )
    return (
        (device / "physfn").exists()
        or vendor == _AMAZON
        or (vendor == _INTEL and model in _INTEL_WITHOUT_INTX)
    )


def bind_advice(device: Path) -> str:
    if (device / "iommu_group").exists():
        driver, more = "vfio-pci", ""
    elif lacks_intx(device):  # and Debian's kernels have no mode in which VFIO does without an IOMMU
        driver, more = "igb_uio", ", from Debian's dpdk-kmods-dkms, or turn on the IOMMU and use vfio-pci"
    else:
        driver, more = "uio_pci_generic", ""
    return f"give it to DPDK with `modprobe {driver}; dpdk-devbind.py -b {driver} {device.name}`{more}"
