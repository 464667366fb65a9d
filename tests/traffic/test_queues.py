"""A link's queue, against queueing theory; and runs that wait for what is still in it."""

import math
from itertools import pairwise

import pytest

from routelet import InvalidError
from routelet.lab import Lab
from routelet.packet import udp
from routelet.traffic import Traffic
from support.labs import pair, send_numbered
from support.line import Line, far_packet

BANDWIDTH, SERVICE = 672_000, 0.001  # the seconds that the smallest frame takes


def finite_queue(load, places):
    """M/D/1/K's loss and mean delay, from the chain of how many packets each departure leaves behind."""
    arrive = [math.exp(-load) * load**n / math.factorial(n) for n in range(places)]
    left = [1.0]
    for n in range(places - 1):
        from_others = left[0] * arrive[n] + sum(left[i] * arrive[n - i + 1] for i in range(1, n + 1))
        left.append((left[n] - from_others) / arrive[0])
    left = [each / sum(left) for each in left]
    admitted = 1 / (left[0] + load)
    present = admitted * sum(n * share for n, share in enumerate(left)) + places * (1 - admitted)
    return 1 - admitted, present / (load * admitted) * SERVICE  # by Little's law


def test_poisson_arrivals_wait_as_long_as_in_m_d_1(line):
    line.last.set(bandwidth=BANDWIDTH)
    result = line.run(rate=0.5 / SERVICE, count=40_000, arrivals="poisson")
    waiting = 0.5 / (2 * (1 - 0.5)) * SERVICE  # Pollaczek and Khinchine
    assert (result.lost, result.latency.min) == (0, SERVICE)
    assert result.latency.mean - SERVICE == pytest.approx(waiting, rel=0.05)


@pytest.mark.parametrize(("link", "load", "queue"), [("last", 1.2, 4), ("first", 0.9, 1), ("last", 0.5, 0)])
def test_poisson_arrivals_are_lost_and_delayed_as_in_m_d_1_k(line, link, load, queue):
    link = getattr(line, link)
    link.set(bandwidth=BANDWIDTH, queue=queue)
    result = line.run(rate=load / SERVICE, count=20_000, arrivals="poisson")
    assert (result.loss, result.latency.mean) == pytest.approx(finite_queue(load, queue + 1), rel=0.05)
    assert (link.stats().depth, link.stats().max_depth) == (0, queue)


@pytest.mark.parametrize(
    "pattern", [{}, {"arrivals": "poisson"}, {"arrivals": "on-off", "on": 0.02, "off": 0.01}]
)
def test_a_seed_repeats_a_run_exactly_and_no_two_runs_are_alike(pattern):
    def two_runs(seed):
        with Lab(seed=seed) as lab:
            line = Line(lab).warm()
            line.last.set(bandwidth=BANDWIDTH, queue=3)
            return [line.run(rate=1100, duration=0.3, **pattern) for _ in range(2)]

    first, second = two_runs(1)
    assert [first, second] == two_runs(1)
    assert second != first != two_runs(2)[0]


def times_of(line, **options):
    with line.r.capture("in", filter="udp", direction="in") as capture:
        result = line.run(**options)
    return result, [frame.time_ns / 1e9 for frame in capture]


def test_on_off_arrivals_come_at_the_rate_for_their_share_of_the_time(line):
    result, times = times_of(line, rate=1000, duration=40, arrivals="on-off", on=0.02, off=0.08)
    silences = [b - a for a, b in pairwise(times) if b - a > 0.002]
    assert (result.sent, result.lost, result.outage) == (pytest.approx(8000, rel=0.15), 0, None)
    assert sum(silences) / len(silences) == pytest.approx(0.08, rel=0.15)
    assert times[-1] - times[0] <= result.duration == pytest.approx(40)


def test_constant_arrivals_are_evenly_spaced_and_jittered_ones_keep_to_their_intervals(line):
    _, even = times_of(line, rate=100, count=50, arrivals="constant")
    assert [time - even[0] for time in even] == pytest.approx([n / 100 for n in range(50)])
    _, jittered = times_of(line, rate=100, count=50)
    assert [int((time - jittered[0]) * 100) for time in jittered] == [*range(50)]


@pytest.mark.parametrize("rate", [1000, 100_000])
def test_two_senders_at_one_rate_share_a_queues_loss(line, rate):
    c = line.lab.host("c")
    line.lab.link(c.at("eth0", "10.0.9.2/24"), line.r.at("in2", "10.0.9.1/24"))
    line.last.set(bandwidth=BANDWIDTH * rate / 1000, queue=16)
    runs = [line.traffic.start(host, far_packet(), rate=rate, count=3000) for host in (line.a, c)]
    assert [run.wait().loss for run in runs] == pytest.approx([0.5, 0.5], abs=0.06)


def test_the_depth_is_how_many_frames_wait_behind_the_one_that_is_leaving(lab):
    a, _, link = pair(lab)
    link.set(bandwidth=BANDWIDTH, queue=5, delay=1, loss=0.5)  # frames that are lost have their turn too
    send_numbered(a, 10)
    assert link.stats(sender=a).depth == 5
    lab.advance(3.5 * SERVICE)
    assert (link.stats().depth, link.stats().max_depth) == (2, 5)
    link.down()
    assert link.stats().depth == 0


def test_a_queue_may_be_longer_than_a_ports_ring(line):
    line.last.set(bandwidth=BANDWIDTH, queue=3000)
    assert line.run(count=3000, rate=1e7).lost == 0
    assert line.last.stats().max_depth == 2999


@pytest.mark.parametrize("pace", [{}, {"rate": 1000}], ids=["back-pressured", "paced"])
@pytest.mark.parametrize("link", ["first", "last"])
@pytest.mark.parametrize("faults", [{"bandwidth": 1e6}, {"bandwidth": 1e4}, {"delay": 2.5}], ids=str)
def test_a_packet_that_is_still_on_a_link_is_not_lost(line, faults, link, pace):
    getattr(line, link).set(sender=line.a if link == "first" else line.r, **faults)
    assert line.run(count=200, size=1518, **pace).lost == 0


@pytest.mark.lab(clock="real")
def test_nor_is_it_lost_in_real_time(line):
    line.last.set(delay=3)
    assert line.run(count=10, rate=1000, drain=2).lost == 0


def test_a_count_overflows_no_short_queue(line):
    line.last.set(bandwidth=1e4, queue=2)
    assert line.run(count=300, size=1518).lost == 0


def test_other_traffic_keeps_no_run_waiting_for_its_lost_packets(line):
    line.last.set(delay=0.1)
    line.r.routes.add("198.18.9.0/24", type="blackhole")
    with line.start(rate=100):
        began = line.lab.time
        assert Traffic(line.lab).run(line.a, udp(dst="198.18.9.1"), count=5, rate=100).lost == 5
        assert line.lab.time - began < 2


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"count": 1, "arrivals": "poisson"}, "arrivals: needs a rate"),
        ({"rate": 1, "arrivals": "Poisson"}, "arrivals: 'Poisson' is not one of"),
        ({"rate": 1, "arrivals": "on-off", "on": 1}, "off: goes with"),
        ({"rate": 1, "on": 1, "off": 1}, "on: goes with"),
        ({"rate": 1, "arrivals": "on-off", "on": 0.1, "off": 1}, "on: is too short"),
    ],
)
def test_arrivals_that_make_no_sense_are_refused(line, options, complaint):
    with pytest.raises(InvalidError, match=complaint):
        line.run(**options)
