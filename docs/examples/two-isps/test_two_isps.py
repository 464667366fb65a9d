"""Tests, for pytest, of the router.toml and nftables.conf beside this file. They need no root."""

from pathlib import Path

import pytest

from routelet.packet import udp

SERVER = "198.51.100.2"


@pytest.fixture
def site(lab):
    """Fixed addresses and routes stand in for dhcpcd."""
    r, switch = lab.router("r", config=Path(__file__).with_name("router.toml")), lab.switch("switch")
    for number, network in ((1, "192.0.2"), (2, "203.0.113")):
        isp = lab.host(f"isp{number}")
        lab.link(r.at(f"wan{number}"), isp.at("eth0", f"{network}.1/24"))
        r.addresses.add(f"{network}.100/24", dev=f"wan{number}")
        r.routes.add("default", via=f"{network}.1", metric=100 * number)
        r.routes.add("default", via=f"{network}.1", table=100 * number)
    lab.link(r.at("trunk"), switch.at(trunk=[10, 20]))
    lab.link(switch.at(vlan=10), lab.host("office").at("eth0", "10.7.10.10/24"))
    lab.link(switch.at(vlan=20), lab.host("guest").at("eth0", "10.7.20.10/24"))
    return lab.nodes


def test_the_second_isp_takes_over(lab, site):
    site["office"].send(udp(dst=SERVER, dport=80))
    site["isp1"].expect(src="192.0.2.100", dport=80)

    lab.links[0].down()

    site["office"].send(udp(dst=SERVER, dport=443))
    site["isp2"].expect(src="203.0.113.100", dport=443)


def test_a_port_forward_answers_by_the_isp_that_asked(site):
    site["isp2"].send(udp(src=SERVER, sport=5000, dst="203.0.113.100", dport=443))
    site["office"].expect(src=SERVER, dport=8443)

    site["office"].send(udp(sport=8443, dst=SERVER, dport=5000))
    site["isp2"].expect(src="203.0.113.100", sport=443)


def test_guests_reach_the_internet_but_not_the_office(site):
    assert site["guest"].ping("192.0.2.1")
    assert not site["guest"].ping("10.7.10.10")
