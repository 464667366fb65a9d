"""The lab network of most tests here, with its addresses in either family."""

import contextlib
import itertools
from ipaddress import ip_interface, ip_network

from routelet.packet import udp

ERRORS = {
    "no route": {4: (3, 0), 6: (1, 0)},
    "unreachable": {4: (3, 1), 6: (1, 0)},
    "prohibited": {4: (3, 13), 6: (1, 1)},
    "neighbour silent": {4: (3, 1), 6: (1, 3)},
    "ttl expired": {4: (11, 0), 6: (3, 0)},
    "too big": {4: (3, 4), 6: (2, 0)},
    "port closed": {4: (3, 3), 6: (1, 4)},
}


class Network:
    """A router with a host on each of lan, wan1 and wan2. Main's default is wan1, and table 100's wan2."""

    def __init__(self, lab, version):
        self.version = version
        self.family = {4: "inet", 6: "inet6"}[version]
        self.default = {4: "0.0.0.0/0", 6: "::/0"}[version]
        self.far_network = ip_network({4: "198.18.0.0/24", 6: "2001:db8:f::/64"}[version])
        self.far = self.far_network[1]
        self.router = lab.router("r")
        self.hosts, self.links, self._networks = {}, {}, {}
        self._lab, self._numbers = lab, itertools.count()
        for name in ("lan", "wan1", "wan2"):
            self.join(name)
        self.router.routes.add(self.default, via=self.host("wan1"))
        self.router.routes.add(self.default, via=self.host("wan2"), table=100)

    def join(self, name, *, like=None, **fields):
        """Adds an interface and a host on it. They get a new network, or the same addresses as `like`."""
        number = next(self._numbers)
        fresh = ip_network(f"192.0.2.{16 * number}/28" if self.version == 4 else f"2001:db8:{number}::/64")
        network = self._networks[name] = self._networks.get(like, fresh)
        own, other = (ip_interface((network[host], network.prefixlen)) for host in (1, 2))
        self.hosts[name] = host = self._lab.host(f"on-{name}")
        self.links[name] = self._lab.link(self.router.at(name, own, **fields), host.at("eth0", other))

    def network(self, interface):
        return self._networks[interface]

    def own(self, interface):
        return self._networks[interface][1]

    def host(self, interface):
        return self._networks[interface][2]

    def error(self, name):
        return ERRORS[name][self.version]

    def packet(self, iif="lan", **fields):
        return udp(**{"src": self.host(iif), "dst": self.far} | fields)

    def trace(self, iif="lan", **fields):
        return self.router.trace(self.packet(iif, **fields), iif=iif)

    def send(self, packet, iif="lan"):
        """Gives the interface and the packet that come of it, or two Nones."""
        self.hosts[iif].send(packet)
        for name, host in self.hosts.items():
            with contextlib.suppress(AssertionError):
                return name, host.expect(timeout=0)
        return None, None

    def fate(self, iif="lan", *, packet=None, **fields):
        """The interface that a packet leaves by, the ICMP error that its sender gets, or None."""
        name, sent = self.send(packet or self.packet(iif, **fields), iif)
        if sent and sent.icmp_type is not None:
            assert name == iif
            return sent.icmp_type, sent.icmp_code
        return name
