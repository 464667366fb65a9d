"""A folder for each lab that is up. Its server holds a lock on it, which ends with the process.

$ROUTELET_LABS may have other folders too. Only one that has the file for the server's id is ours to delete.
"""

import fcntl
import json
import os
import shutil
import signal
from contextlib import suppress
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any

from routelet._testbed import TestbedError, wait_until
from routelet.model import ExistsError, RouterError, UnreachableError

_STOP_SECONDS = 20
_PID_FILE = "routelet.pid"


def _root() -> Path:
    return Path(os.environ.get("ROUTELET_LABS") or "/run/routelet-labs").absolute()


class Home:
    def __init__(self, name: str) -> None:
        self.name = name
        self.folder = _root() / f"{name}.lab"
        self.log, self.socket = self.folder / "log", self.folder / "socket"
        self.pid, self.ready = self.folder / _PID_FILE, self.folder / "ready"

    @staticmethod
    def all() -> list["Home"]:
        return [Home(file.parent.stem) for file in sorted(_root().glob(f"*.lab/{_PID_FILE}"))]

    def claim(self) -> int:
        """Makes the folder, in place of a crashed lab's. Gives a descriptor that holds its lock."""
        if self.pid.exists() and not self.is_alive():
            shutil.rmtree(self.folder, ignore_errors=True)
        try:
            self.folder.mkdir(0o700, parents=True)
        except FileExistsError:
            found = f"a lab named {self.name} is up; take it down"
            if not self.pid.exists():
                found = f"{self.folder} is not a lab's; move it"
            raise ExistsError(f"{found}, or give this one a --name") from None
        descriptor = os.open(self.folder, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        self.pid.touch()
        return descriptor

    def is_alive(self) -> bool:
        """It tries a shared lock, so that two commands that ask at once see no server in each other."""
        with suppress(FileNotFoundError):
            descriptor = os.open(self.folder, os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            finally:
                os.close(descriptor)
        return False

    def ask(self, verb: str, **arguments: object) -> Any:
        try:
            with Client(str(self.socket)) as server:
                server.send_bytes(json.dumps([verb, arguments]).encode())
                error, answer = json.loads(server.recv_bytes())
        except (OSError, EOFError):
            state = "is still starting" if self.is_alive() else "has crashed; `routelet lab down` clears it"
            raise UnreachableError(f"the lab {self.name} {state}") from None
        if error:
            raise RouterError(error)
        return answer

    def remove(self) -> None:
        """Ends its server, by force if need be. Its namespaces may then be left for the testbed to clear."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self.is_alive():
                with suppress(OSError, ValueError):
                    os.kill(int(self.pid.read_text()), number)
                with suppress(TestbedError):
                    wait_until(lambda: not self.is_alive(), "its end", _STOP_SECONDS)
        if self.is_alive():
            raise RouterError(f"the lab {self.name} does not end; its process id is in {self.pid}")
        shutil.rmtree(self.folder, ignore_errors=True)
