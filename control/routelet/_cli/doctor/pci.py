"""What a NIC under DPDK needs: huge pages, a driver, and an IOMMU that suits the driver."""

from collections.abc import Iterator

from routelet._cli.doctor import memory
from routelet._cli.doctor.facts import Finding, Level, Machine, nic_nodes, ports
from routelet._engine import machine as checks
from routelet.config import Config
from routelet.model import RouterError

_HARMLESS_IN_A_GROUP = (None, "vfio-pci", "pci-stub", "pcieport")
_ENABLE_IOMMU = "turn on VT-d or AMD-Vi in the firmware, and boot with `intel_iommu=on iommu=pt`"


def examine(machine: Machine, config: Config | None) -> Iterator[Finding]:
    nics = ports(config, "pci")
    if not config or (bool(nics) if config.dataplane.hugepages is None else config.dataplane.hugepages):
        yield from _hugepages(machine, config)
    elif nics:
        yield Finding(
            "error", "hugepages", "a PCI port needs huge pages", "remove dataplane.hugepages = false"
        )
    for interface, _, device in nics:
        try:
            checks.check_port_exists(f"pci:{device}", machine.root)
            yield from _nic(machine, checks.pci_address(device), f"{interface.name}: ", "error")
        except RouterError as error:
            yield _refusal("error", "drivers", error, f"{interface.name}: ")
    if not config:
        yield from _survey(machine)


def _refusal(level: Level, topic: str, error: RouterError, subject: str = "") -> Finding:
    """The daemon's own words, which give the cause and then the cure."""
    text, _, advice = error.message.partition("; ")
    return Finding(level, topic, subject + text, advice or "correct the interface's port")


def _hugepages(machine: Machine, config: Config | None) -> Iterator[Finding]:
    pages = machine.root / checks.HUGEPAGES
    reserved, free = checks.huge_mebibytes(pages, "nr"), checks.huge_mebibytes(pages, "free")
    if free < checks.LEAST_HUGE_MIB <= reserved:
        text = f"only {free} of {reserved} MiB are free"
        advice = "unless it is routelet that is using them, raise vm.nr_hugepages"
        yield Finding("warning" if config else "note", "hugepages", text, advice)
        return
    try:
        checks.check_hugepages(machine.root)
    except RouterError as error:
        yield _refusal("error" if config else "note", "hugepages", error)
        return
    needed = memory.mebibytes_needed(config, nic_nodes(machine, config)) if config else 0
    if free < needed:
        text = f"this configuration takes up to {needed} MiB, and {free} of {reserved} are free"
        advice = f"unless routelet is running, run `sysctl vm.nr_hugepages={(reserved - free + needed) // 2}`"
        yield Finding("warning", "hugepages", text, advice)
    else:
        need = f", and this configuration takes up to {needed}" * bool(needed)
        yield Finding("ok", "hugepages", f"{free} of {reserved} MiB are free{need}")
    for name, node in nic_nodes(machine, config).items():
        near = f"sys/devices/system/node/node{node}/hugepages"
        if machine.glob(near) and checks.huge_mebibytes(machine.root / near, "nr") < checks.LEAST_HUGE_MIB:
            advice = f"run `echo 512 > /{near}/hugepages-2048kB/nr_hugepages`"
            yield Finding("warning", "hugepages", f"{name} is on NUMA node {node}, which has too few", advice)


def _survey(machine: Machine) -> Iterator[Finding]:
    if machine.glob("sys/kernel/iommu_groups/*"):
        yield Finding("ok", "iommu", "there is one, so NICs can use vfio-pci")
    else:
        yield Finding("note", "iommu", "there is none, so NICs must use uio_pci_generic", _ENABLE_IOMMU)
    for device in machine.glob(f"{checks.PCI}/*"):
        if (machine.read(device / "class") or "").startswith(checks.NETWORK_CLASS):
            yield from _nic(machine, device.name, "", "note")


def _nic(machine: Machine, address: str, subject: str, level: Level) -> Iterator[Finding]:
    """`level` is that of whatever would keep the NIC from working."""
    device = machine.root / checks.PCI / address
    try:
        checks.check_pci_ready(address, machine.root)
    except RouterError as error:
        finding = _refusal(level, "drivers", error, subject)
        # sysfs lists only this namespace's interfaces, so a NIC that shows none may still be in use.
        names = [path.name for path in (*device.glob("net/*"), *device.glob("virtio*/net/*"))]
        if names or (checks.pci_driver(device) and "dpdk-devbind" in error.message):
            name = names[0] if names else "it in another namespace"
            finding = finding._replace(advice=f"{finding.advice}, unless the machine itself needs {name}")
        yield finding
        return
    driver = checks.pci_driver(device)
    yield Finding("ok", "drivers", f"{subject}{address} is bound to {driver}")

    group = device / "iommu_group"
    if driver == "vfio-pci" and not group.exists():
        advice = f"{_ENABLE_IOMMU}; or {checks.bind_advice(device)}"
        yield Finding(level, "iommu", f"{subject}vfio-pci needs an IOMMU, and {address} has none", advice)
    elif driver == "vfio-pci" and machine.read(group / "name") == "vfio-noiommu":
        text = f"{subject}with no IOMMU, nothing keeps {address} from writing anywhere in memory"
        yield Finding("note", "iommu", text, _ENABLE_IOMMU)
    elif driver == "vfio-pci":
        others = sorted(
            each.name
            for each in group.glob("devices/*")
            if checks.pci_driver(each) not in _HARMLESS_IN_A_GROUP
        )
        if others:
            text = (
                f"{subject}{address} shares its IOMMU group with {', '.join(others)}, which the kernel drives"
            )
            advice = f"move the card to another slot, or run `dpdk-devbind.py -b vfio-pci {' '.join(others)}`"
            yield Finding(level, "iommu", text, advice)
        else:
            yield Finding("ok", "iommu", f"{subject}{address} has its IOMMU group to itself")
    elif "uio" in str(driver) and (machine.read(group / "type") or "").startswith("DMA"):
        text = f"{subject}the IOMMU translates for {address}, which {driver} cannot work with"
        yield Finding(level, "iommu", text, f"run `dpdk-devbind.py -b vfio-pci {address}`")
    elif "uio" in str(driver):
        text = f"{subject}under {driver}, nothing keeps {address} from writing anywhere in memory"
        advice = f"run `dpdk-devbind.py -b vfio-pci {address}`"
        yield Finding("note", "iommu", text, advice if group.exists() else f"{_ENABLE_IOMMU}; then {advice}")
