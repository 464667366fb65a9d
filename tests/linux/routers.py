"""Two routers with the same interfaces, addresses and neighbours: a forwarding kernel, and routelet.

Each has a namespace, in which an operator's commands run, and another that holds the far ends of its links.
"""

import contextlib
import fcntl
import os
import re
import select
import shlex
import socket
import struct
from pathlib import Path

import tomli_w
from scapy.layers.inet import IP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether
from scapy.packet import Raw

from linux.network import LINKS, ROUTER, V4, V6, Frame, Host
from routelet import _netns
from routelet._cli import main
from routelet._testbed import wait_until
from support.twins import PROTOCOL

_ALL_PROTOCOLS = 0x0003
_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
_SENTINEL_LINK, _SENTINEL_MAC = "sentinel", "02:00:00:00:00:01"
# IS-IS reaches a twin, and no route, firewall or sysctl has a say in it.
_SENTINEL = bytes.fromhex("020000000001 020000000002 002e fefe03") + bytes(43)
_SYSCTLS = {
    "ipv4/ip_forward": 1,
    "ipv6/conf/all/forwarding": 1,
    "ipv4/icmp_ratemask": 0,
    "ipv6/icmp/ratemask": "\n",
    "ipv6/auto_flowlabels": 0,
    **{f"ipv4/conf/{scope}/send_redirects": 0 for scope in ("all", "default")},
    **{f"ipv{version}/conf/default/ignore_routes_with_linkdown": 1 for version in (4, 6)},
}
_NEIGHBOURS = [*V4.hosts, *V6.hosts]


def _own(link):
    return [Host(version, link, ROUTER) for version in (4, 6)]


def _batch(namespace, commands):
    return namespace.run("ip", "-batch", "-", stdin="".join(f"{command}\n" for command in commands)).stdout


def _packet_socket(namespace, device, protocol=_ALL_PROTOCOLS):
    opened = namespace.socket(socket.AF_PACKET, socket.SOCK_RAW)
    opened.bind((device, protocol))
    return opened


def _ip_packet(data):
    return (IP if data[0] >> 4 == 4 else IPv6)(data)


class Router(contextlib.ExitStack):
    """A place is where frames are sent and seen: a link's far end, or the router's tun device or socket."""

    def __init__(self, testbed, label, devices):
        """`devices` has the words that make the router's end of each link."""
        super().__init__()
        self.label = label
        self.box, self.wires = testbed.namespace(label), testbed.namespace(f"{label}-wires")
        self.wires.sysctl("ipv6/conf/default/disable_ipv6", 1)
        for key, value in _SYSCTLS.items():
            self.box.sysctl(key, value)
        # Linux is up to a second late with the carrier of a veth whose ends have the same index.
        _batch(
            self.box,
            (
                f"link add {words} up index {index} type veth peer {link} netns {self.wires.name}"
                for index, (link, words) in enumerate(devices.items(), 100)
            ),
        )
        _batch(self.wires, (f"link set {link} up" for link in devices))
        self._places, self._visitors = {}, self.enter_context(contextlib.ExitStack())
        for link in LINKS:
            self._places[link] = self.enter_context(_packet_socket(self.wires, link)), Ether
        self._sentinels = []

    def _finish(self, sentinels=True):
        def running():
            links = (link for end in (self.box, self.wires) for link in end.ip_json("link"))
            return all(link["operstate"] == "UP" for link in links if "link_netnsid" in link)

        wait_until(lambda: running() and not self.box.ip("address show tentative"), "carrier on every link")
        for namespace in (self.wires, self.box) if sentinels else ():
            self._sentinels.append(self.enter_context(_packet_socket(namespace, _SENTINEL_LINK)))
            self._sentinels[-1].settimeout(30)

    def _visit(self, name, file, decode):
        self._places[name] = self._visitors.enter_context(file), decode
        self._visitors.callback(self._places.pop, name)

    def add_tun(self, name):
        with _netns.entered(self.box.name):
            device = Path("/dev/net/tun").open("r+b", buffering=0)  # noqa: SIM115
        fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH", name.encode(), _TUN_WITHOUT_HEADER))
        self._visit(name, device, _ip_packet)

    def add_wire(self, name):
        self.box.ip(f"link add {name} up type veth peer {name} netns {self.wires.name}")
        self._visitors.callback(self.box.ip, f"link delete {name}")
        self.wires.ip(f"link set {name} up")
        self._visit(name, _packet_socket(self.wires, name), Ether)

    def add_packet_socket(self, name, device, protocol):
        self._visit(name, _packet_socket(self.box, device, protocol), Ether)

    def add_udp_socket(self, name, version, port, group=None, device=None):
        family = socket.AF_INET if version == 4 else socket.AF_INET6
        opened = self.box.socket(family, socket.SOCK_DGRAM)
        self._visit(name, opened, Raw)
        opened.bind(("", port))
        if group:
            index = struct.pack("i", self.box.ip_json(f"link show {device}")[0]["ifindex"])
            address = socket.inet_pton(family, group)
            if version == 4:
                opened.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, address + bytes(4) + index)
            else:
                opened.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, address + index)

    def close_added_places(self):
        self._visitors.close()

    def send(self, frame):
        self.send_bytes(frame.place, bytes(frame.data))

    def send_bytes(self, place, data):
        with contextlib.suppress(OSError):  # a veth says that its peer is down, or its MTU too small
            os.write(self._places[place][0].fileno(), data)

    def receive(self):
        return [Frame(place, self._places[place][1](data)) for place, data in self.receive_bytes()]

    def receive_bytes(self):
        """What has arrived. Sentinels go to the kernel and back first, so that nothing is on its way."""
        for _ in range(3):  # one may overtake a frame at each queue: to the kernel, from it, and to the port
            for sender, receiver in zip(self._sentinels, self._sentinels[::-1], strict=True):
                sender.send(_SENTINEL)
                while receiver.recv(2048) != _SENTINEL:
                    pass
        frames = []
        for place, (file, _) in sorted(self._places.items()):
            while select.select([file], [], [], 0)[0]:
                with contextlib.suppress(OSError):  # as a socket says once that its link went down
                    frames.append((place, os.read(file.fileno(), 2048)))
        return frames

    def read_sysctl(self, key):
        with _netns.entered(self.box.name):
            return Path("/proc/sys/net", key).read_text()


