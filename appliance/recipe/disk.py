"""The disk: its partitions, GRUB for both kinds of firmware, and the first slot. It needs no loop device."""

import struct
from pathlib import Path
from typing import NamedTuple

from recipe.tools import APPLIANCE, MIB, run


class Partition(NamedTuple):
    """Sizes are in MiB."""

    name: str
    kind: str
    start: int
    size: int


# Upgrades cannot change these. boot/grub.cfg and boot/start know them by number.
BIOS = Partition("bios", "21686148-6449-6E6F-744E-656564454649", 1, 1)
ESP = Partition("esp", "uefi", 2, 62)
SLOT_A = Partition("a", "linux", 64, 1024)
SLOT_B = Partition("b", "linux", 1088, 1024)
DATA = Partition("data", "linux", 2112, 1471)
_PARTITIONS = (BIOS, ESP, SLOT_A, SLOT_B, DATA)
_DISK_SIZE = 3584  # which a "4 GB" stick holds

_SECTOR = 512
_MODULES = "boot echo fat linux loadenv normal configfile part_gpt probe regexp squash4 terminal test"


def make_disk(disk: Path, slot: Path, version: str, scratch: Path) -> None:
    with disk.open("wb") as file:
        file.truncate(_DISK_SIZE * MIB)
    table = (
        f"name=routelet-{p.name}, type={p.kind}, start={p.start}MiB, size={p.size}MiB" for p in _PARTITIONS
    )
    run("sfdisk", "--quiet", disk, stdin="\n".join(["label: gpt", *table, ""]))
    _install_bios_grub(disk, scratch)
    _fill(disk, ESP, _make_esp(version, scratch))
    _fill(disk, SLOT_A, slot)
    offset = f"offset={DATA.start * MIB},nodiscard"
    run("mkfs.ext4", "-qF", "-L", f"routelet-{DATA.name}", "-E", offset, disk, f"{DATA.size}M")


def _fill(disk: Path, partition: Partition, content: Path) -> None:
    run("dd", f"if={content}", f"of={disk}", "bs=1M", f"seek={partition.start}", "conv=notrunc,sparse")


def _grub(platform: str, output: Path, *modules: str) -> Path:
    run("grub-mkimage", "-O", platform, "--prefix=(,gpt2)/grub", "-o", output, *_MODULES.split(), *modules)
    return output


def _install_bios_grub(disk: Path, scratch: Path) -> None:
    """As grub-bios-setup would, if it took a file: each of the first two stages is told where the next is."""
    first = BIOS.start * MIB // _SECTOR
    boot = bytearray(Path("/usr/lib/grub/i386-pc/boot.img").read_bytes()[:440])
    core = bytearray(_grub("i386-pc", scratch / "core.img", "biosdisk", "serial").read_bytes())
    struct.pack_into("<Q", boot, 0x5C, first)
    struct.pack_into("<Q", core, _SECTOR - 12, first + 1)
    with disk.open("r+b") as file:
        file.write(boot)
        file.seek(first * _SECTOR)
        file.write(core)


def _make_esp(version: str, scratch: Path) -> Path:
    esp, environment = scratch / "esp.img", scratch / "grubenv"
    run("grub-editenv", environment, "set", "slot=a", f"version_a={version}")
    run("mkfs.vfat", "-C", "-n", "ROUTELET", esp, ESP.size * 1024)
    run("mmd", "-i", esp, "::EFI", "::EFI/BOOT", "::grub")
    run("mcopy", "-i", esp, _grub("x86_64-efi", scratch / "BOOTX64.EFI", "efi_gop"), "::EFI/BOOT")
    run("mcopy", "-i", esp, APPLIANCE / "boot/grub.cfg", environment, "::grub")
    return esp
