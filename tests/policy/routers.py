"""Linux and routelet, each set up as a scenario says. Both answer a frame with the frames that it causes."""

import contextlib
import os
import socket

from pyroute2.netlink import NLM_F_CREATE
from pyroute2.netlink.rtnl import RTM_NEWRULE

from policy.scenario import DEAD_LINK, INTERFACES, LINKS, LOOPBACK_ADDRESSES, NEIGHBOURS, Frame
from routelet import _netns
from routelet._daemon.kernel.netlink import Netlink, Request
from routelet._daemon.kernel.rules import _encode
from routelet._testbed.process import wait_until
from routelet.model._text import route_text
from support.rig import Rig

_ALL_PROTOCOLS = 0x0003
_SENTINEL_TYPE = 0x88B5  # for local experiments
_SENTINEL = bytes.fromhex("020000000400 020000000401") + _SENTINEL_TYPE.to_bytes(2) + bytes(46)
_SYSCTLS = {
    "ipv4/ip_forward": 1,
    "ipv4/icmp_ratemask": 0,
    "ipv6/icmp/ratemask": "\n",
    "ipv6/conf/all/forwarding": 1,
    **{f"ipv4/conf/{scope}/send_redirects": 0 for scope in ("all", "default")},
    **{f"ipv{version}/conf/default/ignore_routes_with_linkdown": 1 for version in (4, 6)},
}


class Linux(contextlib.ExitStack):
    """A namespace that routes, with all its links leading to one that only listens."""

    def __init__(self, testbed, scenario):
        super().__init__()
        self._router, self._hosts = testbed.namespace("router"), testbed.namespace("hosts")
        self._hosts.sysctl("ipv6/conf/default/disable_ipv6", 1)
        for key, value in _SYSCTLS.items():
            self._router.sysctl(key, value)
        self._add_links()
        for version in (4, 6):
            routes = (route for route in scenario.routes if route.dst.version == version)
            _batch(self._router, (f"route add {route_text(route)}" for route in routes), f"-{version}")
            if not scenario.keeps_rule_0:
                self._router.ip(f"-{version} rule delete priority 0")
        self._add_rules(scenario.rules)
        self._hosts.ip(f"link set {DEAD_LINK} down")
        wait_until(lambda: "linkdown" in self._router.ip(f"-6 route show dev {DEAD_LINK}"), "a link to die")

        self._socket = self.enter_context(
            self._hosts.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_ALL_PROTOCOLS))
        )
        self._socket.settimeout(30)
        # Frames keep their order only within one CPU's backlog.
        cpus = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [sorted(cpus)[os.getpid() % len(cpus)]])
        self.callback(os.sched_setaffinity, 0, cpus)

    def _add_links(self):
        commands, chains = [], []
        for link in INTERFACES:
            peer = f"peer name {link.name} netns {self._hosts.name}"
            commands.append(f"link add {link.name} up address {link.mac} mtu {link.mtu} type veth {peer}")
            commands += [f"address add {address} dev {link.name}" for address in link.addresses]
            chains.append(f"""chain {link.name} {{
                type filter hook ingress device {link.name} priority 0
                ether type {_SENTINEL_TYPE} fwd to {link.name}
                meta mark set {link.fwmark}
            }}""")
        commands += [f"address add {own} dev lo noprefixroute" for own in LOOPBACK_ADDRESSES.values()]
        _batch(self._router, commands)
        _batch(self._hosts, (f"link set {link} up" for link in LINKS))
        _batch(self._router, (f"neighbour add {n.dst} dev {n.dev} lladdr {n.lladdr}" for n in NEIGHBOURS))
        self._router.run("nft", "-f", "-", stdin="\n".join(["table netdev marks {", *chains, "}\n"]))

        def running():
            links = (
                link for end in (self._router, self._hosts) for link in end.ip_json("link show type veth")
            )
            settling = self._router.ip("address show tentative")
            return all(link["operstate"] == "UP" for link in links) and not settling

        wait_until(running, "carrier on every link")

    def _add_rules(self, rules):
        """By netlink, since Debian's `ip` knows neither dscp nor flowlabel."""
        requests = [
            Request(RTM_NEWRULE, _encode(rule, family), NLM_F_CREATE)
            for rule in rules
            for family in ("inet", "inet6")
            if rule.family in (family, None)
        ]
        with _netns.entered(self._router.name), contextlib.closing(Netlink()) as netlink:
            assert not netlink.send(requests)

    def answer(self, frame):
        """A sentinel follows the frame and is bounced back, so whatever has not come by then never will."""
        for data in (frame.data, _SENTINEL):
            self._socket.sendto(data, (frame.iif, 0))
        caused = []
        while True:
            data, (link, *_) = self._socket.recvfrom(2048)
            if data == _SENTINEL:
                return caused
            if not _is_chatter(data):
                caused.append(Frame(link, data))


def _batch(namespace, commands, *options):
    namespace.run("ip", *options, "-batch", "-", stdin="".join(f"{command}\n" for command in commands))


def _is_chatter(data):
    """Multicast, or a redirect, which Linux has no switch for in IPv6."""
    return data[0] & 1 or (data[12:14], data[20], data[54:55]) == (b"\x86\xdd", 58, b"\x89")


class Routelet(Rig):
    def __init__(self, scenario):
        super().__init__(icmp_errors_per_second=1_000_000)
        self._links = {
            link.name: self.plug(link.name, *link.addresses, mac=link.mac, mtu=link.mtu, fwmark=link.fwmark)
            for link in INTERFACES
        }
        with self.router.transaction() as tx:
            for own in LOOPBACK_ADDRESSES.values():
                tx.addresses.add(own, dev="lo")
            for neighbour in NEIGHBOURS:
                tx.neighbours.add(neighbour)
            tx.routes.sync(scenario.routes)
            tx.rules.sync(scenario.rules)
            if not scenario.keeps_rule_0:
                tx.rules.delete(priority=0)
        self._links[DEAD_LINK].set_up(False)

    def answer(self, frame):
        self._links[frame.iif].port.send(frame.data)
        self.advance(0.0001)
        sent = (
            Frame(name, data) for name, far in self._links.items() for data in iter(far.port.receive, None)
        )
        return [each for each in sent if not _is_chatter(each.data)]
