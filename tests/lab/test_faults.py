"""Links that lose, delay, duplicate and reorder, and that count what they did."""

from itertools import pairwise

import pytest

from routelet import InvalidError
from routelet.lab import Lab
from routelet.packet import udp
from support.labs import chain, numbers, pair, send_numbered


def test_a_link_loses_exactly_the_frames_that_it_is_told_to(either_lab):
    a, b, link = pair(either_lab)
    link.lose(3, after=2, sender=a)
    send_numbered(a, 8)
    assert numbers(b, 5) == [0, 1, 5, 6, 7]
    assert (link.stats(sender=a).lost, link.stats(sender=b).lost) == (3, 0)


def test_the_counters_account_for_every_frame_under_all_faults_at_once(lab):
    a, b, link = pair(lab)
    link.set(loss=0.2, duplicate=0.1, reorder=0.1, delay=0.01, jitter=0.005)
    send_numbered(a, 1000)
    stats = link.stats()
    came = numbers(b, 1000 - stats.lost + stats.duplicated)
    assert 150 < stats.lost < 250
    assert 50 < stats.duplicated < 120
    assert len(set(came)) == 1000 - stats.lost
    assert 40 < sum(later < earlier for earlier, later in pairwise(came)) == stats.reordered


def test_the_seed_decides_which_frames_are_lost():
    def survivors(seed):
        with Lab(seed=seed) as lab:
            a, b, link = pair(lab)
            link.set(loss=0.5)
            send_numbered(a, 40)
            return numbers(b, 40 - link.stats().lost)

    assert survivors(1) == survivors(1) != survivors(2)


def test_a_link_that_loses_everything_keeps_its_carrier(lab):
    a, _, link = chain(lab)
    link.set(loss=1)
    assert not a.ping("10.0.3.2")
    assert lab.nodes["r2"].interfaces.find("net3").carrier
    link.set(loss=0)
    assert a.ping("10.0.3.2")


def test_a_delay_in_one_direction_takes_exactly_that_long(lab):
    a, b, link = pair(lab)
    link.set(delay=0.25, sender=b)
    a.send(udp(dst="10.0.1.2"))
    assert b.expect(ipproto="udp", timeout=0)
    assert a.ping("10.0.1.2")
    assert lab.time == 0.25


def test_jitter_stays_within_its_bounds(lab):
    a, b, link = pair(lab)
    link.set(delay=0.1, jitter=0.02)
    delays = []
    for _ in range(50):
        start = lab.time
        a.send(udp(dst="10.0.1.2"))
        b.expect(ipproto="udp")
        delays.append(lab.time - start)
    assert 0.08 <= min(delays) < 0.09
    assert 0.11 < max(delays) <= 0.12


def test_frames_stay_in_order_when_a_delay_is_taken_away(lab):
    a, b, link = pair(lab)
    link.set(delay=1)
    a.send(udp(dst="10.0.1.2", sport=7))
    link.set(delay=0)
    a.send(udp(dst="10.0.1.2", sport=8))
    assert numbers(b, 2) == [7, 8]


def test_a_frame_that_nothing_overtakes_arrives_late_and_is_not_counted_as_reordered(lab):
    a, b, link = pair(lab)
    link.set(reorder=1)
    send_numbered(a, 3)
    assert numbers(b, 3) == [1, 0, 2]
    assert link.stats().reordered == 1


def test_bandwidth_spaces_frames_as_ethernet_would(lab):
    a, b, link = pair(lab)
    link.set(bandwidth=672_000)  # a thousand of the smallest frames a second
    send_numbered(a, 100)
    b.expect(sport=99)
    assert lab.time == pytest.approx(0.1)


def test_a_full_link_refuses_frames_and_the_router_counts_them(lab):
    a, b, link = chain(lab)
    assert a.ping("10.0.3.2")
    link.set(bandwidth=672_000)
    send_numbered(a, 300, "10.0.3.2")
    refused = lab.nodes["r2"].stats().drops["tx_full"]
    assert numbers(b, 300 - refused) == [*range(257)]
    assert link.stats().lost == 0


def test_going_down_loses_the_frames_that_were_on_their_way(lab):
    a, b, link = pair(lab)
    link.set(delay=1)
    send_numbered(a, 4)
    link.down()
    link.up()
    b.expect_none(ipproto="udp")
    assert link.stats().lost == 4


@pytest.mark.parametrize(
    ("faults", "complaint"),
    [
        ({"loss": 5}, "loss: 5 is not a probability"),
        ({"loss": float("nan")}, "loss: nan"),
        ({"delay": "10ms"}, "delay: '10ms' is not a number of seconds"),
        ({"delay": 0.1, "jitter": 0.2}, "jitter: 0.2 is more than the delay"),
        ({"bandwidth": 0}, "bandwidth: 0 is not a number of bits a second, from 1"),
        ({"los": 1}, "did you mean loss"),
    ],
)
def test_a_link_with_an_impossible_fault_is_not_made(lab, faults, complaint):
    r, a = lab.router("r"), lab.host("a")
    with pytest.raises(InvalidError, match=complaint):
        lab.link(r.at("lan"), a.at("eth0"), **faults)
    assert not r.interfaces.find("lan")
    assert not lab.links


def test_a_sender_must_be_at_one_end(lab):
    _, _, link = pair(lab)
    with pytest.raises(InvalidError, match="sender: <Host c> is at neither end"):
        link.set(loss=1, sender=lab.host("c"))
