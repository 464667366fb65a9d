"""Twins mirror the model's interfaces, carry the router's own traffic, and go when it does."""

import os
import socket
import sys

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import ICMPv6ND_RA, ICMPv6NDOptPrefixInfo, IPv6
from scapy.layers.l2 import ARP, Dot1Q, Ether

from routelet._testbed import TestbedError, wait_until
from support.tcp import transfer
from support.twins import CONFIG, addresses, becomes, exported_routes, lines, link

pytestmark = pytest.mark.root

ETH_P_ALL = 3
LOOPBACK = """
[interfaces.lo]
addresses = ["203.0.113.1/32", "2001:db8:ffff::1/128"]
"""
EXPORTS = """
[[routes]]
dst = "198.51.100.0/24"
type = "blackhole"

[[rules]]
priority = 100
dport = 53
table = 200
"""


def model_addresses(router, name):
    return {str(each.address) for each in router.addresses.list(dev=name)}


def state(namespace):
    return lines(namespace, "-4 rule", "-6 rule", "address show lo", "-4 route show table all", "-brief link")


def wire(namespace):
    raw = namespace.socket(socket.AF_PACKET, socket.SOCK_RAW)
    raw.bind(("eth0", ETH_P_ALL))
    raw.settimeout(20)
    return raw


def test_a_twin_has_its_interfaces_name_mac_mtu_and_addresses(net):
    router = net.start('mtu = 1400\nmac = "02:00:00:00:00:07"')
    assert router.status().twins == ("lan", "wan")
    twin = link(net.box, "wan")
    assert (twin["address"], twin["mtu"]) == ("02:00:00:00:00:07", 1400)
    assert addresses(net.box, "wan") == {"192.0.2.1/24", "2001:db8:1::1/64", "fe80::ff:fe00:7/64"}
    assert link(net.box, "lan")["address"] == router.interfaces.find("lan").mac
    becomes(net.warnings, ())


def test_twins_follow_changes_to_the_model(net):
    router = net.start()
    with router.transaction() as tx:
        tx.interfaces.set("wan", mtu=1300, mac="02:00:00:00:00:08")
        tx.addresses.delete("192.0.2.1/24", dev="wan")
        tx.addresses.add("192.0.2.9/25", dev="wan")
        tx.interfaces.add("loop1", addresses=["203.0.113.7/32"])
    becomes(lambda: addresses(net.box, "wan"), model_addresses(router, "wan"))
    becomes(lambda: addresses(net.box, "loop1"), {"203.0.113.7/32"})
    assert (link(net.box, "wan")["address"], link(net.box, "wan")["mtu"]) == ("02:00:00:00:00:08", 1300)

    router.interfaces.set("lan", up=False)
    becomes(lambda: "UP" in link(net.box, "lan")["flags"], False)
    router.interfaces.set("lan", up=True)
    becomes(lambda: "LOWER_UP" in link(net.box, "lan")["flags"], True)
    becomes(lambda: addresses(net.box, "lan"), model_addresses(router, "lan"))

    router.interfaces.delete("wan")
    becomes(lambda: link(net.box, "wan"), {})
    assert router.status().twins == ("lan", "loop1")
    becomes(net.warnings, ())


def test_a_twin_has_its_ports_carrier(net):
    net.start()
    net.b.ip("link set eth0 down")
    becomes(lambda: "NO-CARRIER" in link(net.box, "wan")["flags"], True)
    net.b.ip("link set eth0 up")
    becomes(lambda: link(net.box, "wan")["operstate"], "UP")


def test_ipv6_returns_when_the_mtu_allows_it_again(net):
    router = net.start()
    router.interfaces.set("wan", mtu=1000, addresses=["192.0.2.1/24"])
    becomes(lambda: addresses(net.box, "wan"), {"192.0.2.1/24"})
    router.interfaces.set("wan", mtu=1500)
    becomes(lambda: addresses(net.box, "wan"), model_addresses(router, "wan"))
    assert net.box.run("cat", "/proc/sys/net/ipv6/conf/wan/accept_ra").stdout == "0\n"
    assert router.addresses.count(owner="kernel") == 0


