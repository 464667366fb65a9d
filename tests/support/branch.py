"""The world around the router of docs/examples/two-isps, which a test supplies.

office --+                           +-- wan1 -- isp1 --+
         +-- switch -- trunk [router]                   +-- internet
guest ---+                           +-- wan2 -- isp2 --+
"""

import os
import select
import socket
import struct
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from routelet import _netns
from routelet._testbed import wait_until
from support.tcp import deliver

RECIPE = Path(__file__).parents[2] / "docs/examples/two-isps"
SERVERS = {4: "198.51.100.2", 6: "2001:db8:f::2"}
RESOLVER, WEB_SERVER = "198.51.100.53", ("10.7.10.10", 8443)
DATA = bytes(range(256)) * 1000

_SOL_PACKET, _PACKET_AUXDATA, _PACKET_IGNORE_OUTGOING, _ETH_P_ALL = 263, 8, 23, 3
_AUXDATA = struct.Struct("16xH2x")  # its tp_vlan_tci
_DNSMASQ = ("dnsmasq", "--no-daemon", "--conf-file=/dev/null")
# udhcpc's own script would also write the machine's resolv.conf.
_LEASE_SCRIPT = """#!/bin/sh
[ "$1" = bound ] || exit 0
ip address add "$ip/$mask" dev "$interface"
ip route add default via "$router"
"""


@contextmanager
def _switching(namespace, vlans):
    """Joins the trunk eth0 to each access port vlanN, since the kernel may have no 802.1Q."""

    def run():
        while stop not in (ready := select.select([stop, *vlan_of], [], [])[0]):
            for port in ready:
                with suppress(OSError, KeyError):  # a link is down, or the frame is of no VLAN
                    frame, [(_, _, details)], *_ = port.recvmsg(65536, 64)
                    if vlan := vlan_of[port]:
                        ports[0].send(frame[:12] + struct.pack("!HH", 0x8100, vlan) + frame[12:])
                    elif vlan := _AUXDATA.unpack(details)[0] & 0xFFF:
                        ports[vlan].send(frame)

    with ExitStack() as held:
        ports = {
            n: held.enter_context(namespace.socket(socket.AF_PACKET, socket.SOCK_RAW)) for n in (0, *vlans)
        }
        vlan_of = {port: vlan for vlan, port in ports.items()}
        for vlan, port in ports.items():
            port.setsockopt(_SOL_PACKET, _PACKET_AUXDATA, 1)
            port.setsockopt(_SOL_PACKET, _PACKET_IGNORE_OUTGOING, 1)
            with _netns.entered(namespace.name):  # where Python looks the name up
                port.bind((f"vlan{vlan}" if vlan else "eth0", _ETH_P_ALL))
        held.callback(os.close, stop := os.eventfd(0))
        (thread := threading.Thread(target=run, daemon=True)).start()
        held.callback(thread.join)
        held.callback(os.eventfd_write, stop, 1)
        yield


class Isp:
    """It drops sources that are not its own, as a real one does."""

    def __init__(self, testbed, internet, number, network):
        self.namespace = isp = testbed.namespace(f"isp{number}")
        self._network, self.prefix, self._server = network, f"2001:db8:{number}:", None
        self.addresses = f"{network}.1/24", f"{self.prefix}:1/64"  # for its eth0
        near, far = f"10.0.{number}.1", f"10.0.{number}.2"
        testbed.link(
            isp.at("eth1", f"{near}/30", "fe80::1/64"), internet.at(f"eth{number}", f"{far}/30", "fe80::2/64")
        )
        isp.ip(f"route add default via {far}", "route add default via fe80::2 dev eth1")
        internet.ip(
            f"route add {network}.0/24 via {near} src {SERVERS[4]}",
            f"route add {self.prefix}:/64 via fe80::1 dev eth{number}",
        )
        for key in ("ipv4/ip_forward", "ipv6/conf/all/forwarding", "ipv4/conf/all/rp_filter"):
            isp.sysctl(key, 1)

    def lease(self, host, *options):
        """From now on its only address is this one. `options` are dnsmasq's."""
        if self._server:
            self._server.stop()
        self.leased = f"{self._network}.{host}"
        self._server = server = self.namespace.spawn(
            *(
                *_DNSMASQ,
                "--port=0",
                "--leasefile-ro",
                "--no-ping",
                "--interface=eth0",
                "--dhcp-authoritative",
            ),
            *(f"--dhcp-range={self.leased},{self.leased},1h", *options),
            "--dhcp-broadcast",  # Linux would count an offer to an address that it lacks as forwarded
            *("--enable-ra", f"--dhcp-range={self.prefix}:,ra-only"),
        )
        server.wait_ready(lambda: "router advertisement enabled" in server.log(), "dnsmasq")

    def owns(self, address):
        return address == self.leased or address.startswith(self.prefix)


