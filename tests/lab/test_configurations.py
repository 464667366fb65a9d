"""A lab router that loads the file which is deployed."""

import pytest

from routelet import ConfigError, ExistsError, InvalidError, NotFoundError, RouterError
from routelet.packet import udp

PRODUCTION = """\
version = 1

[dataplane]
cpus = [900, 901]
hugepages = true

[kernel]
twins = true

[interfaces.lan]
port = "pci:0000:03:00.0"
addresses = ["10.0.1.1/24"]

[interfaces.guest]
parent = "lan"
vlan = 20
addresses = ["10.0.20.1/24"]

[interfaces.wan1]
port = "af_packet:absent0"
addresses = ["10.0.2.1/24"]

[[routes]]
dst = "0.0.0.0/0"
via = "10.0.2.2"
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "routelet.toml").write_text(PRODUCTION)
    return tmp_path / "routelet.toml"


def test_links_take_the_place_of_ports_and_only_linked_ones_have_carrier(either_lab, path):
    lab = either_lab
    r, guest, isp = lab.router("r", config=path), lab.host("guest"), lab.host("isp")
    lab.link(r.at("lan"), guest.at("eth0", "10.0.20.2/24", vlan=20))
    assert {each.name for each in r.interfaces if not each.carrier} == {"wan1"}
    assert r.routes.lookup("10.9.9.9") is None
    lab.link(isp.at("eth0", "10.0.2.2/24"), r.at("wan1"))
    guest.send(udp(dst="10.9.9.9"))
    assert isp.expect(dst="10.9.9.9").ttl == 63
    assert r.routes.lookup("10.9.9.9").owner == "config"


def test_two_configured_routers_can_be_joined(lab, path):
    other = path.with_name("other.toml")
    other.write_text('version = 1\n[interfaces.up]\nport = "tap:t0"\naddresses = ["10.0.2.2/24"]\n')
    r1, r2 = lab.router("r1", config=path), lab.router("r2", config=other)
    lab.link(r1.at("wan1"), r2.at("up"))
    assert lab.trace(r1, udp(dst="10.0.2.2")).path == ["r1", "r2"]
    assert r2.interfaces.find("up").carrier


def test_a_test_stands_in_for_frr_with_its_owner_and_metric(lab, path):
    r = lab.router("r", config=path)
    lab.link(r.at("wan1"), lab.host("isp").at("eth0", "10.0.2.2/24"))
    for dst in ("0.0.0.0/0", "10.9.0.0/16"):
        r.routes.add(dst, via="10.0.2.9", owner="fpm", metric=20, protocol="bgp")
    assert [r.routes.lookup(dst).owner for dst in ("10.8.0.1", "10.9.0.1")] == ["config", "fpm"]
    r.routes.flush(owner="fpm")
    assert r.routes.lookup("10.9.0.1").owner == "config"


def test_at_says_what_is_wrong_with_a_name(lab, path):
    r, a = lab.router("r", config=path), lab.host("a")
    lab.link(r.at("lan"), a.at("eth0"))
    for end, error, complaint in [
        (r.at("wan"), NotFoundError, "no interface wan; those with ports are lan, wan1"),
        (r.at("guest"), InvalidError, "link its parent, lan"),
        (r.at("wan1", "10.0.5.1/24"), ExistsError, "takes only its name"),
        (r.at("lan"), ExistsError, "has a link already"),
    ]:
        with pytest.raises(error, match=complaint):
            lab.link(end, a.at("eth1"))


def test_a_refused_link_leaves_the_interface_as_the_file_had_it(either_lab, path):
    r, a = either_lab.router("r", config=path), either_lab.host("a")
    with pytest.raises(InvalidError, match="addresses"):
        either_lab.link(r.at("lan"), a.at("eth0", "10.0.1.300/24"))
    assert r.interfaces.find("lan").carrier is False
    either_lab.link(r.at("lan"), a.at("eth0", "10.0.1.2/24"))
    assert a.ping("10.0.1.1")


def test_a_bad_file_is_refused_with_its_line_and_makes_no_router(lab, path):
    path.write_text(PRODUCTION.replace('via = "10.0.2.2"', 'via = "10.7.7.7"'))
    with pytest.raises(RouterError, match=r"routelet\.toml:25"):
        lab.router("r", config=path)
    with pytest.raises(ConfigError, match=r"absent\.toml"):
        lab.router("r", config=path.with_name("absent.toml"))
    assert not lab.nodes
