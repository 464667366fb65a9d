"""The native tester that stands between a lab's hosts and their ports."""

from weakref import WeakKeyDictionary

from routelet._engine.dataplane import native_errors
from routelet._engine.generator import create_tester
from routelet.lab import Host, Lab
from routelet.lab._nic import Nic


class Tester:
    """A lab has one, however many generators use it, since any host may receive any run's packets."""

    __test__ = False

    def __init__(self, lab: Lab) -> None:
        self.clock = lab._clock
        self.native = create_tester(virtual=self.clock.virtual)
        self.endpoints: dict[Nic, int] = {}
        self.hosts: list[str] = []  # each endpoint's
        self.mtus: dict[Host, int] = {}  # of real ports; a lab's link carries any frame
        lab._cleanups.callback(self.native.close)
        if self.clock.virtual:
            self.clock.add(step := self.native.step)
            lab._cleanups.callback(self.clock.remove, step)

    def attach(self, host: Host) -> None:
        """Takes over those of the host's ports that it does not have yet."""
        with self.clock.lock, native_errors():
            for nic in host._nics.values():
                if nic not in self.endpoints:
                    nic.port = self.native.attach(nic.port, nic.mac)
                    self.endpoints[nic] = len(self.hosts)
                    self.hosts.append(host.name)


_testers: WeakKeyDictionary[Lab, Tester] = WeakKeyDictionary()


def tester_of(lab: Lab) -> Tester:
    """It listens at all the hosts that the lab has now."""
    with lab._clock.lock:
        if lab not in _testers:
            _testers[lab] = Tester(lab)
        for node in lab.nodes.values():
            if isinstance(node, Host):
                _testers[lab].attach(node)
        return _testers[lab]
