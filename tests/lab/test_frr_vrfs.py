"""VRFs on a lab's FRR router, which on a kernel with no vrf driver have a namespace and an FRR each."""

import pytest

from routelet import ConfigError
from routelet._testbed import wait_until
from routelet.lab._frr_vrfs import addressed, share_of
from support.twins import becomes

EDGE = """\
ip prefix-list all permit 0.0.0.0/0 le 32
interface red1 vrf red
 ip address 10.0.1.1/24
exit
vrf red
 ip route 198.18.1.0/24 10.0.1.2
exit-vrf
ip route 198.18.2.0/24 10.0.1.2 vrf red
ip route 198.18.3.0/24 blackhole
router bgp 65001 vrf red
 no bgp ebgp-requires-policy
 neighbor 10.0.0.2 remote-as external
 neighbor 10.0.0.2 description in vrf red
 neighbor 10.0.0.2 timers connect 1
 address-family ipv4 unicast
  neighbor 10.0.0.2 prefix-list all in
  redistribute connected
"""
PEER = """
router bgp 65002
 no bgp ebgp-requires-policy
 neighbor 10.0.0.1 remote-as external
 neighbor 10.0.0.1 timers connect 1
 address-family ipv4 unicast
  redistribute connected
"""


@pytest.mark.frr
def test_frr_routes_in_a_vrf(lab):
    r, peer, a, b = lab.router("r", frr=EDGE), lab.router("peer", frr=PEER), lab.host("a"), lab.host("b")
    r.vrfs.add("red", table=10)
    r.config.apply(text="version = 1\nvrfs.blue.table = 20")
    r.config.rollback()
    lab.link(r.at("red0", "10.0.0.1/30", vrf="red"), peer.at("wan", "10.0.0.2/30"))
    lab.link(r.at("red1", vrf="red"), a.at("eth0", "10.0.1.2/24"))
    lab.link(peer.at("lan", "10.0.2.1/24"), b.at("eth0", "10.0.2.2/24"))
    lab.converge(quiet=0)

    def learnt(**where):
        return {str(route.dst) for route in r.routes.list(owner="fpm", **where)}

    wait_until(
        lambda: learnt(vrf="red") == {"10.0.2.0/24", "198.18.1.0/24", "198.18.2.0/24"}, "the VRF's routes"
    )
    wait_until(lambda: learnt() == {"198.18.3.0/24"}, "the main table's route")
    wait_until(lambda: lab.ping_all(timeout=1), "the peer's route back")
    becomes(lambda: r.status().warnings, ())
    assert r.vtysh("show bgp vrf red neighbors", json=True)["10.0.0.2"]["nbrDesc"] == "in vrf red"
    r.vtysh("configure", "vrf red", "no ip route 198.18.1.0/24 10.0.1.2", "exit-vrf")
    wait_until(lambda: "198.18.1.0/24" not in learnt(vrf="red"), "the route to go")


def test_each_frr_gets_its_own_lines_and_the_common_ones():
    def lines(vrf):
        return [line for line in share_of(EDGE, vrf, "f").splitlines() if line != "!"]

    common = [
        "ip prefix-list all permit 0.0.0.0/0 le 32",
        "interface red1",
        " ip address 10.0.1.1/24",
        "exit",
    ]
    assert lines(None) == [*common, "ip route 198.18.3.0/24 blackhole"]
    assert lines("blue") == common
    assert lines("red")[4:7] == [
        " ip route 198.18.1.0/24 10.0.1.2",
        "ip route 198.18.2.0/24 10.0.1.2",
        "router bgp 65001",
    ]
    assert addressed(["show ip route vrf all"], ["red"]) == (None, ["show ip route vrf all"])
    with pytest.raises(ConfigError, match="f:2: `import vrf red`: FRR can leak routes only with"):
        share_of("router bgp 1\n  import vrf red", None, "f")
