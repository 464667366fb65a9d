"""`route` and `trace`."""

from pathlib import Path

import pytest

from routelet import InvalidError, Route

pytestmark = pytest.mark.usefixtures("router")


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("default via 10.0.0.2", "default via 10.0.0.2 dev eth0 proto static"),
        ("0/0 via 10.0.0.2 met 5", "default via 10.0.0.2 dev eth0 proto static metric 5"),
        ("to 198.18/15 dev eth1 scope link proto 186", "198.18.0.0/15 dev eth1 proto bgp"),
        ("198.18.0.0/255.254.0.0 dev eth1 src 10.0.0.1", "198.18.0.0/15 dev eth1 proto static src 10.0.0.1"),
        ("198.18.0.1 via 9.9.9.9 dev eth1 onlink", "198.18.0.1 via 9.9.9.9 dev eth1 onlink proto static"),
        ("198.18.0.0/15 via inet6 fe80::2 dev eth0", "198.18.0.0/15 via inet6 fe80::2 dev eth0 proto static"),
        ("198.18.0.0/15 dev eth1 mtu 1300", "198.18.0.0/15 dev eth1 proto static mtu 1300"),
        ("198.18.0.0/15 mtu lock 1300 dev eth1", "198.18.0.0/15 dev eth1 proto static mtu 1300"),
        ("198.18.0.0/15 dev eth1 mtu 0", "198.18.0.0/15 dev eth1 proto static"),
        ("blackhole 198.18.0.0/15 table 7", "blackhole 198.18.0.0/15 table 7 proto static"),
        ("table 7 to throw 198.18.0.0/15", "throw 198.18.0.0/15 table 7 proto static"),
        ("local 198.18.0.0/15 dev lo table 7", "local 198.18.0.0/15 dev lo table 7 proto static"),
        ("local 198.18.0.1 dev eth0", "local 198.18.0.1 dev eth0 table local proto static"),
        ("default via 2001:DB8::2 pref medium", "::/0 via 2001:db8::2 dev eth0 proto static"),
        ("-6 unreachable default", "unreachable ::/0 proto static"),
        ("2001:db8:5::1/48 dev eth0", "2001:db8:5::/48 dev eth0 proto static"),
    ],
)
def test_a_route_is_added_shown_and_deleted_by_the_same_words(cli, words, shown):
    assert cli(f"route add {words}", "route show table all owner api") == [f"{shown} owner api"]
    assert cli(f"route del {words}", "route show table all owner api") == []


def test_a_route_by_a_vrf_goes_on_in_its_table(cli):
    cli("vrf add red table 10", "link set eth2 master red", "route add 172.16.0.0/16 dev red")
    assert "dev eth2" in cli("route get 172.16.0.2 iif eth0")[0]
    assert cli("route show dev red") == ["172.16.0.0/16 dev red proto static owner api"]
    assert cli("route del 172.16.0.0/16 dev red", "route show owner api") == []


@pytest.mark.parametrize("kind", ["unresolved", "kernel", "management"])
def test_a_type_that_is_only_reported_can_be_selected_and_not_added(cli, router, kind):
    assert cli(f"route show type {kind}") == []
    with pytest.raises(InvalidError, match=f"type: {kind} is only ever reported"):
        router.routes.add("198.18.0.0/15", type=kind)


def test_a_multipath_route_lists_each_next_hop(cli):
    hops = "nexthop via 10.0.0.2 dev eth0 weight 3 nexthop via 192.0.2.2"
    assert cli(f"r a default scope global {hops}", "ro ls default") == [
        "default proto static owner api",
        "\tnexthop via 10.0.0.2 dev eth0 weight 3",
        "\tnexthop via 192.0.2.2 dev eth1 weight 1",
    ]
    assert len(cli("-o r s default")) == 1
    assert cli(f"r d default {hops}", "r l default") == []


def test_json_holds_every_field_of_the_api(cli, router):
    cli("route add 198.18.0.1 via 10.0.0.2 metric 7", "-6 route add blackhole default")
    cli("route add 198.18.0.0/15 nexthop via 10.0.0.2 nexthop via 192.0.2.2")
    assert cli.json("route show 198.18.0.1") == [
        {
            "dst": "198.18.0.1/32",
            "type": "unicast",
            "nexthops": [{"via": "10.0.0.2", "dev": "eth0", "weight": 1, "onlink": False}],
            "table": "main",
            "vrf": None,
            "metric": 7,
            "prefsrc": None,
            "owner": "api",
            "protocol": "static",
            "mtu": None,
            "via": "10.0.0.2",
            "dev": "eth0",
        }
    ]
    listed = cli.json("-p route show table all")
    assert len({tuple(route) for route in (*listed, *cli.json("route get 198.18.0.2"))}) == 1
    assert [Route.from_dict(route | {"via": None, "dev": None}) for route in listed] == router.routes.list(
        table="all"
    )
    assert cli.json("route show dev lo") == []


