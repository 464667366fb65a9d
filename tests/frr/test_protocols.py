"""FRR's protocols run through the twins of lab routers, and `converge` waits for each of them."""

import pytest

from routelet.lab import ConvergenceError
from support.twins import becomes

pytestmark = pytest.mark.frr

# Each protocol carries its own prefixes, which are those of a loopback interface.
CARRIED = {
    "ospf": ["10.1.0.{n}/32", "2001:db8:1::{n}/128"],
    "isis": ["10.2.0.{n}/32", "2001:db8:2::{n}/128"],
    "bgp": ["10.3.0.{n}/32", "2001:db8:3::{n}/128"],
    "ospf6": ["2001:db8:4::{n}/128"],
}
EVERY_PROTOCOL = """
bfd
 profile steady
  detect-multiplier 10
interface core
 ip ospf area 0
 ip ospf hello-interval 1
 ip ospf dead-interval 100
 ip ospf network point-to-point
 ip ospf retransmit-interval 3
 ip ospf bfd
 ip ospf bfd profile steady
 ipv6 ospf6 area 0
 ipv6 ospf6 hello-interval 1
 ipv6 ospf6 dead-interval 100
 ipv6 ospf6 retransmit-interval 1
 ipv6 ospf6 network point-to-point
 ipv6 ospf6 bfd profile steady
 ip router isis lab
 ipv6 router isis lab
 isis hello-interval 1
 isis hello-multiplier 100
 isis csnp-interval 1
 isis bfd
 isis bfd profile steady
interface lo
 ip address 10.1.0.{n}/32
 ipv6 address 2001:db8:1::{n}/128
 ip ospf area 0
 ipv6 ospf6 area 0
interface ospf6
 ipv6 ospf6 area 0
 ipv6 ospf6 passive
interface isis
 ip router isis lab
 ipv6 router isis lab
 isis passive
router ospf
 ospf router-id 10.1.0.{n}
 timers lsa min-arrival 0
router ospf6
 ospf6 router-id 10.1.0.{n}
router isis lab
 net 49.0001.0000.0000.000{n}.00
 is-type level-2-only
 lsp-gen-interval 1
router bgp 6500{n}
 bgp router-id 10.3.0.{n}
 no bgp ebgp-requires-policy
 neighbor core interface remote-as external
 neighbor core timers connect 1
 neighbor core bfd profile steady
 network 10.3.0.{n}/32
 address-family ipv6 unicast
  neighbor core activate
  network 2001:db8:3::{n}/128
"""


def carried(n):
    return {prefix.format(n=n): name.rstrip("6") for name, prefixes in CARRIED.items() for prefix in prefixes}


def learned(router):
    return {str(route.dst): route.protocol for route in router.routes.list(owner="fpm")}


def test_ospf_ospfv3_isis_and_unnumbered_bgp_bring_routes_and_bfd_takes_them_away(lab):
    r1, r2 = routers = [lab.router(f"r{n}", frr=EVERY_PROTOCOL.format(n=n)) for n in (1, 2)]
    for n, router in enumerate(routers, 1):
        for name in ("isis", "bgp", "ospf6"):
            router.interfaces.add(name, addresses=[prefix.format(n=n) for prefix in CARRIED[name]])
    core = lab.link(r1.at("core", "10.0.0.1/29"), r2.at("core", "10.0.0.2/29"))
    host = lab.host("a")
    lab.link(
        r1.at("lan", "192.0.2.1/24", "2001:db8::1/64"), host.at("eth0", "192.0.2.2/24", "2001:db8::2/64")
    )
    r2.routes.add("192.0.2.0/24", via="10.0.0.1")
    r2.routes.add("2001:db8::/64", via=link_local(r1, "core"), dev="core")
    lab.converge()

    assert (learned(r1), learned(r2)) == (carried(2), carried(1))
    assert r1.routes.find("10.3.0.2/32").via == link_local(r2, "core")
    assert all(host.ping(prefix.partition("/")[0]) for prefix in carried(2))
    for router in routers:
        becomes(lambda at=router: {peer["status"] for peer in at.vtysh("show bfd peers", json=True)}, {"up"})
    becomes(lambda: (r1.status().warnings, r1.status().fpm[0].refused), ((), {}))

    core.set(loss=1)  # the protocols' own timers would take 100 s or more
    lab.converge()
    assert learned(r1) == learned(r2) == {}


def link_local(router, dev):
    return next(each.address.ip for each in router.addresses.list(dev=dev) if each.address.is_link_local)


def test_a_timeout_names_each_session_and_adjacency_that_is_missing(lab):
    def config(n, hello):
        return f"""
            interface core
             ip ospf area 0
             ip ospf hello-interval {hello}
            router ospf
            router bgp 6500{n}
             neighbor 10.0.0.{3 - n} remote-as 65001
             neighbor 10.0.0.9 remote-as 65009
        """

    r1, r2 = lab.router("r1", frr=config(1, hello=1)), lab.router("r2", frr=config(2, hello=2))
    core = lab.link(r1.at("core", "10.0.0.1/24"), r2.at("core", "10.0.0.2/24"))
    lab.converge(ignore=["OSPF", "BGP"], quiet=0)

    with pytest.raises(ConvergenceError, match=r"after 1 s:\n  r1: ") as caught:
        lab.converge(timeout=1, ignore="10.0.0.9")
    assert [line.partition(" is ")[0] for line in caught.value.pending] == [
        "r1: BGP neighbour 10.0.0.2",
        "r1: OSPF lacks a neighbour on core, which faces r2.core",
        "r2: BGP neighbour 10.0.0.1",
        "r2: OSPF lacks a neighbour on core, which faces r1.core",
    ]

    r1.vtysh("configure", "router bgp", "neighbor 10.0.0.2 shutdown")
    lab.converge(ignore=["OSPF", "10.0.0.9"], quiet=0)  # neither end is waited for
    core.down()
    lab.converge(quiet=0)  # nor is anything beyond a link that is down


@pytest.mark.slow
def test_neighbours_are_awaited_across_a_switch_but_not_in_another_vlan_nor_once_closed(lab):
    config = """
        interface lan
         ip ospf area 0
         ip ospf hello-interval 1
         ip ospf dead-interval 5
         ip ospf network point-to-point
         ip ospf retransmit-interval 3
        router ospf
         ospf router-id 10.0.0.{n}
         timers lsa min-arrival 0
         redistribute static
        ip route 198.51.100.{n}/32 blackhole
    """
    switch = lab.switch("s")
    r1, r2, apart = routers = [lab.router(f"r{n}", frr=config.format(n=n)) for n in (1, 2, 3)]
    for n, router in enumerate(routers, 1):
        lab.link(router.at("lan", f"10.0.0.{n}/24"), switch.at(vlan=20 if router is apart else 10))
    lab.converge()
    assert learned(r1) == {"198.51.100.1/32": "frr-static", "198.51.100.2/32": "ospf"}
    assert learned(apart) == {"198.51.100.3/32": "frr-static"}

    r2.close()
    lab.converge()
    assert learned(r1) == {"198.51.100.1/32": "frr-static"}
