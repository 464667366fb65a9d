"""The kernel's policies for an xfrm interface. These need no ESP of the machine's kernel."""

import pytest

from routelet._testbed import wait_until
from support.processes import paused
from support.twins import Net, becomes

pytestmark = pytest.mark.root

TUNNEL = """
[interfaces.vpn]
type = "xfrm"
if_id = 7

[[routes]]
dst = "10.2.0.0/16"
dev = "vpn"
"""
TEMPLATE = "tmpl src 192.0.2.1 dst 192.0.2.2 proto esp reqid 3 mode tunnel"


@pytest.fixture
def net(testbed):
    return Net(testbed)


def add(net, dst, more="", *, if_id=7, verb="add", template=TEMPLATE):
    net.box.ip(f"xfrm policy {verb} src 10.0.0.0/24 dst {dst} {more} dir out if_id {if_id} {template}")


def mirrored(net):
    return {str(each.dst): each for each in net.router.xfrm.policies.list(owner="kernel")}


def test_policies_follow_the_kernel_and_the_interfaces(net):
    add(net, "10.2.0.0/24", "proto udp dport 53")
    add(net, "10.3.0.0/24", if_id=8)
    router = net.start(TUNNEL)
    (policy,) = mirrored(net).values()
    assert (str(policy.dst), policy.dir, policy.reqid, str(policy.tmpl_dst)) == (
        "10.2.0.0/24",
        "out",
        3,
        "192.0.2.2",
    )

    add(
        net,
        "10.2.0.0/24",
        "proto udp dport 53",
        verb="update",
        template=TEMPLATE.replace("esp", "esp spi 999"),
    )
    becomes(lambda: mirrored(net)["10.2.0.0/24"].spi, 999)
    router.interfaces.add("late", type="xfrm", if_id=8)
    becomes(lambda: {*mirrored(net)}, {"10.2.0.0/24", "10.3.0.0/24"})
    net.box.ip("xfrm policy delete src 10.0.0.0/24 dst 10.3.0.0/24 dir out if_id 8")
    becomes(lambda: {*mirrored(net)}, {"10.2.0.0/24"})

    for name in ("late", "vpn"):
        router.interfaces.delete(name)
    becomes(lambda: mirrored(net), {})
    router.interfaces.add("vpn", type="xfrm", if_id=7)
    becomes(lambda: {*mirrored(net)}, {"10.2.0.0/24"})
    net.box.ip("xfrm policy flush")
    becomes(lambda: (mirrored(net), net.warnings()), ({}, ()))


def test_lost_notices_are_made_up_for(net):
    net.start(TUNNEL)
    line = f"xfrm policy update src 10.0.0.0/24 dst 10.2.{{}}.0/24 dir out if_id 7 {TEMPLATE}\n"

    with paused(net.daemon.process.pid):
        net.box.run("ip", "-batch", "-", stdin=line.format(0) * 20_000 + line.format(1))
        sockets = [each.split() for each in net.box.run("cat", "/proc/net/netlink").stdout.splitlines()]
    assert all(int(each[8]) for each in sockets if each[1] == "6" and int(each[3], 16)), "each has lost some"
    becomes(lambda: {*mirrored(net)}, {"10.2.0.0/24", "10.2.1.0/24"})


def test_a_policy_that_the_router_cannot_follow_blocks(net):
    add(net, "10.2.0.0/16", template=f"priority 9 {TEMPLATE}")
    router = net.start(TUNNEL)

    add(net, "10.2.1.0/24", template=TEMPLATE.replace("tunnel", "transport"))
    add(net, "10.2.2.0/24", template=f"mark 5 {TEMPLATE}")
    add(net, "10.2.3.0/24", template=TEMPLATE.replace("esp", "ah"))

    for number, cause in enumerate(("a mode other than tunnel", "a mark", "a protocol other than ESP"), 1):
        warning = net.warning(f"to 10.2.{number}.0/24")
        assert warning.startswith("vpn drops the packets of the kernel's out policy")
        assert cause in warning
        net.a.run("ping", "-nqc1", "-W0.01", f"10.2.{number}.2", check=False)
        becomes(lambda: router.stats().drops.get("esp_unsupported"), number)


@pytest.mark.parametrize("local", ["192.0.2.1", "0.0.0.0"])  # as strongSwan has it with no `local_addrs`
def test_traffic_with_no_state_asks_the_ike_daemon_now_and_then(net, local):
    add(net, "10.2.0.0/16", template=TEMPLATE.replace("192.0.2.1", local))
    router = net.start(TUNNEL)
    monitor = net.box.spawn("stdbuf", "-oL", "ip", "xfrm", "monitor", "acquire")

    def is_asked():
        net.a.run("ping", "-nqc20", "-i0.002", "-W0.01", "10.2.0.2", check=False)
        return "reqid 3" in monitor.log()

    wait_until(is_asked, "an ACQUIRE")
    for _ in range(10):
        is_asked()

    assert "if_id 0x7" in monitor.log()
    assert monitor.log().count("acquire") <= 1 + router.status().uptime / 5
    wait_until(lambda: router.stats().drops.get("esp_no_state", 0) > 200, "the drops")


def test_a_policy_that_was_added_by_hand_is_not_replaced_in_silence(net):
    router = net.start(TUNNEL)
    router.xfrm.policies.add("10.2.0.0/16", src="10.0.0.0/24", dir="out", if_id=7, action="block")

    add(net, "10.2.0.0/16")
    net.warning("added by hand")

    router.xfrm.policies.flush()
    becomes(lambda: ({*mirrored(net)}, net.warnings()), ({"10.2.0.0/16"}, ()))
