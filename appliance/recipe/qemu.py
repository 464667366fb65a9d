"""QEMU's command line for the appliance, and the NoCloud volume that provisions it."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from recipe.tools import BuildError, run

FIRMWARES = {
    "bios": [],
    "uefi": [
        *("-drive", "if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.fd"),
        *("-drive", "if=pflash,format=raw,snapshot=on,file=/usr/share/OVMF/OVMF_VARS_4M.fd"),
    ],
}
BUSES = {"virtio": "virtio-blk-pci", "ide": "ide-hd", "sata": "ide-hd", "nvme": "nvme,serial=routelet"}
NIC_MODELS = {"virtio": "virtio-net-pci", "e1000": "e1000", "e1000e": "e1000e", "vmxnet3": "vmxnet3"}
KVM = ("-accel", "kvm", "-cpu", "host")
EMULATOR = ("-accel", "tcg", "-cpu", "max,la57=off")  # a fifth level of page tables would only slow it


def tap(name: str) -> str:
    return f"tap,ifname={name},script=no,downscript=no"


def cable(near: Path, far: Path) -> str:
    return f"dgram,local.type=unix,local.path={escaped(near)},remote.type=unix,remote.path={escaped(far)}"


def escaped(path: Path) -> str:
    return str(path).replace(",", ",,")


def make_overlay(disk: Path, image: Path, *size: str) -> None:
    """A disk that starts as `image`, and leaves it unchanged."""
    run("qemu-img", "create", "-f", "qcow2", "-F", "qcow2", "-b", image.absolute(), disk, *size)


def make_seed(seed: Path, files: Mapping[str, str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        run("xorriso", "-as", "mkisofs", "-volid", "cidata", "-joliet", "-rock", "-output", seed, folder)


def command(
    disk: str,
    nics: Sequence[tuple[str, str]],
    *,
    seed: Path | None = None,
    firmware: str = "bios",
    bus: str = "virtio",
    cpus: int = 2,
    iommu: bool = False,
    number: int = 0,
) -> list[str]:
    """`disk` is the options of a -drive. Each NIC is a model and those of a -netdev, in PCI order.

    The machine's `number`, of 16 bits, goes into its MAC addresses.
    """
    if bus == "ide" and iommu:
        raise BuildError("QEMU has no machine with both IDE and an IOMMU")
    # The chipset decides whether an ide-hd is on IDE or on SATA.
    words = ["qemu-system-x86_64", "-nodefaults", "-machine", "pc" if bus == "ide" else "q35"]
    words += ["-smp", str(cpus), "-m", "2G", "-vga", "std", "-display", "none"]
    words += FIRMWARES[firmware]
    if iommu:
        words += ["-machine", "kernel-irqchip=split", "-device", "intel-iommu,intremap=on,caching-mode=on"]
    words += ["-drive", f"if=none,id=disk,format=qcow2,{disk}"]
    words += ["-device", f"{BUSES[bus]},drive=disk,bootindex=0"]
    if seed:
        words += ["-drive", f"if=ide,index=2,media=cdrom,format=raw,file={escaped(seed)}"]
    for nic, (model, backend) in enumerate(nics):
        mac = bytes([0x52, 0x54, 0, *number.to_bytes(2), nic]).hex(":")
        device = f"{NIC_MODELS[model]},id=nic{nic},netdev=net{nic},addr={0x10 + nic:x},mac={mac},romfile="
        if iommu and model == "virtio":
            device += ",disable-legacy=on,iommu_platform=on"
        words += ["-netdev", f"{backend},id=net{nic}", "-device", device]
    return words
