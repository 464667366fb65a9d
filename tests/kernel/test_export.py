"""The router's routes, rules and neighbours are copied to the kernel."""

import pytest

from routelet import NextHop, Route, Rule
from support.tcp import transfer
from support.twins import PROTOCOL, becomes, exported_routes, lines

pytestmark = pytest.mark.root

STANDBY = 254 << 24


def exported_rules(namespace, version):
    mark = f" proto {PROTOCOL}"
    return [line.removesuffix(mark) for line in lines(namespace, f"-{version} rule") if line.endswith(mark)]


def test_routes_of_every_shape_are_exported_and_withdrawn(net):
    router = net.start("[tables.isp2]\nid = 1000")
    both = [NextHop(via="10.0.0.2", weight=1024), NextHop(via="192.0.2.2", weight=256)]
    with router.transaction() as tx:
        tx.routes.add("198.18.1.0/24", via="192.0.2.2", prefsrc="10.0.0.1")
        tx.routes.add("198.18.2.0/24", dev="lan", metric=5)
        tx.routes.add("198.18.3.0/24", via="198.18.2.1", dev="lan")
        tx.routes.add("198.18.4.0/24", via="172.16.0.1", dev="wan", onlink=True)
        tx.routes.add("198.18.5.0/24", via="fe80::2", dev="wan")
        tx.routes.add("198.18.6.0/24", nexthops=both)
        tx.routes.add("198.18.7.0/24", type="throw", table="isp2")
        tx.routes.add("default", via="192.0.2.2", metric=100)
        tx.routes.add("2001:db8:a::/48", via="2001:db8:1::2")
        tx.routes.add("2001:db8:b::/48", type="prohibit", metric=20)
    becomes(
        lambda: exported_routes(net.box),
        {
            "198.18.1.0/24 via 192.0.2.2 dev wan src 10.0.0.1",
            "198.18.2.0/24 dev lan scope link metric 5",
            "198.18.3.0/24 via 198.18.2.1 dev lan",
            "198.18.4.0/24 via 172.16.0.1 dev wan onlink",
            "198.18.5.0/24 via inet6 fe80::2 dev wan",
            "198.18.6.0/24 nexthop via 10.0.0.2 dev lan weight 256 nexthop via 192.0.2.2 dev wan weight 64",
            "throw 198.18.7.0/24 table 1000",
            f"default via 192.0.2.2 dev wan metric {STANDBY + 100}",
            "2001:db8:a::/48 via 2001:db8:1::2 dev wan metric 1",
            f"prohibit 2001:db8:b::/48 dev lo metric {STANDBY + 20}",
        },
    )
    becomes(net.warnings, ())
    assert router.routes.count(owner="kernel", table="all") == 0
    router.routes.flush(table="all")
    becomes(lambda: exported_routes(net.box), set())


def test_local_programs_use_an_exported_route_as_it_changes(net):
    router = net.start()
    for host, gateway, twin in ((net.a, "2001:db8::2", "lan"), (net.b, "2001:db8:1::2", "wan")):
        host.ip("address add 2001:db8:a::1/128 dev lo")
        router.routes.replace("2001:db8:a::/48", via=gateway)
        becomes(lambda: exported_routes(net.box), {f"2001:db8:a::/48 via {gateway} dev {twin} metric 1"})
        assert transfer(net.box, host, "2001:db8:a::1", b"hello") == b"hello"


def test_a_next_hop_is_withdrawn_while_its_link_is_down(net):
    router = net.start()
    router.routes.add("198.18.1.0/24", via="192.0.2.2")
    router.routes.add("198.18.2.0/24", nexthops=[NextHop(via="10.0.0.2"), NextHop(via="192.0.2.2")])
    becomes(lambda: len(exported_routes(net.box)), 2)
    whole = exported_routes(net.box)
    net.b.ip("link set eth0 down")
    becomes(lambda: exported_routes(net.box), {"198.18.2.0/24 via 10.0.0.2 dev lan"})
    net.b.ip("link set eth0 up")
    becomes(lambda: exported_routes(net.box), whole)


def test_sync_exports_only_on_request_and_up_to_the_limit(net):
    router = net.start(kernel="export_limit = 150")
    routes = [Route(f"198.18.{n}.0/24", type="blackhole") for n in range(200)]
    router.routes.sync(routes)
    router.routes.add("198.51.100.0/24", type="blackhole", owner="other")
    becomes(lambda: exported_routes(net.box), {"blackhole 198.51.100.0/24"})

    router.routes.sync(routes, export=True)
    net.warning("only 150 of 201 routes are exported; raise kernel.export_limit")
    assert len(exported_routes(net.box)) == 150
    router.routes.sync([])
    becomes(lambda: (exported_routes(net.box), net.warnings()), ({"blackhole 198.51.100.0/24"}, ()))


