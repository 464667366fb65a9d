"""Macvlans by the API, the command line, a configuration and a lab."""

import pytest

from routelet import ConfigDiff, ConfigError, InvalidError, RouterError
from routelet.packet import udp
from support.configured import BASE, everything

MAC = "00:00:5e:00:01:05"
STACK = f"""
[interfaces.virtual]
type = "macvlan"
parent = "guest"
mac = "{MAC}"
addresses = ["10.0.20.254/24"]

[interfaces.guest]
parent = "lan"
vlan = 20
addresses = ["10.0.20.1/24"]

[[routes]]
dst = "198.18.0.0/15"
via = "10.0.20.2"
"""


def test_the_command_line_takes_ips_words(cli, router):
    cli(f"link add vrrp4 link eth0 address {MAC} type macvlan mode bridge")
    assert cli("link show type macvlan")[0].split()[1] == "vrrp4@eth0:"
    assert "mode passthru" in cli.fails("link add v link eth0 type macvlan mode passthru", status=2)
    assert "link PARENT" in cli.fails("link add v type macvlan", status=2)
    cli("link delete eth0")
    assert not router.interfaces.find("vrrp4")


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"type": "macvlan"}, "parent"),
        ({"type": "macvlan", "parent": "lo"}, "parent"),
        ({"type": "macvlan", "parent": "absent"}, "parent"),
        ({"type": "macvlan", "parent": "virtual"}, "parent"),
        ({"parent": "virtual", "vlan": 5}, "parent"),
        ({"type": "macvlan", "parent": "eth0", "vlan": 5}, "vlan"),
        ({"type": "macvlan", "parent": "eth0", "mac": MAC}, "mac"),
        ({"type": "macvlan", "parent": "eth0", "mtu": 9000}, "mtu"),
    ],
)
def test_an_impossible_one_is_refused_by_field(router, fields, field):
    router.interfaces.add("virtual", type="macvlan", parent="eth0", mac=MAC)
    with pytest.raises(RouterError) as refusal:
        router.interfaces.add("other", **fields)
    assert (refusal.value.field, router.interfaces.find("other")) == (field, None)


def test_it_cannot_share_its_parents_mac_address(router):
    router.interfaces.add("virtual", type="macvlan", parent="eth0", mac=MAC)
    with pytest.raises(InvalidError, match="eth0 and virtual are on one link"):
        router.interfaces.set("eth0", mac=MAC)


def test_vrrps_mac_address_makes_no_link_local_address(router):
    def link_local(name):
        return [each for each in router.interfaces.find(name).addresses if each.is_link_local]

    router.interfaces.add("shared", type="macvlan", parent="eth0", mac="00:00:5e:00:02:05")
    router.interfaces.add("own", type="macvlan", parent="eth0")
    assert link_local("shared") == link_local("eth0") != link_local("own")


def test_a_file_may_name_it_before_its_parents_and_an_undo_brings_all_back(box):
    router = box.start(BASE + STACK)
    before = everything(router)
    assert router.routes.find("198.18.0.0/15").dev == "guest"
    assert router.config.diff() == ConfigDiff()
    with router.transaction(confirm_within=10) as tx:
        tx.interfaces.delete("lan")
    assert not router.interfaces.find("virtual")
    box.advance(11)
    assert everything(router) == before

    box.file.write_text((BASE + STACK).replace("ring:lan", "ring:other"))
    router.config.apply()
    assert router.interfaces.find("virtual").mac == MAC


def test_a_check_names_the_line_of_a_second_use_of_a_mac_address(box):
    with pytest.raises(ConfigError, match=r"interfaces\.\w+\.mac: guest and virtual are on one link"):
        box.start(BASE + STACK.replace("vlan = 20", f'vlan = 20\nmac = "{MAC}"'))


def test_a_labs_host_has_it_as_its_gateway(lab):
    r, s, a, b = lab.router("r"), lab.switch("s"), lab.host("a"), lab.host("b")
    lab.link(r.at("lan"), s.at(trunk=[20]))
    lab.link(r.at("wan", "192.0.2.1/24"), b.at("eth0", "192.0.2.2/24"))
    r.interfaces.add("guest", parent="lan", vlan=20, addresses=["10.0.0.1/24"])
    r.interfaces.add("virtual", type="macvlan", parent="guest", mac=MAC, addresses=["10.0.0.254/24"])
    lab.link(s.at(vlan=20), a.at("eth0", "10.0.0.2/24", gateway="10.0.0.254"))
    assert lab.trace(a, udp(dst="192.0.2.2")).hops[2].iif == "virtual"
    assert a.ping("192.0.2.2")
    assert MAC in [each.lladdr for each in s.fdb()]
    assert lab.trace(a, udp(dst="192.0.2.2")).path == ["a", "s", "r", "b"]
