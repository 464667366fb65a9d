"""Where the slow path is routelet's own: management devices, and what the kernel's tables lack."""

import socket

import pytest

from routelet import Route
from routelet._testbed import wait_until
from routelet.packet import udp
from support.twins import becomes, exported_routes

pytestmark = pytest.mark.root

# Only the kernel has helpers, so this sends all transit there.
FIREWALL = """table inet t {
    ct helper h { type "tftp" protocol udp; }
    chain c { type filter hook forward priority 0; udp dport 69 ct helper set "h"; }
}"""
FAR, FARTHER = "198.18.0.1", "198.18.1.1"


def fate(net, dst=FAR, **fields):
    trace = net.router.trace(udp(src="10.0.0.2", dst=dst, **fields), iif="lan")
    return trace.reason or trace.verdict


def add_management(net):
    net.testbed.link(
        net.box.at("mgmt", "172.16.0.1/24"), net.testbed.namespace("m").at("eth0", "172.16.0.2/24")
    )
    net.box.ip("route add default via 172.16.0.2 metric 900")


def test_transit_never_leaves_by_management_or_takes_a_wider_route_in_its_place(net):
    add_management(net)
    router = net.start()
    assert (fate(net, "172.16.0.2"), fate(net)) == ("management", "no_route")
    router.routes.add("default", via="192.0.2.2")
    assert not net.a.ping("172.16.0.2")
    net.warning("add it to `kernel.devices`")
    router.routes.add("172.16.0.0/24", via="192.0.2.2", metric=5000)
    assert [fate(net, host) for host in ("172.16.0.1", "172.16.0.2")] == ["forward"] * 2


def test_status_says_when_ip_forward_blocks_the_slow_path_or_opens_management(net):
    add_management(net)
    net.start()
    net.box.sysctl("ipv4/ip_forward", 1)
    net.box.run("nft", FIREWALL)
    net.warning("all transit takes the slow path, because the rule `udp dport 69 ct helper set")
    net.warning("set net.ipv6.conf.all.forwarding to 1")
    net.warning(
        "net.ipv4.ip_forward lets the kernel forward the slow path's packets to the management device mgmt"
    )
    assert net.a.ping("192.0.2.2", "-W30")
    wait_until(lambda: net.router.stats().slow_path >= 2, "the count")
    net.box.run("nft", "flush ruleset")
    becomes(net.warnings, ())
    assert fate(net, "192.0.2.2") == "forward"


def test_a_firewall_that_is_there_at_the_start_holds_from_the_start(net):
    net.box.run("nft", FIREWALL)
    net.start()
    assert fate(net, "192.0.2.2") == "kernel"


def test_a_packet_whose_route_was_not_exported_is_dropped(net):
    net.box.run("nft", FIREWALL)
    router = net.start('[[routes]]\ndst = "default"\nvia = "192.0.2.2"')
    router.routes.sync([Route("198.18.0.0/24", via="10.0.0.9")])
    assert (fate(net), fate(net, FARTHER)) == ("not_in_kernel", "kernel")
    assert not net.a.ping(FAR)
    net.warning("dropped as not_in_kernel")


def test_a_packet_whose_route_passed_the_export_limit_is_dropped_until_there_is_room(net):
    net.box.run("nft", FIREWALL)
    router = net.start(kernel="export_limit = 1")
    for host in (FAR, FARTHER):
        router.routes.add(host, via="192.0.2.2")
    becomes(lambda: (fate(net), fate(net, FARTHER)), ("kernel", "not_in_kernel"))
    router.routes.delete(FAR)
    becomes(lambda: fate(net, FARTHER), "kernel")


def test_a_packet_whose_route_the_kernel_refused_is_dropped(net):
    net.box.run("nft", FIREWALL)
    router = net.start()
    net.box.ip(f"route add {FAR} via 10.0.0.9")
    router.routes.add(FAR, via="192.0.2.2")
    net.warning(f"the kernel refused the route to {FAR}")
    becomes(lambda: fate(net), "not_in_kernel")


def test_an_exported_route_beats_in_the_kernel_what_it_beats_in_the_router(net):
    router = net.start()
    router.routes.add(FAR, via="192.0.2.2", metric=100)
    wait_until(lambda: exported_routes(net.box), "the export")
    net.box.ip(f"route add {FAR} via 10.0.0.9 metric 200")
    becomes(lambda: exported_routes(net.box), {f"{FAR} via 192.0.2.2 dev wan metric 100"})


