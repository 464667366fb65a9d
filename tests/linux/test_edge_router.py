"""routelet as a site's edge router, with a real DHCP client, DHCP server, advertising router and tunnel.

pc --- lan [routelet] wan --- isp --- site        A VXLAN joins routelet's kernel to the site.
"""

import pytest

from routelet._testbed import wait_until
from support.tcp import transfer

pytestmark = pytest.mark.root

CONFIG = """
version = 1

[kernel]
twins = true

[interfaces.lan]
port = "af_packet:eth0"
addresses = ["10.0.0.1/24", "2001:db8::1/64"]

[interfaces.wan]
port = "af_packet:eth1"
mac = "02:00:00:00:00:01"
"""
# udhcpc's own script would also write the machine's resolv.conf.
LEASE_SCRIPT = """#!/bin/sh
[ "$1" = bound ] || exit 0
ip address add "$ip/$mask" dev "$interface" valid_lft "$lease" preferred_lft "$lease"
ip route add default via "$router" dev "$interface" protocol dhcp
"""
LEASED, AUTOCONFIGURED = "192.0.2.100", "2001:db8:1::ff:fe00:1"
SERVERS = "198.51.100.2", "2001:db8:2::2"
BEHIND_THE_TUNNEL = "10.9.0.1", "2001:db8:9::1"
DATA = bytes(range(256)) * 1000


def forward(namespace):
    namespace.sysctl("ipv4/ip_forward", 1)
    namespace.sysctl("ipv6/conf/all/forwarding", 1)


def serve_dhcp_and_advertise(isp):
    server = isp.spawn(
        *("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--port=0", "--leasefile-ro", "--no-ping"),
        *("--interface=eth0", "--log-dhcp", f"--dhcp-range={LEASED},{LEASED},1h"),
        *("--enable-ra", "--dhcp-range=2001:db8:1::,ra-only", "--ra-param=eth0,4"),
    )
    server.wait_ready(lambda: "router advertisement enabled" in server.log(), "dnsmasq")
    return server


def add_tunnel(namespace, remote, near, far, networks):
    namespace.ip(
        f"link add vx0 up mtu 1450 type vxlan id 7 remote {remote} dstport 4789",
        f"address add 10.255.0.{near}/30 dev vx0",
        f"address add fe80::{near}/64 dev vx0",
        f"route add {networks[0]} via 10.255.0.{far}",
        f"route add {networks[1]} via fe80::{far} dev vx0",
    )


def test_a_lan_reaches_the_world_by_a_leased_uplink_and_a_second_site_by_a_tunnel(testbed, tmp_path):
    pc, box, isp, site = map(testbed.namespace, ("pc", "router", "isp", "site"))
    testbed.link(box.at("eth0"), pc.at("eth0", "10.0.0.2/24", "2001:db8::2/64"))
    testbed.link(box.at("eth1"), isp.at("eth0", "192.0.2.1/24", "2001:db8:1::1/64"))
    testbed.link(
        isp.at("eth1", "198.51.100.1/24", "2001:db8:2::1/64"),
        site.at("eth0", "198.51.100.2/24", "2001:db8:2::2/64"),
    )
    pc.ip("route add default via 10.0.0.1", "route add default via 2001:db8::1")
    isp.ip(f"route add 10.0.0.0/24 via {LEASED}", f"route add 2001:db8::/64 via {AUTOCONFIGURED}")
    site.ip("route add default via 198.51.100.1", "route add default via 2001:db8:2::1")
    forward(isp)
    forward(box)
    router = testbed.routelet(box, CONFIG).router

    box.sysctl("ipv6/conf/wan/accept_ra", 2)
    box.sysctl("ipv6/conf/wan/autoconf", 1)
    server = serve_dhcp_and_advertise(isp)
    script = tmp_path / "lease"
    script.write_text(LEASE_SCRIPT)
    script.chmod(0o755)
    box.run("busybox", "udhcpc", "-i", "wan", "-s", script, "-f", "-n", "-q", "-t", 20, "-T", 1)
    assert "broadcast response" not in server.log()

    def learned():
        addresses = {str(each.address.ip) for each in router.addresses.list(dev="wan", owner="kernel")}
        defaults = [route for route in router.routes.list(owner="kernel") if not route.dst.prefixlen]
        return addresses == {LEASED, AUTOCONFIGURED} and len(defaults) == 2

    wait_until(learned, "an address and a default route of each family")
    for address in SERVERS:
        assert transfer(pc, site, address, DATA) == DATA
    assert box.forwarded() == 0

    # A veth would leave segmentation inside the tunnel undone, as no cable does.
    site.run("ethtool", "-K", "eth0", "tx", "off")
    site.ip(*(f"address add {address} dev lo" for address in BEHIND_THE_TUNNEL))
    add_tunnel(box, SERVERS[0], 1, 2, BEHIND_THE_TUNNEL)
    add_tunnel(site, LEASED, 2, 1, ("10.0.0.0/24", "2001:db8::/64"))
    for address, own in zip(BEHIND_THE_TUNNEL, ("10.0.0.2", "2001:db8::2"), strict=True):
        wait_until(lambda to=address: pc.ping(to), "a ping through the tunnel")  # the isp has no route there
        assert transfer(pc, site, address, DATA) == DATA
        assert transfer(site, pc, own, DATA) == DATA