class Linux(Router):
    def __init__(self, testbed, label="linux"):
        macs = {link: _own(link)[0].mac for link in LINKS} | {_SENTINEL_LINK: _SENTINEL_MAC}
        super().__init__(testbed, label, {link: f"{link} address {mac}" for link, mac in macs.items()})
        _batch(
            self.box,
            [f"address add {own.interface} dev {link}" for link in LINKS for own in _own(link)]
            + [f"neighbour add {host} dev {host.link} lladdr {host.mac}" for host in _NEIGHBOURS]
            + [f"route add default via {ip.isp} metric 100" for ip in (V4, V6)],
        )
        self._finish()

    def configure(self, command):
        self.box.run("ip", *shlex.split(command))

    def state(self):
        shown = ("address", "route show table all", "rule", "nexthop", "neighbour show nud permanent")
        text = _batch(self.box, (*shown, "neighbour show proxy", "neighbour show nud incomplete"))
        return sorted(re.sub(r"qdisc \S+", "", text + self.box.ip("-6 rule")).splitlines())


class Routelet(Router):
    def __init__(self, testbed, twins=True):
        ports = {link: f"eth{n}" for n, link in enumerate([*LINKS, _SENTINEL_LINK])}
        super().__init__(testbed, "routelet", ports)
        interfaces = {
            link: {"port": f"af_packet:{port}", "mac": _SENTINEL_MAC} for link, port in ports.items()
        }
        for link in LINKS:
            interfaces[link] |= {
                "mac": _own(link)[0].mac,
                "addresses": [str(a.interface) for a in _own(link)],
            }
        config = {
            "version": 1,
            "kernel": {"twins": True, "devices": ["br0"]} if twins else {},
            "interfaces": interfaces,
            "neighbours": [{"dst": str(host), "dev": host.link, "lladdr": host.mac} for host in _NEIGHBOURS],
            "routes": [{"dst": "default", "via": str(ip.isp), "metric": 100} for ip in (V4, V6)],
        }
        self.daemon = testbed.routelet(self.box, tomli_w.dumps(config))
        self.router = self.daemon.router
        if twins:
            defaults = ("-4 route show default", "-6 route show default")
            wait_until(lambda: self.box.ip(*defaults).count("default") == 2, "the routes to be exported")
        self._finish(sentinels=twins)

    def configure(self, command):
        assert main(["--socket", str(self.daemon.socket), *shlex.split(command)]) == 0, command

    def state(self):
        router = self.router
        objects = [*router.routes.list(table="all"), *router.addresses, *router.interfaces]
        rules = [f"rule {rule.family} {rule.priority}" for rule in router.rules]
        neighbours = router.neighbours.list(state="permanent")
        exports = _batch(
            self.box, (f"route show table all protocol {PROTOCOL}", "neighbour show nud permanent")
        )
        return {*map(repr, objects + neighbours), *rules, *router.status().warnings, *exports.splitlines()}
