"""The daemon's side of sd_notify(3): its state, the watchdog and the descriptor store."""

import array
import json
import logging
import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from routelet.model import MachineError

_FIRST_INHERITED = 3
_BEQUEST = "ROUTELET_DESCRIPTORS"
_PATIENCE_SECONDS = 5

_log = logging.getLogger(__name__)


def notify(state: str, *descriptors: int) -> None:
    """Tells systemd or `Router.start`, if either started us."""
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    name = "\0" + address[1:] if address.startswith("@") else address
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.settimeout(_PATIENCE_SECONDS)
        try:
            manager.connect(name)
            manager.sendmsg([state.encode()], rights)
        except OSError as error:
            _log.debug("cannot notify %s: %s", address, error)


def _names_us(variable: str) -> bool:
    """A service's children inherit its variables, which are not meant for them."""
    return os.environ.get(variable) == str(os.getpid())


def watchdog_period() -> float | None:
    """The seconds between signs of life, if systemd expects them."""
    return int(os.environ["WATCHDOG_USEC"]) / 4e6 if _names_us("WATCHDOG_PID") else None


def restart_service() -> None:
    """Asks for it, so that the unit's own commands run, and the units that are part of it restart too."""
    unit = Path("/proc/self/cgroup").read_text().strip().rpartition("/")[2]
    command = ["systemctl", *["--user"] * ("MANAGERPID" in os.environ), "--no-block", "restart", "--", unit]
    environment = os.environ | {"SYSTEMD_OFFLINE": "0"}  # or in a chroot it would do nothing, and succeed
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise MachineError(f"systemd does not restart {unit}: {done.stderr.strip()}")


class DescriptorStore:
    """Named descriptors that outlast the daemon: systemd holds them, or `bequeath` passes them on."""

    def __init__(self) -> None:
        self.is_supervised = False  # by systemd
        self.is_trusted = True  # or else the twins in it are to be replaced
        self._inherited: dict[str, int] = {}
        self._held: dict[str, int] = {}

    def open(self) -> None:
        self.is_supervised = _names_us("SYSTEMD_EXEC_PID")
        if bequeathed := os.environ.pop(_BEQUEST, None):
            with os.fdopen(int(bequeathed), "rb") as file:
                self._inherited = json.load(file)
        elif _names_us("LISTEN_PID"):
            names = os.environ["LISTEN_FDNAMES"].split(":")
            self._inherited = {name: descriptor for descriptor, name in enumerate(names, _FIRST_INHERITED)}
        for descriptor in self._inherited.values():
            os.set_inheritable(descriptor, False)

    def take(self, name: str) -> int | None:
        """What the last daemon stored under `name`. The caller removes it before closing it."""
        if name in self._inherited:
            self._held[name] = self._inherited.pop(name)
            return self._held[name]
        return None

    def put(self, name: str, descriptor: int) -> None:
        self._held[name] = descriptor
        if self.is_supervised:
            notify(f"FDSTORE=1\nFDNAME={name}", descriptor)

    def remove(self, name: str) -> None:
        self._held.pop(name, None)
        if self.is_supervised:
            notify(f"FDSTOREREMOVE=1\nFDNAME={name}")

    def write(self, name: str, content: bytes) -> None:
        self.put(name, _memory_file(content))

    def read(self, name: str) -> bytes | None:
        """What the last daemon wrote, which is then forgotten."""
        if (descriptor := self.take(name)) is None:
            return None
        self.remove(name)
        with os.fdopen(descriptor, "rb") as file:
            return file.read()

    def discard_untaken(self) -> None:
        while self._inherited:
            name, descriptor = self._inherited.popitem()
            self.remove(name)
            os.close(descriptor)

    def bequeath(self) -> dict[str, str]:
        """Leaves only these to survive exec(), for which it gives the environment. DPDK's own would too."""
        held = self._held.copy()
        index = _memory_file(json.dumps(held).encode())
        kept = {0, 1, 2, index, *held.values()}
        for descriptor in open_descriptors():
            with suppress(OSError):
                os.set_inheritable(descriptor, descriptor in kept)
        return os.environ | {_BEQUEST: str(index)}


def open_descriptors() -> list[int]:
    return [int(path.name) for path in Path("/proc/self/fd").iterdir()]


def _memory_file(content: bytes) -> int:
    with os.fdopen(descriptor := os.memfd_create("routelet"), "wb", closefd=False) as file:
        file.write(content)
        file.seek(0)
    return descriptor
