"""What a failed test shows of FRR."""

import pytest

TOPOLOGY = """
topology:
  nodes:
    r: {kind: frr, startup-config: r.conf, extras: {frr: {daemons: [bgpd]}}}
    a: {kind: linux, exec: [ip route add default via 10.0.1.1]}
    b: {kind: linux}
  links:
    - {endpoints: [a:e1, r:e1], ipv4: [10.0.1.2/24, 10.0.1.1/24]}
    - {endpoints: [b:e1, r:e2], ipv4: [10.0.2.2/24, 10.0.2.1/24]}
"""
TESTS = """
import pytest
from routelet._testbed import wait_until
from routelet.lab import Lab

@pytest.mark.lab(file="t.clab.yml")
def test_loaded(lab):
    wait_until(lambda: "S>*" in lab.nodes["r"].vtysh("show ip route"), "the route")
    assert lab.ping_all("a", timeout=0.1)

@pytest.fixture
def own():
    with Lab() as lab:
        yield lab

def test_own_fixture(own):
    own.link(own.router("plain").at("lan", "10.0.0.1/24"), own.host("h").at("eth0", "10.0.0.2/24"))
    assert own.nodes["h"].ping("10.9.9.9")
"""


@pytest.mark.frr
def test_sessions_routes_and_log_stand_beside_the_journey(pytester):
    pytester.makefile(".clab.yml", t=TOPOLOGY)
    pytester.makefile(
        ".conf", r="ip route 198.18.0.0/24 10.0.2.2\nrouter bgp 1\n neighbor 10.0.2.2 remote-as 2"
    )
    pytester.makepyfile(TESTS)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(
        [
            "*0 of 1 pairs reached; a > b (10.0.2.2): no answer*",
            "*- routelet traces -*",
            "a sent *10.0.1.2*10.0.2.2*",
            "  received by b",
            "b's reply to 10.0.1.2 would go this way:",
            "  dropped at b, no_route: b has no route to 10.0.1.2",
            "*- routelet frr -*",
            "r:",
            "    BGP neighbour 10.0.2.2 is *",
            "    S>* 198.18.0.0/24 *",
            "  log:",
            "    20*/* *:*:* *: *",
            "r's whole log: *r.log",
            "*test_own_fixture*",
            "  dropped at plain, no_route*",
        ]
    )
