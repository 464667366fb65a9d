"""A switch in virtual time, and frames for it."""

from contextlib import contextmanager

from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from routelet._features.openflow.switch import switch_of
from support.rig import Rig

A, B = "02:00:00:00:0a:01", "02:00:00:00:0b:02"


def ether(**fields):
    return Ether(**{"src": A, "dst": B} | fields)


def udp_frame(src="10.0.0.1", dst="10.0.0.2", size=18, **ports):
    return bytes(ether() / IP(src=src, dst=dst) / UDP(**{"sport": 1, "dport": 2} | ports) / bytes(size))


class Switched(Rig):
    """The interfaces p1 and so on are the switch's `ports`, by number."""

    def __init__(self, count=3, **settings):
        super().__init__(**settings)
        self.ports = {n: self.plug(f"p{n}", openflow_port=n) for n in range(1, count + 1)}
        self.flows, self.groups, self.meters = self.router.flows, self.router.groups, self.router.meters
        self.advance(5)  # for the router's own announcements
        self.sent()

    def add(self, *flows):
        with self.router.transaction() as tx:
            for flow in flows:
                tx.flows.add(flow)

    def sent(self):
        """The frames that have left since the last call, by port."""
        self.clock.run_pending()
        return {n: frames for n, peer in self.ports.items() if (frames := [*iter(peer.port.receive, None)])}

    def fate(self, *frames, port=1):
        self.ports[port].send(*map(bytes, frames))
        return self.sent()

    def ways(self, frame=None, port=1):
        return [*self.fate(frame or udp_frame(), port=port)]

    @contextmanager
    def controlling(self):
        """As the channel does."""
        with self.engine.locked() as core, switch_of(core).batch() as switch:
            yield switch