@pytest.mark.parametrize("damage", ["link delete wan", "link set wan mtu 1200", "address flush dev wan"])
def test_a_damaged_twin_is_put_right(net, damage):
    router = net.start('[[routes]]\ndst = "198.51.100.0/24"\nvia = "192.0.2.2"')
    net.box.ip(damage)
    becomes(lambda: addresses(net.box, "wan"), model_addresses(router, "wan"))
    becomes(lambda: exported_routes(net.box), {"198.51.100.0/24 via 192.0.2.2 dev wan"})
    assert link(net.box, "wan")["mtu"] == 1500
    wait_until(lambda: net.box.ping("192.0.2.2"), "the twin to carry traffic")


def test_a_change_to_a_twin_is_the_interfaces_unless_the_router_refuses_it(net):
    router = net.start()
    net.box.ip("link set wan down mtu 1400")
    becomes(lambda: [(wan.up, wan.mtu) for wan in router.interfaces.list(name="wan")], [(False, 1400)])
    net.box.ip("link set lan mtu 9000")
    wait_until(lambda: "a change to the twin lan (mtu = 9000) is undone" in net.daemon.log(), "the refusal")
    becomes(lambda: link(net.box, "lan")["mtu"], 1500)


def test_an_mtu_too_small_for_ipv6_costs_no_ipv4_route_and_no_setting(net):
    router = net.start()
    router.addresses.delete("2001:db8::1/64", dev="lan")
    net.box.ip("route add default via 192.0.2.2", "link set wan mtu 1200", "link set lan mtu 1200")
    becomes(lambda: (link(net.box, "wan")["mtu"], router.interfaces.find("lan").mtu), (1500, 1200))
    net.box.ip("link set lan mtu 1500")
    paths = [f"/proc/sys/net/ipv6/conf/{name}/accept_ra" for name in ("lan", "wan")]
    becomes(lambda: net.box.run("cat", *paths).stdout.split(), ["0", "0"])
    assert net.box.ip("route show default")


def test_addresses_return_when_ipv6_is_enabled_again(net):
    router = net.start()
    net.box.sysctl("ipv6/conf/wan/disable_ipv6", 1)
    net.warning("disable_ipv6")
    net.box.sysctl("ipv6/conf/wan/disable_ipv6", 0)
    becomes(lambda: addresses(net.box, "wan"), model_addresses(router, "wan"))


def test_an_address_with_nodad_is_used_though_another_host_has_it(net):
    router = net.start()
    net.box.ip("address add 2001:db8::2/64 dev lan nodad", "address add 2001:db8:1::2/64 dev wan")
    becomes(lambda: [each.dev for each in router.addresses.list(duplicate=True)], ["wan"])


def test_an_export_that_a_program_deletes_is_put_back_with_a_line_in_the_log(net):
    net.start('[[routes]]\ndst = "198.51.100.0/24"\nvia = "192.0.2.2"')
    becomes(lambda: len(exported_routes(net.box)), 1)
    net.box.ip("route delete 198.51.100.0/24")
    wait_until(lambda: "one of the router's routes was deleted" in net.daemon.log(), "the line")
    becomes(lambda: len(exported_routes(net.box)), 1)


def test_an_interface_that_is_deleted_and_added_at_once_keeps_a_working_twin(net):
    router = net.start()
    router.interfaces.add("v5", parent="wan", vlan=5)
    becomes(lambda: "LOWER_UP" in link(net.box, "v5").get("flags", ()), True)
    old = link(net.box, "v5")["ifindex"]
    router.interfaces.delete("v5")
    router.interfaces.add("v5", parent="wan", vlan=6, addresses=["10.6.0.1/24"])
    wait_until(lambda: link(net.box, "v5").get("ifindex", old) != old, "a new twin")
    becomes(lambda: "LOWER_UP" in link(net.box, "v5").get("flags", ()), True)
    becomes(lambda: "10.6.0.1/24" in addresses(net.box, "v5"), True)
    with wire(net.b) as raw, net.box.socket(kind=socket.SOCK_DGRAM) as sender:
        sender.sendto(b"hello", ("10.6.0.2", 9))
        wait_until(lambda: getattr(Ether(raw.recv(2000)), "pdst", None) == "10.6.0.2", "the kernel's ARP")


