"""What GRUB and the running system tell each other: the kernel's command line, and the file grubenv."""

import contextlib
import fcntl
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from attrs import asdict, define, field, fields_dict

from routelet.model import RouterError

STATE = Path("/run/routelet-boot")  # made by the appliance's first program
_ESP = Path("/boot/efi")
_FILE = _ESP / "grub/grubenv"
_HEADER = "# GRUB Environment Block\n"
_SECTOR = 512


@define
class BootEnv:
    """Every release shares these with the GRUB that was first installed. Unset is empty."""

    slot: str = "a"  # boots, unless there is a trial
    version_a: str = ""  # set only while the slot holds a whole system that has been healthy
    version_b: str = ""
    trial: str = ""  # boots next, once: GRUB moves it to `tried`
    tried: str = ""
    trial_version: str = ""
    trial_seconds: str = ""
    reset: str = ""  # the next boot makes /data afresh
    reason: str = ""  # why the trial failed. It comes last, so that it is what gets cut short.
    _unknown: dict[str, str] = field(factory=dict)  # a later release's

    def version(self, slot: str) -> str:
        return str(getattr(self, f"version_{slot}"))

    def set_version(self, slot: str, version: str) -> None:
        setattr(self, f"version_{slot}", version)

    def forget_trial(self) -> None:
        self.trial = self.tried = self.trial_version = self.trial_seconds = self.reason = ""

    @classmethod
    def parse(cls, text: str) -> "BootEnv":
        values = dict(re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE))
        known = {name: values.pop(name) for name in fields_dict(cls) if name in values}
        return cls(**known, unknown=values)

    def sector(self) -> bytes:
        """The file's first sector, which a disk writes whole or not at all. The second is only padding."""
        values = self._unknown | asdict(self, filter=lambda _, value: isinstance(value, str) and bool(value))
        lines = [re.sub(r"[^ -~]|\\", " ", f"{name}={value}") for name, value in values.items()]
        # GRUB needs a little room, to add `tried`.
        text = (_HEADER + "\n".join(lines))[: _SECTOR - 16] + "\n"
        return text.ljust(_SECTOR, "#").encode()


def argument(name: str) -> str:
    """A value on the kernel's command line."""
    words = (word.partition("=") for word in Path("/proc/cmdline").read_text().split())
    return next((value for key, _, value in words if key == name), "")


def running() -> str:
    if not STATE.is_dir():
        raise RouterError("this machine is not a routelet appliance; upgrade it as you installed it")
    return argument("rauc.slot")


def other(slot: str) -> str:
    return "b" if slot == "a" else "a"


def read() -> BootEnv:
    return BootEnv.parse(_FILE.read_text(errors="replace"))


@contextlib.contextmanager
def changing() -> Iterator[BootEnv]:
    """Overwrites the file in place, and leaves the filesystem, which has no journal, read-only again."""
    with _FILE.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        env = read()
        yield env
        _remount("rw")
        try:
            with _FILE.open("r+b", buffering=0) as file:
                file.write(env.sector() + b"#" * _SECTOR)
                os.fsync(file.fileno())
        finally:
            _remount("ro")


def _remount(mode: str) -> None:
    done = subprocess.run(["mount", "-o", f"remount,{mode}", _ESP], capture_output=True, text=True)
    if done.returncode:
        raise RouterError(f"cannot change the boot partition: {done.stderr.strip()}")