def test_the_slow_path_carries_nothing_while_the_kernel_has_a_default_rule_that_the_router_lacks(net):
    net.box.run("nft", FIREWALL)
    router = net.start()
    router.rules.add(priority=100, dst="192.0.2.0/24", table="main")
    router.rules.delete(priority=32766)
    becomes(lambda: fate(net, "192.0.2.2"), "not_in_kernel")


def test_a_vrfs_firewall_diverts_that_vrf_alone_and_the_routers_rules_still_hold_there(net, testbed):
    red = testbed.namespace("red")
    red.run("nft", FIREWALL)
    router = net.start(f'vrf = "red"\n[vrfs.red]\ntable = 10\nnetns = "{red.name}"')

    def in_red():
        trace = router.trace(udp(src="192.0.2.2", dst="192.0.2.3"), iif="wan")
        return trace.reason or trace.verdict

    assert (in_red(), fate(net, "10.0.0.3")) == ("kernel", "forward")
    router.rules.add(priority=10, dst="192.0.2.3", type="blackhole")
    assert in_red() == "blackhole_rule"


def test_a_hook_beside_a_tunnel_is_named(net):
    router = net.start()
    net.box.ip("link add vx0 up type vxlan id 7 remote 192.0.2.2 dstport 4789", f"route add {FAR} dev vx0")
    becomes(lambda: fate(net), "kernel")
    router.rules.add(priority=10, hook="filter", fallback="resume")
    net.warning("the hook filter never sees what comes out of a kernel tunnel")


@pytest.mark.parametrize("owner", ["kernel", "api"])
def test_a_packet_is_dropped_while_the_kernel_would_send_it_by_management(net, owner):
    add_management(net)
    net.box.run("nft", FIREWALL)
    router = net.start()
    if owner == "api":
        router.routes.add("default", via="192.0.2.2", metric=100)
    else:
        net.box.ip("route add default via 192.0.2.2 metric 1000")
    net.warning("the kernel prefers a route to 0.0.0.0/0 by management")
    assert fate(net) == "not_in_kernel"
    net.box.ip("route delete default via 172.16.0.2")
    becomes(lambda: fate(net), "kernel")


def test_the_main_firewall_has_no_say_in_a_vrfs_own_namespace(net, testbed):
    net.box.run("nft", "table inet t { chain c { type filter hook forward priority 0; drop; }; }")
    router = net.start(f'vrf = "red"\n[vrfs.red]\ntable = 10\nnetns = "{testbed.namespace("red").name}"')
    assert router.trace(udp(src="192.0.2.2", dst="192.0.2.3"), iif="wan").verdict == "forward"
    assert fate(net, "10.0.0.3") == "firewall_drop"


def test_the_last_port_does_not_slip_past_a_rule_that_the_kernel_ends_before_it(net):
    net.box.run("nft", FIREWALL)
    net.start().rules.add(priority=10, ipproto="udp", dport="1024-65535", type="blackhole")
    assert fate(net, "192.0.2.2", dport=65535) == "blackhole_rule"


@pytest.mark.parametrize("tags", ["88a80000", "8100000081000000"])
def test_a_priority_tag_does_not_take_a_packet_past_the_data_plane(net, tags):
    router = net.start()
    frame = bytes.fromhex(router.interfaces.find("lan").mac.replace(":", "") + "020000000001" + tags + "0800")
    with net.a.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        wire.sendto(frame + bytes(udp(src="10.0.0.2", dst="192.0.2.2")), ("eth0", 0))
    becomes(lambda: router.stats().drops["no_interface"], 1)


def test_a_rule_for_a_tunnels_packets_leads_them_to_a_rejection_that_the_kernel_lacks(net):
    net.box.sysctl("ipv4/ip_forward", 1)
    router = net.start()
    for end, near, far in ((net.box, 1, 2), (net.b, 2, 1)):
        end.ip(
            f"link add vx0 up type vxlan id 7 remote 192.0.2.{far} dstport 4789",
            f"address add 10.255.0.{near}/30 dev vx0",
        )
    net.b.ip("route add 10.0.0.2 via 10.255.0.1")
    wait_until(lambda: net.b.ping("10.0.0.2"), "a ping through the tunnel")
    router.routes.sync([Route("10.0.0.2", type="blackhole", table=100)])
    net.box.ip("rule add iif vx0 lookup 100")
    wait_until(lambda: not net.b.ping("10.0.0.2"), "the rejection")


def test_a_chain_on_the_device_under_a_port_is_named(net):
    net.start()
    net.box.run(
        "nft", "table netdev t { chain c { type filter hook ingress device eth1 priority 0; drop; }; }"
    )
    net.warning("the port on eth1 bypasses the nftables chain `netdev t c`")
