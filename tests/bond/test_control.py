"""Bonds by the API, the configuration, the command line and the metrics."""

import tomllib
from pathlib import Path

import pytest

from routelet import ConfigError, InUseError, InvalidError, RouterError, config
from routelet._daemon.metrics import families
from routelet.config._check import check

TOML = """version = 1

[interfaces.v]
parent = "bond0"
vlan = 7

[interfaces.p1]
port = "ring:p1"
master = "bond0"

[interfaces.bond0]
type = "bond"
mode = "802.3ad"
lacp_rate = "fast"
mtu = 9000

[interfaces.lan]
port = "ring:lan"
addresses = ["10.0.0.1/24"]
"""
BOND = 'type = "bond"\nmode = "802.3ad"\n'
MEMBER = 'port = "ring:x"\nmaster = "bond0"\n'


@pytest.fixture
def r(lab):
    return lab.router("r", config=config.loads(TOML))


@pytest.mark.parametrize(
    ("text", "field", "words"),
    [
        ('type = "bond"', "mode", "is required with type bond"),
        ('type = "bond"\nmode = "balance-rr"', "mode", "802.3ad, active-backup"),
        ('type = "bond"\nmode = "active-backup"\nmin_links = 1', "min_links", "only to mode 802.3ad"),
        (BOND + 'xmit_hash_policy = "encap3+4"', "xmit_hash_policy", "is not one of"),
        (BOND + "min_links = 256", "min_links", "is not between"),
        (BOND + 'port = "ring:x"', "port", "does not apply to type bond"),
        (BOND + 'master = "x"', "master", "x cannot be inside itself"),
        (BOND + 'master = "bond0"', "master", "only a port can be a member"),
        ('parent = "lan"\nvlan = 2\nmaster = "bond0"', "master", "only a port can be a member"),
        ('port = "ring:x"\nlacp_rate = "fast"', "lacp_rate", "does not apply to type port"),
        ('port = "ring:x"\nmaster = "lan"', "master", "lan is of type port, and not a bond"),
        ('port = "ring:x"\nmaster = "bond9"', "master", "there is no"),
        (MEMBER + 'addresses = ["10.1.0.1/24"]', "addresses", "give it to bond0"),
        (MEMBER + 'urpf = "strict"', "urpf", "give it to bond0"),
        (MEMBER + "mtu = 1500", "mtu", "x cannot have 1500 while bond0 has 9000"),
        ('type = "gre"\nlocal = "10.0.0.1"\nremote = "10.0.0.2"\ndev = "p1"', "dev", "p1 is a member"),
        ('parent = "p1"\nvlan = 2', "parent", "p1 is a member of bond0"),
        ('parent = "bond0"\nvlan = 2\nmtu = 9001', "mtu", "while bond0 has 9000"),
        ('port = "vdev:net_bonding0,mode=4"', "port", 'add an interface of type "bond"'),
    ],
)
def test_the_impossible_is_refused_by_field_with_a_router_or_without(r, text, field, words):
    with pytest.raises(ConfigError, match=f"interfaces.x.{field}: .*{words}"):
        check(config.loads(f"{TOML}[interfaces.x]\n{text}"))
    with pytest.raises(RouterError, match=f"^{field}: .*{words}"):
        r.interfaces.add("x", **tomllib.loads(text))
    assert not r.interfaces.find("x")


def test_a_member_takes_no_address_route_or_neighbour(r):
    for add in (
        lambda: r.addresses.add("10.1.0.1/24", dev="p1"),
        lambda: r.routes.add("10.1.0.0/24", dev="p1"),
        lambda: r.neighbours.add("10.1.0.2", dev="p1", lladdr="02:00:00:00:00:02"),
    ):
        with pytest.raises(InvalidError, match="dev: p1 is a member of bond0"):
            add()
    with pytest.raises(ConfigError, match="dev: p1 is a member of bond0"):
        check(config.loads(f'{TOML}[[routes]]\ndst = "10.1.0.0/24"\ndev = "p1"'))


