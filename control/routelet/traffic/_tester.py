"""The native tester that stands between a lab's hosts and their ports."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from routelet._engine.dataplane import native_errors
from routelet._engine.generator import create_tester
from routelet.lab import Host, Lab, Link, NamespaceHost
from routelet.lab._nic import Nic
from routelet.model import InvalidError
from routelet.model._convert import IPAddress, mac_bytes

if TYPE_CHECKING:
    from routelet.lab._tap import Tap

_OBSERVES, _IGNORES = 1, 2  # of enum rl_endpoint_role


class Tester:
    """A lab has one, however many generators use it, since any host may receive any run's packets."""

    __test__ = False

    def __init__(self, lab: Lab) -> None:
        self.clock = lab._clock
        self.native = create_tester(virtual=self.clock.virtual)
        self.endpoints: dict[Nic | Tap, int] = {}
        self.hosts: list[str] = []  # each endpoint's
        self.names: dict[str, None] = {}  # of all the hosts, with or without links
        self.runs = Counter[str]()  # how many each host has sent, so that each has a seed of its own
        self._links: set[Link] = set()
        self._taps: list[Tap] = []
        self.mtus: dict[Host, int] = {}  # of real ports; a lab's link carries any frame
        lab._cleanups.callback(self.native.close)
        if self.clock.virtual:
            self.clock.add(step := self.native.step)
            lab._cleanups.callback(self.clock.remove, step)

    def follow(self, lab: Lab) -> None:
        """Takes over the hosts' ports that it does not have yet, and watches the new links."""
        for link in {*lab.links} - self._links:
            self.native.watch(link._wire)
            self._links.add(link)
        for node in lab.nodes.values():
            if isinstance(node, Host):
                self.names[node.name] = None
                for nic in node._nics.values():
                    self._attach(node.name, nic, nic.mac)
            elif isinstance(node, NamespaceHost):
                self.names[node.name] = None
                self._follow_namespace(node)

    def _attach(self, host: str, holder: Nic | Tap, mac: bytes) -> int:
        if holder not in self.endpoints:
            holder.port = self.native.attach(holder.port, mac)
            self.endpoints[holder] = len(self.hosts)
            self.hosts.append(host)
        return self.endpoints[holder]

    def _follow_namespace(self, host: NamespaceHost) -> None:
        for tap in host._taps.values():
            self._taps += [tap] * (tap not in self.endpoints)
            with tap.lock:
                endpoint = self._attach(host.name, tap, mac_bytes(tap.interface.mac))
                self.native.set_role(endpoint, _IGNORES if host._forwards() else _OBSERVES)
            tap.wake()

    def wake_namespaces(self) -> None:
        """What a port is to be waited on changes when the first run starts."""
        for tap in self._taps:
            tap.wake()

    @staticmethod
    def check_measurable(lab: Lab, dst: IPAddress) -> None:
        for host in (node for node in lab.nodes.values() if isinstance(node, NamespaceHost)):
            own = (address.ip for tap in host._taps.values() for address in tap.interface.addresses)
            if dst in own and host._forwards():
                raise InvalidError(
                    f"{host.name} forwards packets, so the generator does not count those that reach it; "
                    "send to a host beyond it, or turn its forwarding off",
                    "dst",
                )


_testers: WeakKeyDictionary[Lab, Tester] = WeakKeyDictionary()


def tester_of(lab: Lab) -> Tester:
    """It listens at all the hosts that the lab has now."""
    with lab._clock.lock, native_errors():
        if lab not in _testers:
            _testers[lab] = Tester(lab)
        _testers[lab].follow(lab)
        return _testers[lab]
