"""Namespaces joined by veths, with `routelet run` and FRR in them.

with Testbed() as bed:
    box, host = bed.namespace("r"), bed.namespace("a")
    bed.link(box.at("eth0"), host.at("eth0", "10.0.0.2/24"))
    host.ip("route add default via 10.0.0.1")
    daemon = bed.routelet(box, TOML)  # whose interface has port = "af_packet:eth0"
    frr = bed.frr(box, "ip route 192.0.2.0/24 10.0.0.2", fpm=2620)
    wait_until(lambda: daemon.router.routes.count(owner="fpm"), "FRR's route")
"""

import contextlib
import json
from collections.abc import Iterable
from ipaddress import ip_address
from typing import Any, NamedTuple

from routelet import _testbed
from routelet._testbed import signals, wait_until
from routelet._testbed.process import T, Word
from support.daemon import Daemon


class End(NamedTuple):
    """One end of a veth pair."""

    namespace: "Namespace"
    device: str
    addresses: tuple[str, ...]


class Namespace(_testbed.Namespace):
    def at(self, device: str, *addresses: str) -> End:
        return End(self, device, addresses)

    def ip_json(self, command: str) -> list[dict[str, Any]]:
        return [entry for entry in json.loads(self.ip(f"-json {command}") or "[]") if entry]

    def ping(self, destination: str, *options: Word) -> bool:
        """Whether one echo is answered within a second. Give `-W30` unless it is polled or must fail."""
        return not self.run("ping", "-nqc1", "-W1", *options, destination, check=False).returncode

    def traceroute(self, destination: str, *options: Word) -> list[str | None]:
        """The address of each hop, or None for one that is silent."""
        output = self.run("traceroute", "-n", "-q1", "-N1", "-w30,0,0", "-m6", *options, destination).stdout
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


class Frr(_testbed.Frr):
    def stop(self, *names: str) -> None:
        """Stops these daemons, or all of them, with SIGTERM."""
        for name in names or self._daemons[::-1]:
            self.processes[name].stop()

    def configure(self, *lines: str) -> None:
        self.vtysh("configure terminal", *lines)

    def json(self, command: str) -> Any:
        """The parsed answer to a `show` command."""
        return json.loads(self.vtysh(f"{command} json") or "{}")


class Testbed(_testbed.Testbed):
    _NAMESPACE = Namespace

    def __init__(self) -> None:
        super().__init__()
        self.daemons: list[Daemon] = []

    def __exit__(self, *_: object) -> None:
        try:
            with signals.ignored():
                for daemon in self.daemons:
                    daemon.stop()
        finally:
            super().__exit__()

    def enter_context(self, manager: contextlib.AbstractContextManager[T]) -> T:
        """Enters `manager`, and leaves it after the testbed's programs have ended."""
        return self._held.enter_context(manager)

    def link(self, one: End, other: End) -> None:
        """Joins two namespaces with a veth pair, with its default offloads, and waits until it works."""
        one.namespace.ip(
            f"link add name {one.device} type veth peer name {other.device} netns {other.namespace.name}"
        )
        for namespace, device, addresses in (one, other):
            namespace.ip(*(f"address add {address} dev {device}" for address in addresses))
            namespace.ip(f"link set dev {device} up")

        def running() -> bool:
            links = (end.namespace.ip(f"address show dev {end.device}") for end in (one, other))
            return all("state UP" in link and "tentative" not in link for link in links)

        wait_until(running, f"carrier on {one.device}")

    def routelet(self, namespace: Namespace, config: str) -> Daemon:
        """Starts `routelet run` on the TOML text `config`."""
        self.daemons.append(Daemon(namespace, config))
        return self.daemons[-1]

    def frr(
        self,
        namespace: Namespace,
        config: str = "",
        *,
        fpm: int | None = None,
        daemons: Iterable[str] = (),
        zebra_options: Iterable[Word] = (),
    ) -> Frr:
        """Starts zebra, the daemons that the frr.conf text `config` needs, and `daemons` besides.

        With `fpm`, zebra connects to that port of 127.0.0.1.
        """
        frr = Frr(namespace, config, fpm, daemons, zebra_options)
        frr.start()
        return frr