def test_a_port_joins_only_once_it_is_bare_and_then_loses_its_routes(r):
    r.interfaces.add("lan.5", parent="lan", vlan=5)
    r.neighbours.add("10.0.0.2", dev="lan", lladdr="02:00:00:00:00:02")
    r.routes.add("10.9.0.0/16", dev="lan")
    for what, clear in [
        ("addresses", lambda: r.interfaces.set("lan", addresses=[])),
        ("VLANs or macvlans", lambda: r.interfaces.delete("lan.5")),
        ("neighbours", lambda: r.neighbours.flush(dev="lan")),
    ]:
        with pytest.raises(InUseError, match=f"master: lan has {what}"):
            r.interfaces.set("lan", master="bond0")
        clear()
    r.interfaces.set("lan", master="bond0")
    assert (r.interfaces.find("lan").addresses, r.routes.count(owner="api")) == ((), 0)


def test_members_and_vlans_take_the_bonds_mtu_and_a_deletion_frees_the_members(r):
    def mtus():
        return [r.interfaces.find(name).mtu for name in ("bond0", "p1", "v")]

    assert mtus() == [9000] * 3
    r.interfaces.set("bond0", mtu=4000)
    assert mtus() == [4000] * 3
    r.interfaces.delete("bond0")
    assert (r.interfaces.find("p1").mtu, r.interfaces.find("p1").master) == (1500, None)
    assert (r.interfaces.find("v"), r.stats().members) == (None, {})


def remake(links):
    links.delete("bond0")
    links.add("bond0", type="bond", mode="active-backup")
    links.set("p1", master="bond0")


def move(links):
    links.add("bond1", type="bond", mode="active-backup")
    links.set("p1", master="bond1", mtu=1500)


def swap(links):
    links.set("lan", addresses=[], master="bond0")
    links.set("p1", master=None, addresses=["10.0.0.1/24"])
    links.add("p1.5", parent="p1", vlan=5)


def resize(links):
    links.set("bond0", mtu=2000, min_links=2, lacp_rate=None)
    links.set("p1", mtu=2000)


@pytest.mark.parametrize("change", [remake, move, swap, resize, lambda links: links.delete("bond0")])
def test_a_revert_and_an_apply_each_put_it_back(r, change):
    def links():
        return {each.name: each for each in r.interfaces}

    before = links()
    r.routes.add("10.9.0.0/16", dev="lan")
    with r.transaction(confirm_within=60) as tx:
        change(tx.interfaces)
    assert (r.revert().skipped, links(), r.routes.count(dev="lan", owner="api")) == ((), before, 1)
    change(r.interfaces)
    r.config.apply(text=TOML, prune=True)
    assert links() == before


def test_an_apply_can_change_the_mode_and_keeps_a_member_that_was_added_by_hand(r):
    r.interfaces.add("p2", port="ring:p2", master="bond0")
    r.config.apply(text=TOML.replace('"802.3ad"\nlacp_rate = "fast"', '"active-backup"'))
    assert r.interfaces.find("bond0").mode == "active-backup"
    assert [each.name for each in r.interfaces.list(master="bond0")] == ["p1", "p2"]
    with pytest.raises(InUseError, match="bond0 would be deleted, but api has members"):
        r.config.apply(text="version = 1")


def test_an_apply_refuses_addresses_for_a_port_that_joined_by_hand(r):
    r.interfaces.set("lan", addresses=[], master="bond0")
    with pytest.raises(RouterError, match=r"interfaces\.lan.*--prune"):
        r.config.apply(text=TOML)
    assert r.interfaces.find("lan").master == "bond0"


def test_a_check_warns_of_a_bond_without_members():
    (warning,) = check(config.loads('version = 1\n[interfaces.b]\ntype = "bond"\nmode = "802.3ad"'))
    assert str(warning).endswith('interfaces.b: has no members; give its ports master = "b"')


@pytest.mark.root
def test_a_vlans_mtu_leaves_room_for_its_tags_on_the_members_devices(testbed):
    box = testbed.namespace("r")
    testbed.link(box.at("eth0"), testbed.namespace("far").at("eth0"))
    r = testbed.routelet(box, "version = 1").router
    r.interfaces.add("b", type="bond", mode="802.3ad")
    r.interfaces.add("outer", parent="b", vlan=9, protocol="802.1ad")
    r.interfaces.add("inner", parent="outer", vlan=9)
    r.interfaces.add("plain", parent="b", vlan=9)
    r.interfaces.add("p", port="af_packet:eth0", master="b")
    assert [r.interfaces.find(name).mtu for name in ("outer", "inner", "plain")] == [1496, 1492, 1500]


