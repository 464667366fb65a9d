"""A test, for pytest, that two uplinks share a load."""

from routelet import NextHop
from routelet.packet import udp


def test_two_uplinks_share_the_load(lab, traffic):  # fixtures from the installed plugin
    r, a = lab.router("r1"), lab.host("a")
    lab.link(r.at("lan", "10.0.0.1/24"), a.at("eth0", "10.0.0.2/24"))
    lab.link(r.at("wan1", "192.0.2.1/30"), lab.host("b").at("eth0", "192.0.2.2/30"))
    lab.link(r.at("wan2", "192.0.2.5/30"), lab.host("c").at("eth0", "192.0.2.6/30"))
    r.routes.add("198.18.0.0/15", nexthops=[NextHop(via="192.0.2.2"), NextHop(via="192.0.2.6")])

    result = traffic.run(
        a, udp(dst="198.18.0.1"), flows=256, count=100_000
    )  # start() and stop() do not block

    assert result.lost == result.reordered == 0
    assert set(result.received_by) == {"b", "c"}