def test_ping_and_tcp_reach_the_routers_own_addresses_and_leave_from_them(net):
    net.start(LOOPBACK)
    data = os.urandom(1_000_000)
    for own in ("10.0.0.1", "192.0.2.1", "203.0.113.1", "2001:db8::1", "2001:db8:ffff::1"):
        host = "2001:db8::2" if ":" in own else "10.0.0.2"
        wait_until(lambda own=own: net.a.ping(own), f"an echo from {own}")
        wait_until(lambda own=own, host=host: net.box.ping(host, "-I", own), f"an echo to {own}")
        assert transfer(net.a, net.box, own, data) == data
        assert transfer(net.box, net.a, host, data) == data
    assert net.router.stats().delivered > 0


def test_transit_traffic_never_reaches_a_twin(net):
    router = net.start()
    net.box.sysctl("ipv4/ip_forward", 1)
    assert transfer(net.a, net.b, "192.0.2.2", bytes(500_000)) == bytes(500_000)
    assert router.stats().forwarded > 0
    assert net.box.forwarded() == 0


def test_a_vlans_twin_speaks_untagged_and_its_wire_tagged(net):
    router = net.start('[interfaces.guest]\nparent = "lan"\nvlan = 20\naddresses = ["10.0.20.1/24"]')
    mac, peer = router.interfaces.find("guest").mac, "02:00:00:00:00:20"
    tagged = Ether(src=peer, dst=mac) / Dot1Q(vlan=20)
    with wire(net.a) as raw, net.box.socket(kind=socket.SOCK_DGRAM) as server:
        raw.setsockopt(263, 8, 1)  # SOL_PACKET, PACKET_AUXDATA: the kernel moves a tag out of its frame

        def receive(layer):
            while True:
                frame, ancillary, _, _ = raw.recvmsg(2000, 100)
                if layer in Ether(frame):
                    return Ether(frame), int.from_bytes(ancillary[0][2][16:18], sys.byteorder)

        server.settimeout(20)
        server.bind(("10.0.20.1", 7777))
        raw.send(bytes(tagged / IP(src="10.0.20.2", dst="10.0.20.1") / UDP(sport=5555, dport=7777) / b"in"))
        assert server.recvfrom(100) == (b"in", ("10.0.20.2", 5555))

        server.sendto(b"out", ("10.0.20.2", 5555))
        request, vlan = receive(ARP)
        assert (request.pdst, vlan) == ("10.0.20.2", 20)
        raw.send(bytes(tagged / ARP(op=2, hwsrc=peer, psrc="10.0.20.2", hwdst=mac, pdst="10.0.20.1")))
        reply, vlan = receive(UDP)
        assert (reply.dst, reply.load, vlan) == (peer, b"out", 20)


def test_a_router_advertisement_reaches_programs_but_configures_nothing(net):
    router = net.start()
    advertisement = (
        Ether(src="02:00:00:00:00:02", dst="33:33:00:00:00:01")
        / IPv6(src="fe80::2", dst="ff02::1")
        / ICMPv6ND_RA(routerlifetime=600)
        / ICMPv6NDOptPrefixInfo(prefix="2001:db8:bad::")
    )
    with wire(net.a) as raw, net.box.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6) as icmp:
        icmp.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lan")
        icmp.settimeout(20)
        raw.send(bytes(advertisement))
        wait_until(lambda: icmp.recv(2000)[0] == ICMPv6ND_RA().type, "the advertisement")
    assert lines(net.box, "-6 route show default dev lan") == []
    assert addresses(net.box, "lan") == model_addresses(router, "lan")
    assert router.addresses.count(owner="kernel") == 0