class Branch:
    """Give the router a link to eth0 of each of `ends`, and then call `start`."""

    def __init__(self, testbed, patience=20):
        self._testbed, self._patience = testbed, patience
        self.internet, self._switch, self.office, self.guest = map(
            testbed.namespace, ("internet", "switch", "office", "guest")
        )
        self.internet.ip(*(f"address add {address} dev lo" for address in (*SERVERS.values(), RESOLVER)))
        self.isps = [Isp(testbed, self.internet, *each) for each in enumerate(("192.0.2", "203.0.113"), 1)]
        self.ends = [
            *(isp.namespace.at("eth0", *isp.addresses) for isp in self.isps),
            self._switch.at("eth0"),
        ]
        self._switch.sysctl("ipv6/conf/default/disable_ipv6", 1)
        for host, vlan in ((self.office, 10), (self.guest, 20)):
            testbed.link(self._switch.at(f"vlan{vlan}"), host.at("eth0"))
            host.run("ethtool", "-K", "eth0", "tx", "off")  # the switch passes only whole frames

    def start(self, *options):
        self._testbed.enter_context(_switching(self._switch, (10, 20)))
        self.internet.spawn(*_DNSMASQ, "--no-resolv", "--no-hosts", f"--address=/example.com/{SERVERS[4]}")
        self.isps[0].lease(100, *options)
        self.isps[1].lease(100, "--dhcp-option=option:mtu,1492", *options)

    def configure_hosts(self):
        """Once the router's dnsmasq runs. Only the web server's IPv4 address is fixed."""
        script = self.guest.directory / "lease"
        script.write_text(_LEASE_SCRIPT)
        for host in (self.office, self.guest):
            host.ip("link set eth0 down", "link set eth0 up")  # to solicit a router
        self.office.ip(f"address add {WEB_SERVER[0]}/24 dev eth0", "route add default via 10.7.10.1")
        script.chmod(0o755)
        self.guest.run("busybox", "udhcpc", "-i", "eth0", "-s", script, "-f", "-n", "-q", "-t", 50, "-T", 1)
        for host in (self.office, self.guest):
            wait_until(lambda at=host: self.address(at, 6), "an address by SLAAC", self._patience)

    @staticmethod
    def address(host, version):
        links = host.ip_json(f"-{version} address show dev eth0 scope global")
        return next((each["local"] for link in links for each in link["addr_info"] if each), None)

    def source(self, host, version):
        """The address from which the Internet gets `host`'s upload."""
        source, data = deliver(host, self.internet, (SERVERS[version], 0), DATA, timeout=self._patience)
        assert data == DATA
        return source

    def visit(self, isp):
        """The address from which the office's web server gets an upload to this ISP's lease."""
        source, data = deliver(
            self.internet, self.office, WEB_SERVER, DATA, dial=(isp.leased, 443), timeout=self._patience
        )
        assert data == DATA
        return source

    def resolve(self, host, server):
        return host.run("busybox", "nslookup", "-type=a", "www.example.com", server).stdout
