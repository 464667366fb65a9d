import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from routelet import Router
from routelet._testbed import Process
from support.configured import box

__all__ = ["box"]

ROOTLESS = """
[interfaces.lan]
port = "vdev:net_null0,no-rx=1"
addresses = ["10.0.0.1/24"]
"""


class Daemons:
    """Runs `routelet run` in a directory whose path is short enough for a socket."""

    def __init__(self, directory):
        self.directory = directory
        self.socket = directory / "run" / "routelet" / "api.sock"
        self.processes = []

    def command(self, config):
        path = self.directory / f"{len(self.processes)}.toml"
        path.write_text(f"version = 1\n{config}")
        return [sys.executable, "-m", "routelet", "--socket", self.socket, "run", path]

    def start(self, config=ROOTLESS):
        preload = f"LD_PRELOAD={os.getenv('LD_PRELOAD', '')}"
        process = Process(
            ["env", preload, *self.command(config)], self.directory / f"{len(self.processes)}.log"
        )
        self.processes.append(process)
        process.wait_ready(lambda: "ready" in process.log(), "routelet")
        return process

    def connect(self):
        return Router.connect(self.socket, timeout=60)

    def refusal(self, config, under=()):
        """The one line with which the daemon declines to start."""
        result = subprocess.run([*under, *self.command(config)], capture_output=True, text=True, timeout=60)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        line, *more = result.stderr.splitlines()
        assert not more, result.stderr
        assert line.startswith("routelet: ")
        return line


@pytest.fixture
def daemons():
    with tempfile.TemporaryDirectory(prefix="routelet-") as directory:
        daemons = Daemons(Path(directory))
        yield daemons
        running = [process for process in daemons.processes if process.poll() is None]
        statuses = [process.stop() for process in running]
        assert not any(statuses), [process.log() for process in running]
