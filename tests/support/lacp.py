"""A bond in virtual time, whose partner the test plays with Scapy."""

from scapy.contrib.lacp import LACP, SlowProtocol
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from support.rig import Rig

ACTIVE, SHORT, AGGREGATING, IN_SYNC, COLLECTING, DISTRIBUTING, DEFAULTED, EXPIRED = (1 << n for n in range(8))
IN_USE = IN_SYNC | COLLECTING | DISTRIBUTING
GROUP, SYSTEM, NEIGHBOUR = "01:80:c2:00:00:02", "02:00:00:00:aa:00", "02:00:00:00:bb:00"
_FIELDS = ("system_priority", "system", "key", "port_priority", "port_number", "state")


def lacpdu(heard, **fields):
    """The answer to `heard` of a partner that is content, on a port of the same number."""
    echo = {f"partner_{key}": getattr(heard, f"actor_{key}") for key in _FIELDS}
    own = {"actor_system": SYSTEM, "actor_key": 9, "actor_port_number": heard.actor_port_number}
    fields = echo | own | {"actor_state": ACTIVE | AGGREGATING | IN_USE} | fields
    return Ether(src=SYSTEM, dst=GROUP) / SlowProtocol() / LACP(**fields)


class Bonded(Rig):
    """`lan` has 10.0.0.1/24. bond0 has 10.0.1.1/24, the neighbour 10.0.1.2, and `members` from p0 on."""

    def __init__(self, count=2, workers=1, **fields):
        super().__init__(workers=workers, handoff=workers > 1)
        self.lan = self.plug("lan", "10.0.0.1/24", "fd00::1/64", known=["10.0.0.2"])
        fields = {"mode": "802.3ad", "addresses": ["10.0.1.1/24", "fd00:1::1/64"]} | fields
        self.router.interfaces.add("bond0", type="bond", **fields)
        for address in ("10.0.1.2", "fd00:1::2"):
            self.router.neighbours.add(address, dev="bond0", lladdr=NEIGHBOUR)
        self.members = [self.plug(f"p{n}", master="bond0") for n in range(count)]
        self.mac = self.router.interfaces.find("bond0").mac
        self.heard = {}  # the last LACPDU, by member

    def lacpdus(self, member):
        """Those that the member has sent since its frames were last read."""
        found = [frame for frame in self.members[member].frames() if LACP in frame]
        if found:
            self.heard[member] = found[-1]
        return found

    def answer(self, *members, **fields):
        for member in members or range(len(self.members)):
            self.lacpdus(member)
            self.members[member].send(lacpdu(self.heard[member], **fields))

    def states(self):
        self.clock.run_pending()
        return [member.state for member in self.router.stats().members.values()]

    def carrier(self, name="bond0"):
        self.clock.run_pending()
        return self.router.interfaces.find(name).carrier

    def ways(self, packet=lambda n: IP(src="10.0.0.2", dst="10.0.1.2") / UDP(sport=n), count=120):
        """The member that each flow leaves by."""
        self.lan.send(*map(packet, range(count)))
        left = ((n, frame) for n, member in enumerate(self.members) for frame in member.frames())
        return {frame[UDP].sport: n for n, frame in left if UDP in frame}

    def arrives(self, member, tag=None):
        """Whether a packet that comes by the member is forwarded."""
        header = Ether(src=NEIGHBOUR, dst=self.mac)
        self.lan.frames()
        self.members[member].send(
            (header / tag if tag else header) / IP(src="10.0.1.2", dst="10.0.0.2") / UDP()
        )
        return bool(self.lan.frames())
