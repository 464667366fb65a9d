"""`routelet run` inside a namespace."""

import os
import select
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from routelet._testbed.namespace import Namespace
from routelet._testbed.process import Word
from routelet.api import Router


class Daemon:
    """A daemon that has said that it is ready: its `process`, API `socket` and connected `router`."""

    def __init__(self, namespace: Namespace, config: str) -> None:
        self.namespace = namespace
        directory = Path(tempfile.mkdtemp(prefix="routelet-", dir=namespace.directory))
        self.socket = directory / "api.sock"
        self.config = directory / "routelet.toml"
        self.config.write_text(textwrap.dedent(config))
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
            notify.bind(str(directory / "notify"))

            def ready() -> bool:
                return bool(select.select([notify], [], [], 0)[0]) and b"READY=1" in notify.recv(4096)

            variables = [f"NOTIFY_SOCKET={notify.getsockname()}", f"LD_PRELOAD={os.getenv('LD_PRELOAD', '')}"]
            self.process = namespace.spawn(
                "env", *variables, *self._command("run", self.config), label="routelet"
            )
            self.process.wait_ready(ready, "routelet")
        self.router = Router.connect(self.socket, timeout=120)

    def _command(self, *words: Word) -> list[Word]:
        return [sys.executable, "-m", "routelet", "--socket", self.socket, *words]

    def cli(self, *words: Word, check: bool = True, timeout: float = 60) -> subprocess.CompletedProcess[str]:
        """Runs `routelet WORDS` against this daemon."""
        return self.namespace.run(*self._command(*words), check=check, timeout=timeout)

    def log(self) -> str:
        return self.process.log()

    def stop(self) -> int:
        """Stops it with SIGTERM, and gives its exit status."""
        self.router.close()
        return self.process.stop()
