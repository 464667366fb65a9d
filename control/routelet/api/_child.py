"""A daemon that runs as this process's child."""

import os
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from pathlib import Path

from routelet._protocol.wire import ERRORS
from routelet.model import RouterError, UnreachableError

_STOP_SECONDS = 30


class Child:
    """Starts `routelet run` and waits until it is ready. With no `api_socket`, it has a private one."""

    def __init__(self, config: str, api_socket: str | None, state: str | None, timeout: float) -> None:
        directory = tempfile.TemporaryDirectory(prefix="routelet-")
        self.socket = api_socket or f"{directory.name}/api.sock"
        options = ["--socket", self.socket, "--state", state or f"{directory.name}/state"]
        self._log = Path(directory.name, "log")
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify, self._log.open("wb") as log:
            notify.bind(f"{directory.name}/notify")
            self.process = subprocess.Popen(
                [sys.executable, "-m", "routelet", *options, "run", config],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | {"NOTIFY_SOCKET": notify.getsockname()},
            )
            self.stop = weakref.finalize(self, _stop, self.process, directory)
            try:
                self._await_ready(notify, time.monotonic() + timeout)
            except BaseException:
                self.stop()
                raise

    def _await_ready(self, notify: socket.socket, deadline: float) -> None:
        notify.settimeout(0.05)
        while time.monotonic() < deadline:
            ended = self.process.poll() is not None
            try:
                lines = notify.recv(1 << 16).decode(errors="replace").splitlines()
            except TimeoutError:
                if ended:
                    raise RouterError(f"the router did not start: {self._last_words()}") from None
                continue
            told = dict(line.split("=", 1) for line in lines)
            if "READY" in told:
                return
            if "X_ROUTELET_ERROR" in told:
                raise ERRORS.get(told["X_ROUTELET_ERROR"], RouterError)(told["STATUS"])
        raise UnreachableError("the router did not start in time")

    def _last_words(self) -> str:
        lines = self._log.read_text(errors="replace").splitlines()
        return lines[-1].removeprefix("routelet: ") if lines else f"exit status {self.process.returncode}"


def stop(process: subprocess.Popen[bytes]) -> int:
    """Sends SIGTERM, or SIGKILL if that is not enough, and gives the exit status."""
    process.terminate()
    try:
        return process.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        return process.wait()


def _stop(process: subprocess.Popen[bytes], directory: tempfile.TemporaryDirectory[str]) -> None:
    stop(process)
    directory.cleanup()
