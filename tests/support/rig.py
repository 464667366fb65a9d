"""A router in virtual time whose ports' far ends the test holds, to send and read raw frames."""

from scapy.layers.inet6 import ICMPv6MLReport, ICMPv6MLReport2, ICMPv6ND_NA, ICMPv6ND_NS
from scapy.layers.l2 import ARP, Ether

from routelet import Router
from routelet._engine.dataplane import create_wire
from routelet._engine.engine import Engine
from routelet.config import Dataplane
from routelet.lab._clock import Clock


def is_announcement(raw):
    """Gratuitous ARP, a probe for a duplicate, an unsolicited advertisement or an MLD report."""
    if not raw[0] & 1:
        return False
    frame = Ether(raw)
    if ARP in frame:
        return frame.psrc == frame.pdst
    if ICMPv6ND_NS in frame:
        return frame[ICMPv6ND_NS].underlayer.src == "::"
    return any(layer in frame for layer in (ICMPv6ND_NA, ICMPv6MLReport, ICMPv6MLReport2))


class Peer:
    """The far end of one interface's port."""

    def __init__(self, clock, wire, port, mac, router_mac):
        self._clock, self._wire, self.port = clock, wire, port
        self.mac, self.router_mac = mac, router_mac

    def frame(self, packet):
        """Raw bytes and Ethernet frames as they are, and anything else addressed to the router."""
        if not isinstance(packet, bytes | Ether):
            packet = Ether(src=self.mac, dst=self.router_mac) / packet
        return bytes(packet)

    def send(self, *packets):
        """Sends them as one burst, and lets the router finish with them."""
        for packet in packets:
            assert self.port.send(self.frame(packet))
        self._clock.run_pending()

    def _take(self):
        self._clock.run_pending()
        return list(iter(self.port.receive, None))

    def raw(self):
        """The frames that have come since the last call, but for announcements."""
        return [frame for frame in self._take() if not is_announcement(frame)]

    def announcements(self):
        """Those that have come since the last call. Other frames are discarded."""
        return [Ether(frame) for frame in self._take() if is_announcement(frame)]

    def frames(self):
        return [Ether(frame) for frame in self.raw()]

    def one(self):
        (frame,) = self.frames()
        return frame

    def solicitations(self):
        return [frame for frame in self.frames() if ARP in frame or ICMPv6ND_NS in frame]

    def set_up(self, up):
        self._wire.set_up(up)
        self._clock.run_pending()


class Rig:
    def __init__(self, *, virtual=True, seed=0, **settings):
        self.clock = Clock()
        self.engine = Engine(Dataplane(**settings), virtual=virtual, seed=seed, clock=self.clock)
        self.router = Router(self.engine)
        with self.engine.locked() as core:
            core.ports.in_lab = True
        if virtual:
            self.clock.add(self.engine.step)
        self._peers = 0

    def plug(self, name, *addresses, known=(), **fields):
        """Adds an interface. The addresses in `known` are permanent neighbours at the peer's MAC address."""
        wire = create_wire()
        far = wire.open(True)
        self._peers += 1
        mac = f"02:00:00:00:00:{self._peers:02x}"
        with self.engine.plugged(f"ring:{name}", wire.open(False)):
            self.router.interfaces.add(name, port=f"ring:{name}", addresses=addresses, **fields)
        for address in known:
            self.router.neighbours.add(address, dev=name, lladdr=mac)
        self.clock.run_pending()  # its first announcements go
        return Peer(self.clock, wire, far, mac, self.router.interfaces.find(name).mac)

    def advance(self, seconds):
        self.clock.run(seconds)

    def drops(self):
        return dict(self.router.stats().drops)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.router.close()