def test_add_needs_a_free_place_change_a_taken_one_and_replace_neither(cli, router):
    cli.fails("route change 198.18.0.0/15 via 10.0.0.2")
    cli("route replace 198.18.0.0/15 via 10.0.0.2")
    cli.fails("route add 198.18.0.0/15 via 10.0.0.3")
    cli("route change 198.18.0.0/15 via 10.0.0.4")
    assert str(router.routes.lookup("198.18.0.1").via) == "10.0.0.4"
    cli("route replace 198.18.0.0/15 via 10.0.0.5")
    assert [str(route.via) for route in router.routes.list("198.18.0.0/15")] == ["10.0.0.5"]


@pytest.mark.parametrize(
    ("selector", "prefixes"),
    [
        ("root 198.18.0.0/15", {"198.18.0.0/15", "198.18.1.0/24"}),
        ("match 198.18.0.1", {"0.0.0.0/0", "198.18.0.0/15"}),
        ("198.18.0.0/15", {"198.18.0.0/15"}),
        ("to exact default", {"0.0.0.0/0"}),
        ("via 10.0.0.2", {"0.0.0.0/0"}),
        ("dev eth1", {"192.0.2.0/29", "198.18.0.0/15"}),
        ("scope link proto static", {"198.18.0.0/15"}),
        ("type blackhole", {"198.18.1.0/24"}),
        ("table 7", {"203.0.113.0/24"}),
        ("-6 dev eth0 root 2000::/3", {"2001:db8::/64"}),
        ("cache", set()),
    ],
)
def test_show_selects(cli, selector, prefixes):
    cli("r a default via 10.0.0.2", "r a 198.18.0.0/15 dev eth1", "r a blackhole 198.18.1.0/24")
    cli("r a 203.0.113.0/24 dev eth0 table 7")
    assert {route["dst"] for route in cli.json(f"route show {selector}")} == prefixes


def test_flush_takes_one_table_and_one_family(cli):
    cli("r a blackhole default table 7", "-6 r a blackhole default table 7", "r a blackhole default")
    cli("route flush cache", "route flush table 7")
    left = {(route["dst"], route["table"]) for route in cli.json("route show table all owner api")}
    assert left == {("::/0", 7), ("0.0.0.0/0", "main")}


def test_flush_takes_all_or_a_prefix(cli):
    assert cli.fails("route flush all 1.0.0.0/8", status=2) == "route flush takes `all` or a prefix, not both"


def test_delete_selects_by_scope(cli, router):
    cli("route add 9.0.0.0/8 via 10.0.0.2")
    assert cli.fails("route del 9.0.0.0/8 scope link") == "the route to 9.0.0.0/8 has scope global, not link"
    cli("route add 9.0.0.0/8 dev eth0 metric 5", "route del 9.0.0.0/8 dev eth0 scope link")
    assert [route.metric for route in router.routes.list("9.0.0.0/8")] == [0]


def test_the_owner_option_keeps_routes_apart(cli, router):
    cli("--owner feed route add blackhole 198.18.0.0/15", "route add blackhole 198.18.0.0/15")
    cli("route flush owner feed")
    assert [route.owner for route in router.routes.list("198.18.0.0/15")] == ["api"]


def test_tables_have_the_names_of_rt_tables_unless_the_router_has_its_own(cli, router):
    Path("rt_tables").write_text("# local\n255\tlocal\n200 isp1 # fibre\n201 isp2\n")
    Path("rt_tables.d").mkdir()
    Path("rt_tables.d/vpn.conf").write_text("0x12c vpn\n")
    router.tables.add("isp2", id=77)
    cli(*(f"route add blackhole default table {name}" for name in ("isp1", "isp2", "vpn")))
    assert [router.routes.count(table=number) for number in (200, 201, 77, 300)] == [1, 0, 1, 1]
    assert "table isp1 " in cli("route show table 200")[0]
    assert "table 77 " in cli("-N route show table isp2")[0]
    assert "isp3" in cli.fails("route add blackhole default table isp3")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("198.18.0.1/15 dev eth0", "dst: 198.18.0.1/15 has host bits set; its network is 198.18.0.0/15"),
        ("198.18.0.0/33 dev eth0", "dst: '198.18.0.0/33' is not a prefix"),
        ("198.18.0.0/15 via 9.9.9.9", "via: 9.9.9.9 is on no connected network"),
        ("198.18.0.0/15 via 10.0.0.2 scope link", "scope: a route with a gateway has scope global"),
        ("-6 198.18.0.0/15 dev eth0", "198.18.0.0/15 is not an IPv6 address"),
    ],
)
def test_a_bad_route_is_refused(cli, words, message):
    assert cli.fails(f"route add {words}").startswith(message)