def test_the_command_line_takes_miimon_and_the_numbers_of_linux(cli, router):
    cli("link add b type bond mode 4 miimon 100 updelay 0 lacp_rate 1 xmit_hash_policy 2")
    bond = router.interfaces.find("b")
    assert (bond.mode, bond.lacp_rate, bond.xmit_hash_policy) == ("802.3ad", "fast", "layer2+3")
    assert "mode: cannot change" in cli.fails("link set b type bond mode active-backup")
    assert "only 'updelay 0'" in cli.fails("link set b type bond updelay 200", 2)
    assert "until it loses carrier" in cli.fails("link add c type bond mode 1 primary eth1", 2)


def test_the_command_line_takes_the_words_of_ip(cli, router, lab):
    cli(
        "link add bond0 type bond mode 802.3ad",
        "link add red type vrf table 10",
        "addr flush dev eth1",
        "link set eth1 master red",
        "link set eth1 master bond0",
        "link set bond0 master red",
    )
    assert "mode: cannot change" in cli.fails("link set bond0 type bond mode active-backup")
    cli("link set bond0 type bond lacp_rate fast min_links 1")
    lab.advance(3)
    heading, _, *details = map(str.strip, cli("link show type bond"))
    assert "<NO-CARRIER,BROADCAST,MULTICAST,MASTER,UP> mtu 1500 master red" in heading
    assert details == [
        "bond mode 802.3ad lacp_rate fast xmit_hash_policy layer3+4 min_links 1",
        "member eth1 no_partner failures 0",
    ]
    (member,) = cli.json("link show master bond0")
    assert (member["name"], member["vrf"], member["member"]["state"]) == ("eth1", None, "no_partner")
    assert "SLAVE,UP,LOWER_UP> mtu 1500 master bond0" in cli("link show eth1")[0]
    assert "`mode 802.3ad|active-backup`" in cli.fails("link add bond1 type bond", 2)
    assert "bond0 cannot be inside itself" in cli.fails("link set bond0 master bond0")
    cli("link set eth1 nomaster", "link set bond0 nomaster")
    assert cli("link show master bond0") == cli("link show master red") == []


def test_metrics_have_each_members_state(lab, r):
    lab.link(r.at("p1"), lab.switch("s").at(bond="po1"))
    lab.advance(1)
    lines = families.exposition(r._engine, r.status).decode().splitlines()
    assert 'routelet_member_state{interface="p1",master="bond0",state="active"} 1.0' in lines
    assert 'routelet_member_state{interface="p1",master="bond0",state="down"} 0.0' in lines
    assert 'routelet_member_failures_total{interface="p1",master="bond0"} 0.0' in lines


LINUX = """\
2: eth0: <BROADCAST,MULTICAST,SLAVE,UP,LOWER_UP> mtu 9000 qdisc mq master bond0 state UP
    link/ether 52:54:00:00:00:01 brd ff:ff:ff:ff:ff:ff promiscuity 0 minmtu 68 maxmtu 65535
    bond_slave state ACTIVE mii_status UP link_failure_count 0 perm_hwaddr 52:54:00:00:00:01
3: bond0: <BROADCAST,MULTICAST,MASTER,UP,LOWER_UP> mtu 9000 qdisc noqueue state UP
    link/ether 52:54:00:00:00:01 brd ff:ff:ff:ff:ff:ff promiscuity 0 minmtu 68 maxmtu 65535
    bond mode {} miimon 100 updelay 0 arp_interval 0 xmit_hash_policy encap3+4 min_links 0 lacp_rate slow
    inet 10.0.1.1/24 scope global bond0
"""


@pytest.mark.parametrize(
    ("mode", "names", "port", "warning"),
    [
        ("active-backup primary eth0", ["bond0", "eth0"], None, "left out bond0's primary"),
        ("802.3ad", ["bond0", "eth0"], None, "left out bond0's xmit_hash_policy encap3+4"),
        ("balance-rr", ["bond0"], "af_packet:bond0", "left out eth0, which is part of bond0"),
    ],
)
def test_an_import_says_what_it_could_not_bring(cli, mode, names, port, warning):
    """test_real_partners.py imports what Linux really prints."""
    Path("saved").write_text(LINUX.format(mode))
    result = cli.run("config import saved")
    imported = config.loads(result.out)
    assert (check(imported), [each.name for each in imported.interfaces]) == ([], names)
    assert (imported.interfaces[0].port, imported.interfaces[0].mtu) == (port, 9000)
    assert warning in result.err
