"""802.1ad and stacked VLANs by the command line, a configuration and a lab."""

import pytest

from routelet import ConfigError, InUseError, InvalidError
from routelet.packet import udp
from support.configured import BASE, everything

STACK = """
[interfaces.customer]
parent = "service"
vlan = 20
mtu = 1400
addresses = ["10.0.20.1/24"]

[interfaces.service]
parent = "lan"
vlan = 100
protocol = "802.1ad"
"""


def test_the_command_line_takes_and_shows_ips_words(cli, router):
    cli(
        "link add link eth0 name service type vlan protocol 802.1ad id 100",
        "link add link service name customer type vlan proto 802.1q id 100",
    )
    assert "    vlan protocol 802.1ad id 100" in cli("link show service")
    assert "    vlan protocol 802.1Q id 100" in cli("link show customer")
    assert "protocol" in cli.run("link add link eth0 name v type vlan protocol 802.3 id 5").err
    cli("link delete service")
    assert not router.interfaces.find("customer")


def test_an_impossible_one_is_refused_by_field(router):
    router.interfaces.add("service", parent="eth0", vlan=100, protocol="802.1ad")
    router.interfaces.add("customer", parent="service", vlan=20)
    for error, field, fields in [
        (InvalidError, "parent", {"parent": "customer", "vlan": 5}),
        (InvalidError, "protocol", {"parent": "eth0", "vlan": 5, "protocol": "isl"}),
        (InvalidError, "protocol", {"protocol": "802.1ad"}),
        (InUseError, "vlan", {"parent": "service", "vlan": 20, "protocol": "802.1Q"}),
        (InvalidError, "mtu", {"parent": "service", "vlan": 5, "mtu": 1501}),
    ]:
        with pytest.raises(error) as refusal:
            router.interfaces.add("other", **fields)
        assert refusal.value.field == field
    with pytest.raises(InvalidError, match="protocol: cannot change"):
        router.interfaces.set("service", protocol="802.1Q")


def test_a_file_makes_them_in_order_and_remakes_all_above_a_change(box):
    router = box.start(BASE + STACK)
    before = everything(router)
    box.file.write_text(BASE + STACK.replace("802.1ad", "802.1Q"))
    router.config.apply(confirm_within=10)
    assert router.interfaces.find("service").protocol is None
    assert router.addresses.count(dev="customer", family="inet") == 1
    box.advance(11)
    assert everything(router) == before


def test_a_file_whose_vlans_are_on_each_other_is_refused(box):
    router = box.start(BASE)
    box.file.write_text(BASE + STACK.replace('parent = "lan"', 'parent = "customer"'))
    with pytest.raises(ConfigError, match=r"parent: \w+ would be on top of itself"):
        router.config.apply()


def test_a_labs_switch_carries_them_and_a_journey_follows(lab):
    """The switch knows only 802.1Q, so it is the provider: it adds the outer tag to two's own."""
    one, two, s = lab.router("one"), lab.router("two"), lab.switch("s")
    a, b = lab.host("a"), lab.host("b")
    lab.link(one.at("lan", "10.0.1.1/24"), a.at("eth0", "10.0.1.2/24"))
    lab.link(two.at("lan", "10.0.2.1/24"), b.at("eth0", "10.0.2.2/24"))
    lab.link(one.at("wan"), s.at(trunk=[100]))
    lab.link(two.at("wan"), s.at(vlan=100))
    one.interfaces.add("outer", parent="wan", vlan=100)
    for n, router, parent in ((1, one, "outer"), (2, two, "wan")):
        router.interfaces.add(
            "inner", parent=parent, vlan=20, protocol="802.1ad", addresses=[f"10.0.0.{n}/24"]
        )
        router.routes.add("default", via=f"10.0.0.{3 - n}")
    assert lab.trace(a, udp(dst="10.0.2.2")).path == ["a", "one", "s", "two", "b"]
    assert a.ping("10.0.2.2")
    assert lab.trace(b, udp(dst="10.0.1.2")).hops[3].iif == "inner"


def test_a_macvlan_on_two_tags_on_a_bond_is_reached(lab):
    routers = one, two = lab.router("one"), lab.router("two")
    for router in routers:
        router.interfaces.add("bond0", type="bond", mode="802.3ad")
    for name in ("p1", "p2"):
        lab.link(*(router.at(name, master="bond0") for router in routers))
    for router in routers:
        router.interfaces.add("outer", parent="bond0", vlan=100, protocol="802.1ad")
        router.interfaces.add("inner", parent="outer", vlan=20)
    one.addresses.add("10.0.0.1/24", dev="inner")
    two.interfaces.add("virtual", type="macvlan", parent="inner", addresses=["10.0.0.2/24"])
    lab.advance(5)
    assert one.ping("10.0.0.2")
    assert lab.trace(one, udp(dst="10.0.0.2")).hops[-1].iif == "virtual"