def test_get_applies_the_rules(cli):
    cli("r a default via 10.0.0.2", "r a default via 192.0.2.2 table 7", "rule add fwmark 1 table 7")
    assert cli("route get 198.18.0.1")[0].startswith("198.18.0.1 via 10.0.0.2 dev eth0")
    assert cli("route get 198.18.0.1 mark 1")[0].startswith("198.18.0.1 via 192.0.2.2 dev eth1 table 7")
    assert cli("route get fibmatch 198.18.0.1")[0].startswith("default via 10.0.0.2")
    assert cli("route get 10.0.0.1")[0].startswith("local 10.0.0.1 ")
    assert cli.json("route get 198.18.0.1 from 172.16.0.9 iif eth2")[0]["dev"] == "eth0"


def test_get_fails_where_there_is_no_route(cli):
    assert cli.fails("route get 198.18.0.1").startswith("198.18.0.1 cannot be reached")


def test_trace_explains_a_packet(cli):
    cli("r a default via 192.0.2.2 table 7", "rule add pref 100 iif eth0 ipproto udp dport 53 table 7")
    lines = cli("trace 198.18.0.1 iif eth0 dport 53")
    assert any(line.startswith("rule 100:") for line in lines)
    assert lines[-1] == "forward out of eth1"
    assert cli.json("trace 198.18.0.1 from 10.0.0.9 iif eth0 ipproto tcp dport 53")["verdict"] == "drop"
    assert cli.json("trace 198.18.0.1 iif eth0 dport 53 ttl 1")["icmp"] == [11, 0]
    assert cli.json("trace 198.18.0.1 iif eth0 dport 53 size 1501 df")["icmp"] == [3, 4]
    assert cli.json("trace 198.18.0.1 iif eth0 dport 53 size 1500 df")["verdict"] == "forward"


def test_a_traces_json_has_the_same_fields_whatever_the_verdict(cli):
    dropped, forwarded = (cli.json(f"trace {dst} iif eth0") for dst in ("198.18.0.1", "192.0.2.2"))
    assert dropped.keys() == forwarded.keys()
    assert (dropped["route"], forwarded["reason"], forwarded["route"]["metric"]) == (None, None, 0)


@pytest.mark.root
@pytest.mark.parametrize(
    ("dst", "first", "second", "accepted"),
    [
        ("198.18.0.0/15", "10.0.0.2", "192.0.2.2", True),
        ("198.18.0.0/15", "10.0.0.2", "203.0.113.2", False),
        ("2001:2::/48", "2001:db8::2", "2001:db8:9::2", True),
    ],
)
def test_onlink_before_the_next_hops_means_what_it_does_in_linux(cli, testbed, dst, first, second, accepted):
    linux, peer = testbed.namespace("linux"), testbed.namespace("peer")
    testbed.link(linux.at("eth0", "10.0.0.1/24", "2001:db8::1/64"), peer.at("eth0"))
    testbed.link(linux.at("eth1", "192.0.2.1/29"), peer.at("eth1"))
    words = f"{dst} onlink nexthop via {first} dev eth0 nexthop via {second} dev eth1"
    if not accepted:
        with pytest.raises(Exception, match="invalid gateway"):
            linux.ip(f"route add {words}")
        assert "is on no network of eth1" in cli.fails(f"route add {words}")
        return
    show = f"-{6 if ':' in dst else 4} route show {dst}"
    listing = linux.ip(f"route add {words}", show)
    hops = [line.rstrip() for line in listing.splitlines()[1:]]
    assert cli(f"route add {words}", show)[1:] == hops
    Path("saved").write_text(listing)
    assert cli(f"route del {words}", "route load saved", show)[1:] == hops


def test_a_deletion_that_fits_a_better_route_of_another_owner_too_is_refused_naming_both(cli):
    cli("route add default via 10.0.0.2 metric 10 owner config")
    cli("route add default via 10.0.0.3 metric 20")
    error = cli.fails("route del default")
    assert ("via 10.0.0.2" in error, "via 10.0.0.3" in error) == (True, True)
    assert len(cli.json("route show default")) == 2
