"""Tunnels by the API, the command line, the configuration and a lab."""

from pathlib import Path

import pytest

from routelet import ConfigError, Interface, InUseError, InvalidError, NotFoundError, config
from routelet.config._check import check
from routelet.config._schema import schema
from routelet.packet import udp
from support.labs import chain

ENDS = {"type": "ipip", "local": "10.0.2.1", "remote": "10.0.2.2"}
TOML = 'version = 1\n\n[interfaces.tun]\ntype = "ipip"\nlocal = "10.0.2.1"\nremote = "10.0.2.2"\nttl = 64\n'


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"remote": None}, "remote: is required with type ipip"),
        ({"local": "2001:db8::1"}, "local: this ipip tunnel runs over IPv4"),
        ({"remote": "224.0.0.5"}, "remote: 224.0.0.5 is not a unicast address"),
        ({"remote": "10.0.2.1"}, "remote: is the same as local"),
        ({"ttl": 256}, "ttl: 256 is not between"),
        ({"mac": "02:00:00:00:00:01"}, "mac: does not apply to type ipip"),
        ({"key": 7}, "key: does not apply to type ipip"),
        ({"dev": "tun"}, "dev: a tunnel cannot run over itself"),
        ({"type": "gre", "key": 1 << 32}, "key: 4294967296 is not between"),
        ({"type": "sit", "mode": "ipip6"}, "mode: 'ipip6' is not one of any, ip6ip, ipip"),
        ({"type": "ip6gre"}, "local: this ip6gre tunnel runs over IPv6"),
        (
            {"type": "ip6tnl", "local": "fe80::1", "remote": "fe80::2"},
            "local: fe80::1 is a loopback or link-",
        ),
        ({"type": "vxlan", "id": 7}, "dstport: is required with type vxlan"),
        ({"type": "vxlan", "id": 1 << 24, "dstport": 4789}, "id: 16777216 is not between"),
        (
            {"type": "vxlan", "id": 7, "dstport": 4789, "remote": "2001:db8::1"},
            "remote: this vxlan tunnel runs",
        ),
        ({"type": None}, "local: does not apply to type dummy; set type to gre or ip6gre or "),
    ],
)
def test_a_bad_tunnel_is_refused_by_its_field(fields, message):
    with pytest.raises(InvalidError, match=message):
        Interface(name="tun", **ENDS | fields)


def test_two_tunnels_cannot_have_the_same_ends(lab):
    r = lab.router("r")
    r.interfaces.add("tun", **ENDS)
    with pytest.raises(InUseError, match=r"tun runs from 10\.0\.2\.1 to 10\.0\.2\.2"):
        r.interfaces.add("other", **ENDS)


def test_events_tell_of_it_and_a_revert_brings_it_back(lab):
    r = lab.router("r")
    with r.events("interface") as events:
        r.interfaces.add("tun", **ENDS, ttl=5)
        made = events.wait(action="add", type="ipip", remote="10.0.2.2").value
    r.routes.add("10.9.0.0/16", dev="tun")
    with r.transaction(confirm_within=60) as tx:
        tx.interfaces.delete("tun")
        tx.interfaces.add("tun", **ENDS | {"remote": "10.0.2.3"})
    assert r.revert().skipped == ()
    assert (r.interfaces.find("tun"), made.mtu, made.carrier) == (made, 1480, False)
    assert r.routes.find("10.9.0.0/16").dev == "tun"


def test_a_configuration_holds_it_and_can_move_its_end(lab):
    loaded = config.loads(TOML)
    assert loaded.to_toml() == TOML
    assert (
        "ipip" in schema()["properties"]["interfaces"]["additionalProperties"]["properties"]["type"]["enum"]
    )
    r = lab.router("r", config=loaded)
    r.config.apply(text=TOML.replace("10.0.2.2", "10.0.2.3"))
    assert str(r.interfaces.find("tun").remote) == "10.0.2.3"


@pytest.mark.parametrize(
    ("address", "warning"),
    [
        ("10.0.2.1", None),
        ("10.0.2.2", "tun.remote: 10.0.2.2 is the router's own address; swap local and remote"),
        ("10.0.2.3", "tun.local: the tunnel has no carrier until an interface has 10.0.2.1"),
    ],
)
def test_a_check_warns_of_an_end_that_is_not_the_routers(address, warning):
    found = check(config.loads(f'{TOML}[interfaces.lo]\naddresses = ["{address}/32"]'))
    assert [str(each).partition("interfaces.")[2] for each in found] == ([warning] if warning else [])


def test_a_file_that_says_vni_is_told_the_key():
    with pytest.raises(ConfigError, match="vni: unknown key; did you mean id"):
        config.loads(f"{TOML}vni = 7")


def test_a_diff_names_the_dev_of_a_new_tunnel(cli, router):
    Path("next.toml").write_text(f'{TOML}dev = "lo"')
    assert any(line.endswith('ttl 64, dev "lo"') for line in cli("config diff next.toml"))