def test_sigterm_takes_back_all_that_was_added_and_nothing_else(net):
    net.box.ip("address add 203.0.113.9/32 dev lo", "rule add pref 100 from 10.9.0.0/16 lookup 9")
    net.box.ip("route add blackhole 198.18.0.0/15")
    before = state(net.box)
    net.start(LOOPBACK + EXPORTS)
    assert state(net.box) != before
    assert net.daemon.stop() == 0
    assert state(net.box) == before
    assert exported_routes(net.box) == set()


def test_a_restart_clears_what_a_crash_left(net):
    net.start(LOOPBACK + EXPORTS)
    net.daemon.process.kill()
    net.daemon.process.wait()
    assert exported_routes(net.box) == {"blackhole 198.51.100.0/24"}
    router = net.start()
    assert exported_routes(net.box) == set()
    assert lines(net.box, "-4 rule show pref 100", "-6 rule show pref 100") == []
    assert addresses(net.box, "lo") == {"127.0.0.1/8", "::1/128"}
    assert router.addresses.count(dev="lo") == router.rules.count(owner="kernel") == 0


def test_twins_can_live_in_another_namespace_under_their_ports_names(net, testbed):
    home = testbed.namespace("home")
    home.ip("link set lo down")
    config = CONFIG.format(kernel=f'netns = "{home.name}"', rest="").replace(".lan]", ".eth0]")
    testbed.routelet(net.box, config)
    assert link(net.box, "wan") == {}
    assert "UP" in link(home, "lo")["flags"]
    assert transfer(net.a, home, "10.0.0.1", b"hello") == b"hello"


def test_a_name_that_is_taken_stops_the_start_and_leaves_nothing(net):
    net.box.ip("tuntap add wan mode tap")
    with pytest.raises(
        TestbedError, match=r"status 1: routelet: interfaces.wan: .*called wan already[^\n]*$"
    ):
        net.start(LOOPBACK + EXPORTS)
    assert link(net.box, "lan") == {}
    assert addresses(net.box, "lo") == {"127.0.0.1/8", "::1/128"}
    assert exported_routes(net.box) == set()


def test_a_name_that_is_taken_later_is_a_warning_until_it_is_free(net):
    router = net.start()
    net.box.ip("tuntap add loop1 mode tap")
    router.interfaces.add("loop1")
    net.warning("called loop1 already")
    net.box.ip("link delete loop1")
    becomes(lambda: (router.status().twins, net.warnings()), (("lan", "loop1", "wan"), ()))


def test_a_missing_namespace_is_named_with_its_cure(net):
    with pytest.raises(TestbedError, match=f"kernel.netns: .*`ip netns add {net.box.name}-none`$"):
        net.start(kernel=f'netns = "{net.box.name}-none"')


def test_a_second_router_cannot_share_the_namespace(net, testbed):
    net.start(EXPORTS)
    with pytest.raises(TestbedError, match="holds the twins of another router"):
        testbed.routelet(net.box, "version = 1\n[kernel]\ntwins = true")
    assert exported_routes(net.box) == {"blackhole 198.51.100.0/24"}


def test_a_missing_privilege_is_one_line(testbed, tmp_path):
    (tmp_path / "config.toml").write_text("version = 1\n[kernel]\ntwins = true")
    result = testbed.namespace("r").run(
        *("env", f"LD_PRELOAD={os.getenv('LD_PRELOAD', '')}", "setpriv", "--bounding-set=-net_admin"),
        *(sys.executable, "-m", "routelet", "--socket", tmp_path / "api", "run", tmp_path / "config.toml"),
        check=False,
    )
    assert result.returncode == 1
    assert result.stderr.splitlines() == [
        "routelet: kernel.twins: twins need CAP_NET_ADMIN; run as root, or set kernel.twins = false"
    ]
