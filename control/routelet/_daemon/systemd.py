"""The daemon's side of sd_notify(3): its state, the watchdog and the descriptor store."""

import array
import logging
import os
import socket

_FIRST_INHERITED = 3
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


class DescriptorStore:
    """Named descriptors that systemd holds through a crash. It holds nothing until `open` finds systemd."""

    def __init__(self) -> None:
        self._is_open = False
        self._inherited: dict[str, int] = {}

    def open(self) -> None:
        self._is_open = _names_us("SYSTEMD_EXEC_PID")
        if _names_us("LISTEN_PID"):
            for descriptor, name in enumerate(os.environ["LISTEN_FDNAMES"].split(":"), _FIRST_INHERITED):
                os.set_inheritable(descriptor, False)
                self._inherited[name] = descriptor

    def take(self, name: str) -> int | None:
        """What the last daemon stored under `name`. The caller closes it, and the store keeps its copy."""
        return self._inherited.pop(name, None)

    def put(self, name: str, descriptor: int) -> None:
        if self._is_open:
            notify(f"FDSTORE=1\nFDNAME={name}", descriptor)

    def remove(self, name: str) -> None:
        if self._is_open:
            notify(f"FDSTOREREMOVE=1\nFDNAME={name}")

    def discard_untaken(self) -> None:
        while self._inherited:
            name, descriptor = self._inherited.popitem()
            self.remove(name)
            os.close(descriptor)
