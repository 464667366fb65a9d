"""One network namespace: a host, or the box that a router runs in."""

import json
import socket
import subprocess
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple

from routelet import _netns
from routelet._testbed.process import Process, Word, run


class End(NamedTuple):
    """One end of a veth pair."""

    namespace: "Namespace"
    device: str
    addresses: tuple[str, ...]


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

    def at(self, device: str, *addresses: str) -> End:
        return End(self, device, addresses)

    def run(
        self, *words: Word, stdin: str = "", check: bool = True, timeout: float = 60
    ) -> subprocess.CompletedProcess[str]:
        """Runs a program to its end."""
        return run("ip", "netns", "exec", self.name, *words, stdin=stdin, check=check, timeout=timeout)

    def spawn(self, *words: Word, label: str | None = None) -> Process:
        """Starts a program, which the testbed kills if it is still there at the end."""
        log = self.directory / f"{len(self.processes)}-{label or Path(str(words[0])).name}.log"
        self.processes.append(Process(["ip", "netns", "exec", self.name, *words], log))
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

    def ip_json(self, command: str) -> list[dict[str, Any]]:
        return [entry for entry in json.loads(self.ip(f"-json {command}") or "[]") if entry]

    def sysctl(self, key: str, value: object) -> None:
        """`key` is a path under /proc/sys/net."""
        with _netns.entered(self.name):
            Path("/proc/sys/net", key).write_text(str(value))

    def socket(
        self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM, protocol: int = 0
    ) -> socket.socket:
        with _netns.entered(self.name):
            return socket.socket(family, kind, protocol)

    def ping(self, destination: str, *options: Word) -> bool:
        """Whether one echo is answered within a second."""
        return not self.run("ping", "-nqc1", "-W1", *options, destination, check=False).returncode

    def traceroute(self, destination: str, *options: Word) -> list[str | None]:
        """The address of each hop, or None for one that is silent."""
        output = self.run("traceroute", "-n", "-q1", "-N1", "-w1", "-m6", *options, destination).stdout
        hops = [line.split()[1] for line in output.splitlines()[1:]]
        return [None if hop == "*" else str(ip_address(hop)) for hop in hops]

    def forwarded(self) -> int:
        """How many packets this namespace's kernel has forwarded, in both families."""
        counters = json.loads(self.run("nstat", "--json", "--ignore", "--noupdate", "--zeros").stdout)[
            "kernel"
        ]
        return int(counters["IpForwDatagrams"] + counters["Ip6OutForwDatagrams"])

    def __repr__(self) -> str:
        return f"Namespace({self.name!r})"
