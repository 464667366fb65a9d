"""The router that the targets attack, with some of everything."""

from contextlib import contextmanager
from unittest import mock

from routelet import MachineError, NextHop
from routelet._engine import ports
from routelet._protocol import KINDS
from support.families import FAMILIES
from support.rig import Rig

COMMITS_PER_ROUTER = 50
MTUS = {"lan": 9000, "wan": 1500, "thin": 1280}


def _addresses(network):
    return [family.interface(network) for family in FAMILIES]


def build(**settings):
    """Network N is 10.0.N.0/24 and 2001:db8:N::/64. Host 2 is a permanent neighbour on 1, 2 and 3."""
    rig = Rig(**settings)
    checks = {"wan": {"urpf": "loose"}, "thin": {"urpf": "strict", "fwmark": 7}}
    rig.peers = [
        rig.plug(
            name, *_addresses(n), known=[f.address(n, 2) for f in FAMILIES], mtu=mtu, **checks.get(name, {})
        )
        for n, (name, mtu) in enumerate(MTUS.items(), 1)
    ]
    with rig.router.transaction() as tx:
        tx.vrfs.add("red", table=10)
        tx.tables.add("side", id=200)
        tx.interfaces.add("guest", parent="lan", vlan=20, vrf="red", addresses=_addresses(4))
        tx.interfaces.add("tiny", parent="wan", vlan=30, mtu=68, addresses=["10.0.5.1/24"])
        tx.interfaces.add("virtual", type="macvlan", parent="lan", addresses=["10.0.1.254/24"])
        tx.interfaces.add("service", parent="lan", vlan=40, protocol="802.1ad")
        tx.interfaces.add("customer", parent="service", vlan=20, addresses=_addresses(17))
        tx.interfaces.add("inner", parent="guest", vlan=20, addresses=_addresses(18))
        tx.neighbours.add("10.0.5.2", dev="tiny", lladdr="02:00:00:00:00:05")
        tx.addresses.add("10.0.6.1/32", dev="lo")
        tx.routes.add("10.0.16.0/24", via="2001:db8:2::2", dev="wan")
        for ip in FAMILIES:

            def network(number, ip=ip):
                return f"{ip.address(number, 0)}/{ip.length}"

            hops = [NextHop(via=ip.address(2, 2), weight=2), *(NextHop(via=ip.address(3, n)) for n in (2, 3))]
            tx.routes.add(network(9), nexthops=hops, prefsrc=ip.router)
            for number, kind in enumerate(("blackhole", "unreachable", "prohibit", "throw", "local"), 10):
                tx.routes.add(network(number), type=kind)
            tx.routes.add(network(15), dev="lo")
            tx.routes.add(network(9), via=ip.address(4, 2), vrf="red")
            tx.routes.add("0.0.0.0/0" if ip.version == 4 else "::/0", via=ip.address(3, 2), table="side")
            tx.rules.add(priority=2000, src=network(7), type="prohibit")
        tx.rules.add(priority=2100, iif="lan", ipproto="tcp", dport="20-30", goto=2400)
        tx.rules.add(priority=2200, table="main", suppress_prefixlength=0)
        tx.rules.add(priority=2300, ipproto="udp", sport=7, type="unreachable")
        tx.rules.add(priority=2400, fwmark=7, table="side")
        tx.rules.add(priority=2500, ipproto="udp", dport=53, table="side")
    rig.clock.run_pending()
    return rig


class Scratch:
    """A router for inputs that change it. Making one is slow, so a finding may need a few earlier inputs."""

    def __init__(self):
        self.rig, self._commits = build(), 0

    def _counts(self):
        return [self.rig.engine.count(kind, {"table": "all"} if kind == "routes" else {}) for kind in KINDS]

    def commit(self, changes, owner):
        """Checks that a refusal changes nothing, and that the router can list whatever it accepts."""
        engine, before = self.rig.engine, self._counts()
        try:
            engine.commit(changes, owner)
        except Exception:
            if self._counts() != before:
                raise Finding("a refused transaction changed the router") from None
            raise
        try:
            self.rig.clock.run_pending()
            for kind in KINDS:
                list(engine.select(kind, {"table": "all"} if kind == "routes" else {}))
        except Exception as error:
            raise Finding("the router cannot show what it accepted") from error
        self._commits += 1
        if self._commits % COMMITS_PER_ROUTER == 0:
            engine.close()
            self.rig = build()


class Finding(BaseException):
    """No handler in the product may take this for a refusal."""


@contextmanager
def scratch():
    """An input may name any port, and so none of the machine's can be opened."""
    with mock.patch.object(ports, "create_port", side_effect=MachineError("no ports here", "port")):
        router = Scratch()
        try:
            yield router
        finally:
            router.rig.engine.close()
