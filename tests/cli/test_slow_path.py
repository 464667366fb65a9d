"""What an operator is told of traffic that is the kernel's, on a router that has no kernel to give it to."""

from ipaddress import ip_network

import pytest

from routelet import Rule
from routelet._engine.path import Path, Target
from routelet._engine.state import Diversion
from routelet._protocol.batch import pack_prefix
from routelet.packet import udp

FAR = "203.0.113.9"


def feed(router, path):
    router._backend.feed().apply(pack_prefix(ip_network(FAR)), [Target(254, 186, path)])


@pytest.mark.parametrize(
    ("kind", "reason", "cure"), [("kernel", "unsupported", "a twin"), ("management", "management", "a port")]
)
def test_status_gives_the_cause_and_the_cure_of_such_drops(lab, router, kind, reason, cure):
    feed(router, Path(kind))
    assert router.status().warnings == ()
    lab.nodes["h0"].send(udp(dst=FAR))
    lab.advance(1)
    (warning,) = router.status().warnings
    assert warning.startswith(f"1 packet was dropped as {reason}, because")
    assert cure in warning.rpartition(";")[2]


def test_a_route_by_a_tunnel_is_shown_as_the_kernels_and_takes_no_ping(lab, router, cli):
    feed(router, Path("kernel"))
    result = cli.run(f"route get {FAR}")
    assert (result.status, result.out.split()[:2]) == (0, ["kernel", FAR])
    assert "up to the kernel" in result.err
    assert router.ping(FAR, count=1).echoes[0].reason == "unsupported"
    assert str(lab.trace(router, udp(dst=FAR))).endswith("handed to the kernel at r")


@pytest.mark.parametrize("way", [{}, {"dev": "eth1"}, {"via": "192.0.2.2"}])
def test_no_ping_leaves_in_clear_for_where_a_policy_holds(router, way):
    assert router.ping("192.0.2.2", count=1, **way)
    match = Rule(priority=0, type="nop", dst="192.0.2.2/32")
    router._backend.slow_path.divert("xfrm", [Diversion(match, own=True)])
    assert router.ping("192.0.2.2", count=1, **way).echoes[0].reason == "unsupported"


def test_status_lists_a_rule_that_can_stop_nothing(router):
    router.rules.add(priority=7, iif="eht0", type="prohibit")
    (warning,) = router.status().warnings
    assert "there is no interface eht0" in warning
    router.interfaces.add("eht0")
    assert router.status().warnings == ()
