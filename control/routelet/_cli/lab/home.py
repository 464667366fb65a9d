"""A folder for each lab that is up. Its server holds a lock on it, which ends with the process."""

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
from routelet.model import RouterError, UnreachableError

_STOP_SECONDS = 20


def _root() -> Path:
    return Path(os.environ.get("ROUTELET_LABS") or "/run/routelet-labs").absolute()


class Home:
    def __init__(self, name: str) -> None:
        self.name = name
        self.folder = _root() / f"{name}.lab"
        self.log, self.socket = self.folder / "log", self.folder / "socket"
        self.pid, self.ready = self.folder / "pid", self.folder / "ready"

    @staticmethod
    def all() -> list["Home"]:
        return [Home(folder.stem) for folder in sorted(_root().glob("*.lab"))]

    def lock(self) -> int | None:
        """A descriptor that holds the lock, or None if a server does."""
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor

    def is_alive(self) -> bool:
        with suppress(FileNotFoundError):
            if (descriptor := self.lock()) is None:
                return True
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