def test_of_two_owners_routes_the_one_that_forwards_is_exported(net):
    router = net.start('[[routes]]\ndst = "198.18.0.0/15"\nvia = "192.0.2.2"')
    router.routes.add("198.18.0.0/15", via="10.0.0.2")
    becomes(lambda: exported_routes(net.box), {"198.18.0.0/15 via 10.0.0.2 dev lan"})
    router.routes.delete("198.18.0.0/15", owner="api")
    becomes(lambda: exported_routes(net.box), {"198.18.0.0/15 via 192.0.2.2 dev wan"})


def test_another_programs_route_is_never_overwritten(net):
    net.box.ip("route add prohibit 198.18.0.0/15")
    router = net.start()
    router.routes.add("198.18.0.0/15", via="192.0.2.2")
    net.warning("the kernel refused the route to 198.18.0.0/15 in table main")
    net.box.ip("route delete prohibit 198.18.0.0/15")
    becomes(lambda: (exported_routes(net.box), net.warnings()), ({"198.18.0.0/15 via 192.0.2.2 dev wan"}, ()))


def test_what_another_program_deletes_comes_back(net):
    router = net.start()
    router.routes.add("198.18.0.0/15", type="blackhole")
    router.rules.add(priority=100, family="inet", table=7)
    expected = ({"blackhole 198.18.0.0/15"}, ["100: from all lookup 7"])
    for damage in ((), ("route delete 198.18.0.0/15",), ("rule delete pref 100",)):
        net.box.ip(*damage)
        becomes(lambda: (exported_routes(net.box), exported_rules(net.box, 4)), expected)


def test_rules_are_exported_to_their_families(net):
    router = net.start("[tables.isp2]\nid = 1000")
    router.rules.sync(
        [
            Rule(priority=10, src="10.0.0.0/24", dst="198.18.0.0/15", tos=0x10, invert=True, table="isp2"),
            Rule(priority=20, iif="lan", ipproto="udp", sport="1024-65535", dport=53, goto=40),
            Rule(priority=30, src="2001:db8::/64", oif="wan", fwmark=0, fwmask=0xF0, type="prohibit"),
            Rule(priority=35, hook="dns"),
            Rule(priority=40, table="main", suppress_prefixlength=0),
        ]
    )
    both = [
        "20: from all iif lan ipproto udp sport 1024-65534 dport 53 goto 40",
        "40: from all lookup main suppress_prefixlength 0",
    ]
    only4 = "10: not from 10.0.0.0/24 to 198.18.0.0/15 tos 0x10 lookup 1000"
    only6 = "30: from 2001:db8::/64 fwmark 0/0xf0 oif wan prohibit"
    becomes(lambda: exported_rules(net.box, 4), [only4, *both])
    becomes(lambda: exported_rules(net.box, 6), [both[0], only6, both[1]])
    becomes(net.warnings, (net.warning("matches no transit packet"),))
    assert router.rules.count(owner="kernel") == 0
    router.rules.sync([])
    becomes(lambda: exported_rules(net.box, 4) + exported_rules(net.box, 6), [])


def test_rules_of_one_priority_keep_their_order_and_spare_other_programs(net):
    net.box.ip("rule add pref 100 lookup 9")
    router = net.start()
    for table in (3, 1, 2):
        router.rules.add(priority=100, family="inet", table=table)
    router.rules.delete(priority=100, table=1)
    router.rules.add(priority=100, family="inet", table=1)
    becomes(lambda: [rule["table"] for rule in net.box.ip_json("rule show pref 100")], ["9", "3", "2", "1"])


def test_a_permanent_neighbour_is_exported(net):
    router = net.start()
    router.neighbours.add("10.0.0.9", dev="lan", lladdr="02:00:00:00:00:09")
    show = "neighbour show nud permanent"
    becomes(
        lambda: lines(net.box, show),
        [f"10.0.0.9 dev lan lladdr 02:00:00:00:00:09 PERMANENT proto {PROTOCOL}"],
    )
    router.neighbours.delete("10.0.0.9", dev="lan")
    becomes(lambda: lines(net.box, show), [])
