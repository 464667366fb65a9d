"""Pings from the router."""

from ipaddress import ip_address

import pytest

from routelet import InvalidError, NotFoundError

FAR = ["203.0.113.1", "2001:db8:f::1"]


def once(r, dst, **way):
    (echo,) = r.ping(dst, count=1, timeout=60, **way).echoes
    return echo


def test_each_request_is_answered_and_reported_as_it_ends(net):
    for far in FAR:
        seen = []
        result = net.r.ping(far, count=3, interval=0.001, timeout=60, size=1400, progress=seen.append)
        assert result
        assert (result.sent, result.received, result.loss, len(result.rtts)) == (3, 3, 0, 3)
        assert [(echo.seq, echo.sender, echo.ttl) for echo in seen] == [
            (n, ip_address(far), 64) for n in (1, 2, 3)
        ]


def test_an_interface_a_gateway_or_a_source_chooses_the_uplink(net):
    net.wan1.set(loss=1)
    for far, own, gateway in zip(
        FAR, ["10.0.2.1", "2001:db8:2::1"], ["10.0.2.2", "2001:db8:2::2"], strict=True
    ):
        net.r.routes.add("default", via=gateway, table=2)
        net.r.rules.add(priority=5, src=own, table=2)
        assert not net.r.ping(far, count=1, timeout=0.02)
        for way in ({"dev": "wan2"}, {"via": gateway}, {"src": own}):
            assert once(net.r, far, **way).outcome == "reply", way


def test_a_vrf_has_its_own_way_out(net):
    net.r.vrfs.add("red", table=10)
    net.r.interfaces.set("wan2", vrf="red")
    assert once(net.r, "203.0.113.1", vrf="red").reason == "unreachable_route"
    net.r.routes.add("default", via="10.0.2.2", vrf="red")
    net.wan1.set(loss=1)
    assert once(net.r, "203.0.113.1", vrf="red").outcome == "reply"
    assert once(net.r, "203.0.113.1", dev="wan2").outcome == "reply"


def test_a_bound_ping_passes_over_a_route_into_a_vrf(net):
    net.r.vrfs.add("red", table=10)
    net.r.routes.add("10.0.1.2", dev="red")
    assert once(net.r, "203.0.113.1", via="10.0.1.2").outcome == "reply"


def test_link_local_neighbours_and_the_router_itself_answer(net):
    for node in (net.far, net.r):
        assert once(net.r, node.interfaces.find("wan1").addresses[-1].ip, dev="wan1").outcome == "reply"
    assert once(net.r, "10.0.2.1").rtt == once(net.r, "::1").rtt == 0


def test_an_icmp_error_names_its_sender_and_meaning(net):
    for dst, sender, icmp in [
        ("198.18.0.1", "10.0.1.2", (3, 13)),
        ("2001:db8:e::1", "2001:db8:1::2", (1, 1)),
    ]:
        net.far.routes.add(dst, type="prohibit")
        result = net.r.ping(dst, count=1, timeout=60)
        assert (bool(result), result.sent, result.loss) == (False, 1, 1)
        assert str(result).endswith(f"100% loss, administratively prohibited from {sender}")
        assert [(str(e.sender), e.icmp, e.explanation) for e in result.errors] == [
            (sender, icmp, "administratively prohibited")
        ]


def test_a_request_that_cannot_leave_says_why(net):
    net.r.routes.add("198.18.0.0/15", type="blackhole")
    result = net.r.ping("198.18.0.1", count=2, interval=0)
    assert (result.sent, result.loss, result.reason) == (0, 1, "blackhole_route")
    assert [once(net.r, far, size=1473).reason for far in FAR] == ["too_big"] * 2
    net.wan2.down()
    assert once(net.r, "203.0.113.1", via="10.0.2.2").reason == "nexthop_down"


@pytest.fixture
def pair(lab):
    r = lab.router("r")
    return r, lab.link(r.at("lan", "10.0.0.1/24"), lab.host("a").at("eth0", "10.0.0.2/24"))


def test_times_and_losses_are_those_of_the_link(lab, pair):
    r, link = pair
    assert r.ping("10.0.0.2", count=1)
    link.set(delay=0.25)
    link.lose(1, sender=r, after=1)
    start = lab.time
    result = r.ping("10.0.0.2", count=4, interval=0.2, timeout=2)
    assert [echo.outcome for echo in result.echoes] == ["reply", "timeout", "reply", "reply"]
    assert (result.rtts, result.loss, lab.time - start) == ((0.5,) * 3, 0.25, pytest.approx(2.2))
    assert str(result) == "10.0.0.2: 4 sent, 3 received, 25% loss, rtt min/avg/max 500.000/500.000/500.000 ms"
    assert not r.ping("10.0.0.2", count=1, timeout=0.4)


def test_a_silent_neighbour_or_a_missing_source_is_a_local_reason(pair):
    r, _ = pair
    assert once(r, "10.0.0.9").reason == "neighbour_failed"
    r.addresses.delete("10.0.0.1/24")
    r.routes.add("10.0.0.0/24", dev="lan")
    assert once(r, "10.0.0.2").reason == "no_source"


@pytest.mark.parametrize(
    ("dst", "arguments", "error", "message"),
    [
        ("example.org", {}, InvalidError, "dst: 'example.org' is not an IP address"),
        ("ff02::1", {}, InvalidError, "dst: ff02::1 is not a unicast address"),
        ("fe80::1", {}, InvalidError, "dev: is required, since fe80::1 is link-local"),
        ("10.0.1.2", {"src": "10.0.1.9"}, InvalidError, "src: 10.0.1.9 is not one of the router's"),
        ("10.0.1.2", {"src": "2001:db8:1::1"}, InvalidError, "src: .* is not of the same family"),
        ("10.0.1.2", {"via": "10.0.9.9"}, InvalidError, "via: 10.0.9.9 is on no connected network"),
        ("10.0.1.2", {"dev": "lna"}, NotFoundError, "dev: there is no interface lna"),
        ("10.0.1.2", {"vrf": "red"}, NotFoundError, "vrf: there is no VRF red"),
        ("10.0.1.2", {"count": 0}, InvalidError, "count: 0 is not between"),
        ("10.0.1.2", {"size": 65000}, InvalidError, "size: 65000 is not between"),
        ("10.0.1.2", {"interval": float("nan")}, InvalidError, "interval: nan is not a number of seconds"),
    ],
)
def test_a_bad_request_names_its_field(daemon, dst, arguments, error, message):
    with pytest.raises(error, match=message):
        daemon.ping(dst, **arguments)


def test_a_fast_ping_to_a_silent_host_runs_to_its_end(lab):
    r = lab.router("r")
    link = lab.link(r.at("lan", "10.0.0.1/24"), lab.host("a").at("eth0", "10.0.0.2/24"))
    r.neighbours.add("10.0.0.2", dev="lan", lladdr="02:00:00:00:00:02")
    link.set(loss=1)
    ping = r.ping("10.0.0.2", count=1100, interval=0)
    assert (ping.sent, ping.received) == (1100, 0)


def test_replies_are_still_known_when_every_slot_has_been_used(pair):
    r, _ = pair
    assert r.ping("10.0.0.2", count=1100, interval=0.01).received == 1100


def test_a_request_that_no_buffer_could_hold_is_too_big(lab):
    r = lab.router("r")
    lab.link(r.at("lan", "2001:db8::1/64"), lab.host("a").at("eth0", "2001:db8::2/64"))
    assert r.ping("2001:db8::2", count=1, size=9188).reason == "too_big"
