"""One network namespace: a host, or the box that a router runs in."""

import os
import signal
import socket
import subprocess
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from routelet import _netns
from routelet._testbed.process import Process, Word, run, wait_until


def empty(namespace: str, spared: Set[int] = frozenset()) -> None:
    """Kills what runs there. A program may fork meanwhile, so only finding none shows that all have gone."""

    def is_empty() -> bool:
        found = map(int, run("ip", "netns", "pids", namespace, check=False).stdout.split())
        pids = {*found} - {os.getpid(), *spared}
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not pids

    wait_until(is_empty, f"the programs in {namespace} to end")


class Namespace:
    """`label` is what the caller called it, and `name` what `ip netns` does."""

    def __init__(self, label: str, name: str, directory: Path) -> None:
        self.label = label
        self.name = name
        self.directory = directory
        self.processes: list[Process] = []
        directory.mkdir()
        run("ip", "netns", "add", name)
        # A new namespace copies its IPv4 settings from the machine's, which differ from one to the next.
        for scope in ("all", "default"):
            self.sysctl(f"ipv4/conf/{scope}/rp_filter", 0)
            self.sysctl(f"ipv6/conf/{scope}/accept_dad", 0)
        self.sysctl("ipv4/ip_forward", 0)
        self.ip("link set lo up")

    def run(
        self, *words: Word, stdin: str = "", check: bool = True, timeout: float = 60
    ) -> subprocess.CompletedProcess[str]:
        """Runs a program to its end."""
        return run("ip", "netns", "exec", self.name, *words, stdin=stdin, check=check, timeout=timeout)

    def spawn(self, *words: Word, label: str | None = None) -> Process:
        """Starts a program, which the testbed kills if it is still there at the end."""
        return self.keep("ip", "netns", "exec", self.name, *words, label=label or Path(str(words[0])).name)

    def keep(self, *words: Word, label: str) -> Process:
        """`spawn`, for a command that enters the namespace by itself."""
        self.processes.append(Process(words, self.directory / f"{len(self.processes)}-{label}.log"))
        return self.processes[-1]

    def kill(self) -> None:
        """Ends all that `spawn` started."""
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.wait()

    def ip(self, *commands: str) -> str:
        """Runs `ip` once for each command, and gives all the output."""
        return "".join(run("ip", "-n", self.name, *command.split()).stdout for command in commands)

    def sysctl(self, key: str, value: object) -> None:
        """`key` is a path under /proc/sys/net."""
        with _netns.entered(self.name):
            Path("/proc/sys/net", key).write_text(str(value))

    def is_on(self, key: str) -> bool:
        """Whether that sysctl is other than 0."""
        with _netns.entered(self.name):
            return bool(int(Path("/proc/sys/net", key).read_text()))

    def socket(
        self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM, protocol: int = 0
    ) -> socket.socket:
        with _netns.entered(self.name):
            return socket.socket(family, kind, protocol)
