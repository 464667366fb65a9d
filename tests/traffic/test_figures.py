"""The generator's figures, against faults of known size."""

import pytest

from routelet import NextHop
from routelet.lab import Lab
from routelet.packet import udp
from routelet.traffic import Traffic
from support.families import FAMILIES
from support.line import Line


@pytest.fixture(params=["virtual", "real"])
def any_lab(request):
    with Lab(clock=request.param) as lab:
        yield lab


def two_uplinks(lab):
    r, a = lab.router("r1"), lab.host("a")
    lab.link(r.at("lan", "10.0.0.1/24"), a.at("eth0", "10.0.0.2/24"))
    wan1 = lab.link(r.at("wan1", "192.0.2.1/30"), lab.host("b").at("eth0", "192.0.2.2/30"))
    lab.link(r.at("wan2", "192.0.2.5/30"), lab.host("c").at("eth0", "192.0.2.6/30"))
    r.routes.add("198.18.0.0/15", nexthops=[NextHop(via="192.0.2.2"), NextHop(via="192.0.2.6")])
    return r, a, wan1


def test_two_uplinks_share_the_load(lab):
    r, a, _ = two_uplinks(lab)

    result = Traffic(lab).run(a, udp(dst="198.18.0.1"), flows=256, count=100_000)

    assert result.lost == result.reordered == result.duplicated == 0
    assert set(result.received_by) == {"b", "c"}
    assert 35_000 < result.received_by["b"] == 100_000 - result.received_by["c"] < 65_000
    assert r.stats().forwarded == 100_000


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_a_count_loses_nothing_across_routers_that_know_no_neighbour(any_lab, family):
    line = Line(any_lab, routers=3)
    for router in line.routers:
        router.neighbours.flush()

    result = line.run(family, flows=300, count=5000, drain=30)

    assert (result.received_by, result.lost, result.reordered) == ({"b": 5000}, 0, 0)


def test_a_count_waits_for_a_narrow_and_distant_link(line):
    line.last.set(bandwidth=1e6, delay=0.1)
    result = line.run(count=1500, size="imix")
    assert result.lost == 0
    assert 8 * result.sent_bytes / result.duration == pytest.approx(1e6, rel=0.1)


def test_a_count_ends_soon_when_all_is_lost_and_takes_no_icmp_error_for_an_arrival(line):
    line.r.routes.replace("198.18.0.0/15", type="unreachable")
    began = line.lab.time

    result = line.run(count=20_000)

    assert (result.received, result.lost, result.loss, result.latency) == (0, 20_000, 1, None)
    assert line.lab.time - began < 4
    assert line.a.expect(icmp_type=3)


@pytest.mark.parametrize("pace", [{"rate": 5000}, {}], ids=["paced", "back-pressured"])
def test_loss_and_duplicates_are_those_that_the_link_made(line, pace):
    line.last.set(loss=0.03, duplicate=0.02)

    result = line.run(count=5000, flows=7, **pace)

    made = line.last.stats(sender=line.r)
    assert (result.lost, result.duplicated) == (made.lost, made.duplicated)
    assert result.lost == pytest.approx(150, rel=0.3)
    assert result.duplicated == pytest.approx(100, rel=0.3)
    assert (result.received, result.reordered) == (5000 - made.lost, 0)


def test_reordering_is_counted_within_each_flow(line):
    line.last.set(reorder=0.05)
    one_flow = line.run(count=4000, rate=5000)
    assert one_flow.reordered == line.last.stats(sender=line.r).reordered > 100
    assert one_flow.lost == one_flow.outage == 0

    # The link swaps neighbours, which then are never of one flow.
    assert line.run(count=4000, rate=5000, flows=2).reordered == 0


@pytest.mark.parametrize("ip", FAMILIES, ids=lambda family: family.name)
@pytest.mark.parametrize("rate", [1000, 10_000])
def test_no_packet_overtakes_those_that_waited_for_a_neighbour(lab, ip, rate):
    line = Line(lab)
    line.last.set(delay=0.005)
    line.r.routes.flush()
    line.r.neighbours.flush()
    result = line.traffic.run(line.a, udp(dst=ip.gateway), count=500, rate=rate)
    assert (result.received, result.reordered) == (500, 0)


def test_latency_is_the_sum_of_the_delays(line):
    line.first.set(delay=0.003)
    line.last.set(delay=0.0205)
    latency = line.run(count=500, rate=1000).latency
    assert latency.min == latency.mean == latency.p50 == latency.p999 == latency.max == 0.0235


def test_percentiles_follow_the_jitter(line):
    line.last.set(delay=0.010, jitter=0.002)
    latency = line.run(count=4000, rate=200).latency
    measured = latency.min, latency.p50, latency.mean, latency.p90, latency.p99, latency.max
    assert measured == pytest.approx((0.008, 0.010, 0.010, 0.0116, 0.01196, 0.012), rel=0.02)


@pytest.mark.parametrize("flows", [1, 50])
@pytest.mark.parametrize("link", ["first", "last"])
def test_the_outage_is_the_longest_time_that_a_link_was_down(line, link, flows):
    link = getattr(line, link)
    run = line.start(rate=1000, duration=2, flows=flows)
    for down in (0.1, 0.35, 0.2):
        line.lab.advance(0.25)
        link.down()
        line.lab.advance(down)
        link.up()

    result = run.wait()

    assert (result.sent, result.lost, result.outage) == (2000, 650, 0.35)


def test_an_outage_of_some_flows_is_as_long_as_one_of_all(lab):
    _, a, wan1 = two_uplinks(lab)
    run = Traffic(lab).start(a, udp(dst="198.18.0.1"), flows=20, rate=2000, duration=1)
    lab.advance(0.2)
    wan1.set(loss=1)
    lab.advance(0.5)
    wan1.set(loss=0)

    result = run.wait()

    assert 100 < result.lost < 900
    assert result.outage == pytest.approx(0.5, abs=20 / 2000)


def test_an_outage_that_never_ends_lasts_to_the_end_of_the_run(line):
    line.last.lose(10**6, sender=line.r, after=300)
    assert line.run(rate=1000, duration=1).outage == 0.7


@pytest.mark.lab(clock="real")
def test_the_figures_hold_in_real_time(line):
    line.last.set(delay=0.02, duplicate=0.05)
    line.last.lose(150, sender=line.r, after=100)

    result = line.run(rate=2000, count=600, drain=4)

    assert (result.sent, result.lost, result.reordered) == (600, 150, 0)
    assert result.duplicated == line.last.stats(sender=line.r).duplicated > 0
    assert result.latency.min >= 0.02
    assert result.duration >= 0.3
    assert result.outage == pytest.approx(150 / result.rate)
