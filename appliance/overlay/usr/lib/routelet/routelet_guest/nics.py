"""Finds the NICs, chooses one for management, and decides how the router drives each of the others."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from routelet_guest.system import read

PCI = "sys/bus/pci/devices"
VFIO, UIO = "vfio-pci", "uio_pci_generic"
_ETHERNET_CLASS, _BRIDGE_CLASS = "0x0200", "0x0604"
_SHARED = "mlx5_core"  # DPDK works through this kernel driver, and not in its place


class Nic(NamedTuple):
    address: str | None = None  # on PCI
    device: str | None = None  # the kernel's name for it, if the kernel has a driver
    mac: str | None = None
    modules: Sequence[str] = ()  # through which DPDK could drive it
    group: Sequence[str] | None = None  # the devices that the IOMMU cannot tell from it, itself included
    node: int = 0

    @property
    def identity(self) -> str:
        return str(self.address or self.mac)

    @property
    def kernel_name(self) -> str:
        """What it is renamed to if it stays with the kernel, whose own names follow the order of probing."""
        return f"enx{str(self.mac).replace(':', '')}"


class Port(NamedTuple):
    nic: Nic
    port: str  # as routelet.toml has it
    module: str | None = None  # to bind it to


def survey(root: Path, dpdk: Mapping[str, Sequence[str]]) -> list[Nic]:
    """In PCI order, and then those on other buses. `dpdk` has the modules for each `vendor:device`."""
    nics: list[Nic] = []
    for card in sorted((root / PCI).glob("*")):
        if read(card / "class").startswith(_ETHERNET_CLASS):
            nics += _on_card(card, dpdk)
    known = {nic.device for nic in nics}
    for link in sorted(root.glob("sys/class/net/*")):
        is_wired = read(link / "type") == "1\n" and not (link / "wireless").exists()
        if link.name not in known and is_wired and (link / "device").exists() and not _is_enslaved(link):
            nics.append(Nic(device=link.name, mac=_mac(link)))
    return nics


def _mac(link: Path) -> str:
    return read(link / "address").strip()


def _is_enslaved(link: Path) -> bool:
    """As Hyper-V's virtual functions are, each to the synthetic NIC that stands for it."""
    return (link / "master").exists()


def _on_card(card: Path, dpdk: Mapping[str, Sequence[str]]) -> Iterator[Nic]:
    links = sorted([*card.glob("net/*"), *card.glob("virtio*/net/*")])
    model = ":".join(read(card / part).strip().removeprefix("0x") for part in ("vendor", "device"))
    members = sorted(card.glob("iommu_group/devices/*"))
    group = [each.name for each in members if not read(each / "class").startswith(_BRIDGE_CLASS)]
    nic = Nic(card.name, None, None, dpdk.get(model, ()), group or None)
    nic = nic._replace(node=max(0, int(read(card / "numa_node") or 0)))
    if len(links) > 1:  # the address does not name one port
        yield from (Nic(device=link.name, mac=_mac(link), node=nic.node) for link in links)
    elif not links:
        yield nic
    elif not _is_enslaved(links[0]):
        yield nic._replace(device=links[0].name, mac=_mac(links[0]))


def named(nics: Sequence[Nic], name: str) -> Nic | None:
    """The NIC with this PCI or MAC address, if the kernel can drive it."""
    spellings = {name.lower(), f"0000:{name.lower()}"}
    return next((nic for nic in nics if nic.device and spellings & {nic.address, nic.mac}), None)


def is_used(nic: Nic, ports: Collection[str]) -> bool:
    return f"pci:{nic.address}" in ports or _is_kernel_port(nic, ports)


def _is_kernel_port(nic: Nic, ports: Collection[str]) -> bool:
    return any(f"{kind}:{nic.kernel_name}" in ports for kind in ("af_packet", "af_xdp"))


def first_spare(nics: Sequence[Nic], ports: Collection[str]) -> Nic | None:
    """Never one of the router's `ports`, which may face anybody."""
    return next((nic for nic in nics if nic.device and not is_used(nic, ports)), None)


def plan(nics: Sequence[Nic], ports: Collection[str]) -> list[Port]:
    """Leaves out a NIC that nothing can drive. One that `ports` reaches through the kernel stays there."""
    for_dpdk = {nic.address for nic in nics if VFIO in nic.modules and not _is_kernel_port(nic, ports)}
    planned = []
    for nic in nics:
        pci = f"pci:{nic.address}"
        if nic.address in for_dpdk and nic.group and for_dpdk.issuperset(nic.group):
            planned.append(Port(nic, pci, VFIO))
        elif nic.address in for_dpdk and UIO in nic.modules:
            planned.append(Port(nic, pci, UIO))
        elif nic.device:
            shared = _SHARED in nic.modules and not _is_kernel_port(nic, ports)
            planned.append(Port(nic, pci if shared else f"af_packet:{nic.kernel_name}"))
    return planned
