"""`link`, `vrf`, `addr` and `neigh`."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("router")


def names(links):
    return [link["name"] for link in links]


def test_the_vrf_how_to_works(cli, router):
    cli(
        "link add red type vrf table 10",
        "link set dev red up",
        "link set eth1 master red",
        "route add vrf red default via 192.0.2.2",
    )
    assert str(router.routes.lookup("198.18.0.1", vrf="red").via) == "192.0.2.2"
    assert cli("vrf")[-1].split() == ["red", "10"]
    assert names(cli.json("link show type vrf")) == ["red"]
    assert names(cli.json("link show master red")) == ["eth1"]
    assert "vrf table 10" in cli("-d link show red")[1]
    assert "cannot be set down" in cli.fails("link set red down", status=2)
    cli("route flush vrf red", "link set eth1 nomaster", "link del red")
    assert router.vrfs.list() == []


def test_vrf_has_verbs_of_its_own(cli):
    cli("vrf add blue table 11 fallthrough")
    assert cli.json("vrf show blue") == [{"name": "blue", "table": 11, "fallthrough": True, "netns": None}]
    cli("vrf del blue")
    assert cli.json("vrf") == []


def test_a_vlan_is_made_on_its_parent(cli, router):
    cli("link add link eth0 name eth0.20 mtu 1400 type vlan protocol 802.1Q id 20")
    vlan = router.interfaces.find("eth0.20")
    assert (vlan.parent, vlan.vlan, vlan.mtu) == ("eth0", 20, 1400)
    assert cli("-br link show type vlan")[0].split()[:3] == ["eth0.20@eth0", "UP", vlan.mac]
    cli("l d eth0.20")
    assert cli.fails("link show eth0.20") == "there is no interface eth0.20"


def test_ports_and_dummies_are_added(cli):
    cli("link add wan port ring:wan", "link add anycast type dummy")
    assert "<NO-CARRIER," in cli("link show wan")[0]
    assert names(cli.json("link show type dummy")) == ["anycast"]


def test_set_changes_only_what_it_names(cli, router):
    cli(
        "l s eth0 mtu 1400 address 2:0:0:0:0:A alias 'to the office'", "l s eth0 down fwmark 0x10 urpf strict"
    )
    eth0 = router.interfaces.find("eth0")
    assert (eth0.mtu, eth0.mac, eth0.description) == (1400, "02:00:00:00:00:0a", "to the office")
    assert (eth0.up, eth0.fwmark, eth0.urpf) == (False, 16, "strict")
    assert "eth0" not in names(cli.json("link show up"))
    assert {"    fwmark 0x10", "    urpf strict", "    alias to the office"} < {*cli("link show eth0")}


def test_link_counters_are_shown_on_request(cli):
    assert cli("-s link show eth0")[-2].startswith("    RX: packets ")
    assert "tx_bytes" in cli.json("-s link show eth0")[0]["stats"]


def test_addresses_are_added_shown_and_deleted(cli):
    cli("a a 10.9.0.1/24 brd + dev eth0", "addr add 2001:db8:9::1/64 dev eth0 nodad scope global")
    assert cli("-4 -br a s eth0")[0].split() == ["eth0", "UP", "10.0.0.1/24", "10.9.0.1/24"]
    assert "    inet6 2001:db8:9::1/64 scope global owner api" in cli("a")
    assert "\x1b[35m10.9.0.1\x1b[0m/24" in cli("-c -o a s to 10.9/16")[0]
    assert cli.json("addr show to 10.9.0.0/16") == [
        {"address": "10.9.0.1/24", "dev": "eth0", "owner": "api", "duplicate": False}
    ]
    cli("addr del 10.9.0.1 dev eth0")
    assert cli("addr show to 10.9.0.0/16") == []


def test_address_flush_selects_by_family_and_scope(cli):
    cli("addr add fe80::1/64 dev eth0", "-6 addr flush dev eth0 scope global")
    left = {address["address"] for address in cli.json("addr show eth0") if address["owner"] != "system"}
    assert left == {"10.0.0.1/24", "fe80::1/64"}
    cli("addr flush eth0")
    assert [address["owner"] for address in cli.json("addr show eth0")] == ["system"]


def test_neighbours_are_added_replaced_and_deleted(cli):
    cli("n add 10.0.0.9 lladdr 2:0:0:0:0:9 dev eth0 nud permanent", "n r 10.0.0.9 ll 2:0:0:0:0:8 dev eth0")
    assert cli("neigh show 10.0.0.8/29") == ["10.0.0.9 dev eth0 lladdr 02:00:00:00:00:08 PERMANENT"]
    assert cli("neighbor show dev eth1 nud permanent") == []
    assert cli("neigh get 10.0.0.9 dev eth0") == cli("neigh show 10.0.0.9")
    cli("neigh del 10.0.0.9 dev eth0")
    assert cli.fails("neigh get 10.0.0.9 dev eth0") == "there is no neighbour 10.0.0.9 on eth0"


def test_neighbour_flush_keeps_permanent_entries_unless_asked(cli):
    assert len(cli("n add 10.0.0.9 lladdr 2:0:0:0:0:9 dev eth0", "neigh flush all", "n s 10.0.0.9")) == 1
    assert cli("neigh flush dev eth0 nud all", "n s 10.0.0.9") == []


def test_a_link_is_deleted_only_as_its_own_type(cli, router):
    cli("link add d0 type dummy")
    assert cli.fails("link del d0 type vlan") == "d0 is of type dummy, not vlan"
    Path("script").write_text("link add d1 type dummy\nlink set d1 down\nlink del d1 type dummy\n")
    cli("batch script", "link del d0 type dummy")
    assert cli("link show type dummy") == []


@pytest.mark.parametrize("selector", ["", "scope global", "to 10/8"])
def test_flushing_a_missing_interfaces_addresses_fails(cli, selector):
    assert "there is no interface nope" in cli.fails(f"addr flush dev nope {selector}")


def test_every_link_has_the_same_fields_in_json(cli):
    cli("vrf add blue table 11")
    links = cli.json("link")
    assert len({tuple(link) for link in links}) == 1
    assert [(link["up"], link["table"], link["stats"]) for link in links[-2:]] == [
        (True, None, None),
        (None, 11, None),
    ]


def test_an_address_that_a_host_has_already_is_marked(lab, router, cli):
    cli("addr add 2001:db8::2/64 dev eth0")
    lab.advance(5)
    marked = [line.split()[1] for line in cli("addr show") if "dadfailed" in line]
    assert marked == ["2001:db8::2/64"]