@pytest.mark.parametrize(
    "words",
    [
        "gre local 10.0.0.1 remote 10.0.0.9 pmtudisc",
        "ip6gre local 2001:db8::1 remote 2001:db8::2 encaplimit none",
        "vxlan id 7 dstport 4789 nolearning df set local 10.0.0.1 remote 10.0.0.9",
    ],
)
def test_words_that_ask_for_what_it_does_anyway_are_taken(cli, router, words):
    cli(f"link add tun type {words}")
    assert router.interfaces.find("tun").type == words.split()[0]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("link add t type gre nopmtudisc", "'nopmtudisc' is not supported; the outer header always has DF"),
        ("link add t type gre ikey 1", "'ikey' is not supported; a gre tunnel has one `key`"),
        ("link add t type gre mtu 1400", "'mtu' is not supported; give it before `type`"),
        ("link add t type vxlan group 239.1.1.1", "'group' is not supported; a VXLAN has one `remote`"),
        ("link add t type vxlan df unset", "'df unset' is not supported, only 'df set'"),
        ("tunnel add t mode gre", "'tunnel' is not supported; use `link`"),
    ],
)
def test_words_of_ip_that_it_lacks_are_refused_with_advice(cli, command, message):
    assert cli.fails(command, 2).startswith(message)


def test_the_command_line_takes_the_words_of_ip(cli, router):
    cli("link add tun type ipip remote 10.0.0.9 local 10.0.0.1 ttl inherit", "route add 10.9.0.0/16 dev tun")
    assert [line.strip() for line in cli("link show type ipip")][1:] == [
        "link/ipip 10.0.0.1 peer 10.0.0.9",
        "ipip local 10.0.0.1 remote 10.0.0.9 ttl inherit",
    ]
    assert cli("route get 10.9.0.1")[0].startswith("10.9.0.1 dev tun")
    assert "into the tunnel tun" in cli("trace 10.9.0.1 from 10.0.0.1")
    assert "`remote ADDRESS`" in cli.fails("link add other type ipip local 10.0.0.1", 2)
    cli("link add g type gre local 10.0.0.1 remote 10.0.0.9 key 0.0.1.2 hoplimit 9")
    cli("link add v type vxlan id 7 dstport 4789 local 10.0.0.1 remote 10.0.0.9 dev g")
    assert [
        (each.key, each.id, each.ttl, each.dev, each.mtu) for each in map(router.interfaces.find, "gv")
    ] == [
        (258, None, 9, None, 1472),
        (None, 7, None, "g", 1450),
    ]
    assert "parent: v is a tunnel" in cli.fails("link add link v name v.9 type vlan id 9", 1)
    assert "g is the dev of v" in cli.fails("link delete g", 1)
    assert "dev: there is no interface x" in cli.fails(
        "link add w type gre local 10.0.0.1 remote 10.0.0.8 dev x", 1
    )
    assert "`dstport 4789`" in cli.fails("link add w type vxlan id 8 local 10.0.0.1 remote 10.0.0.9", 2)
    assert "type ipip local" in "".join(cli("link help"))


def test_a_dev_that_never_comes_is_blamed_on_its_change_and_its_line(lab):
    router = lab.router("r")

    def add():
        with router.transaction() as tx:
            tx.interfaces.add("first")
            tx.interfaces.add("tun", **ENDS, dev="x")
            tx.addresses.add("10.9.0.1/30", dev="tun")

    with pytest.raises(NotFoundError, match="dev: there is no interface x") as refusal:
        add()
    assert refusal.value.index == 1
    with pytest.raises(ConfigError, match=r"configuration:8: interfaces\.tun\.dev: there is no interface x"):
        lab.router("s", config=config.loads(TOML + 'dev = "x"\n'))


def test_hosts_of_a_lab_reach_each_other_through_it(lab):
    a, _, _ = chain(lab)
    r1, r2 = lab.nodes["r1"], lab.nodes["r2"]
    r1.interfaces.add("tun", **ENDS, addresses=["10.255.0.1/30"])
    r2.interfaces.add("tun", type="ipip", local="10.0.2.2", remote="10.0.2.1", addresses=["10.255.0.2/30"])
    r1.routes.add("10.0.3.0/24", via="10.255.0.2")
    r2.routes.add("10.0.1.0/24", via="10.255.0.1")
    unresolved = lab.trace(a, udp(dst="10.0.3.2"))
    assert a.ping("10.0.3.2")
    assert r1.ping("10.255.0.2", count=1)
    for journey in (unresolved, lab.trace(a, udp(dst="10.0.3.2"))):
        assert (journey.verdict, journey.path) == ("received", ["a", "r1", "r2", "b"])
        assert "out of the tunnel tun" in str(journey)
    assert r2.stats().interfaces["tun"].rx_packets == 2


def test_a_labs_trace_claims_no_drop_while_a_vxlans_neighbour_is_unresolved(lab):
    a, _, _ = chain(lab)
    for n in (1, 2):
        ends = {"local": f"10.0.2.{n}", "remote": f"10.0.2.{3 - n}", "addresses": [f"10.255.0.{n}/24"]}
        lab.nodes[f"r{n}"].interfaces.add("tun", type="vxlan", id=7, dstport=4789, **ends)
    journey = lab.trace(a, udp(dst="10.255.0.2"))
    assert (journey.verdict, str(journey).endswith("across a tunnel at r1")) == ("forward", True)
    assert a.ping("10.255.0.2")
    assert lab.trace(a, udp(dst="10.255.0.2")).path == ["a", "r1", "r2"]
