"""The table of connections: what it holds, for how long, under a flood, and with several workers."""

from collections import Counter
from ipaddress import ip_address

import pytest

from firewall import wire
from firewall.office import (
    FAR,
    MASQUERADE,
    PC,
    PC2,
    STATEFUL,
    WAN,
    Office,
    answer,
    both_families,
    echo,
    ends,
    ruleset,
    tcp,
    udp,
)
from routelet import Connection, InvalidError
from routelet._testbed import wait_until
from support.families import V6


@both_families
@pytest.mark.parametrize("make", [udp, echo])
def test_only_answers_come_in(office, ip, make):
    office.load(forward=STATEFUL)
    packet = make(ip.host, ip.far)

    assert not office.passes(answer(packet), "wan")
    assert not office.connections.list()
    assert office.passes(packet)
    assert office.passes(answer(packet), "wan")


def test_a_segment_beyond_the_window_is_invalid_and_a_reset_closes(office):
    office.load(forward=STATEFUL)
    ours, theirs = office.establish()

    assert not office.passes(answer(ours, flags=wire.ACK, seq=1 << 30, ack=1), "wan")
    assert office.passes(theirs, "wan")
    assert office.passes(answer(ours, flags=wire.RST, seq=1), "wan")
    assert [(each.state, round(each.expires)) for each in office.connections] == [("close", 10)]


def test_a_reset_that_answers_an_old_connections_ack_is_translated(office):
    """RFC 9293 section 3.5.1: the server still has a connection that the client has forgotten."""
    office.load(srcnat=MASQUERADE)
    syn = office.carry("lan", "wan", tcp())
    office.carry("wan", "lan", answer(syn, flags=wire.ACK, seq=7, ack=1 << 30))

    assert ends(office.carry("lan", "wan", tcp(flags=wire.RST, seq=1 << 30)))[0] == WAN
    assert [each.state for each in office.connections] == ["close"]


def test_notrack_leaves_no_connection(office):
    office.load(raw="udp dport 53 notrack", forward="ct state untracked accept; drop", srcnat=MASQUERADE)

    assert ends(office.carry("lan", "wan", udp()))[0] == PC
    assert not office.connections.list()


def stream(office):
    for _ in range(2):
        office.advance(3)
        office.send("lan", udp())
        office.send("wan", answer(udp()))


@pytest.mark.parametrize(
    ("begin", "seconds"),
    [
        (lambda office: office.send("lan", udp()), 30),
        (lambda office: office.send("lan", echo()), 30),
        (lambda office: office.send("lan", tcp()), 120),
        (lambda office: office.send("lan", udp()._replace(protocol=99)), 600),
        (stream, 120),
        (Office.establish, 432_000),
    ],
    ids=["udp", "icmp", "syn", "other", "stream", "established"],
)
def test_an_idle_connection_lasts_as_long_as_in_linux(office, begin, seconds):
    office.load(forward=STATEFUL)
    begin(office)

    office.advance(seconds - 1)
    assert [round(each.expires) for each in office.connections] == [1]
    office.advance(2)
    assert (len(office.connections), office.router.status().firewall.connections) == (0, 0)


def test_connections_are_listed_counted_and_flushed_by_their_fields(office):
    office.load(prerouting="udp dport 53 ct mark set 5", forward=STATEFUL, srcnat=f"ip saddr {PC} masquerade")
    _, theirs = office.establish()
    office.send("lan", udp(PC2), echo(V6.host, V6.far))
    connections = office.connections

    assert connections.list(protocol="tcp") == [
        Connection(
            protocol="tcp", src=PC, dst=FAR, sport=1000, dport=80,
            reply_src=FAR, reply_dst=WAN, reply_sport=80, reply_dport=1000,
            state="established", replied=True, assured=True, snat=True, dnat=False, mark=0, zone=0, expires=0,
        )
    ]  # fmt: skip
    assert [(c.src, c.sport, c.dport) for c in connections.list(family="inet6")] == [
        (ip_address(V6.host), 7, None)
    ]
    for where, count in [
        ({}, 3),
        ({"dst": FAR}, 2),
        ({"dst": FAR, "snat": False}, 1),
        ({"dst": FAR, "family": "inet"}, 2),
        ({"reply_dst": WAN, "reply_dport": 1000}, 1),
        ({"mark": 5, "dport": 53}, 1),
        ({"state": "established"}, 1),
        ({"replied": False}, 2),
        ({"zone": 1}, 0),
    ]:
        assert (connections.count(**where), len(connections.list(**where))) == (count, count), where
    assert connections.flush(src=PC) == 1
    assert (connections.flush(), len(connections)) == (2, 0)
    assert "lan" not in dict(office.send("wan", theirs))


@pytest.mark.parametrize(
    "where",
    [
        {"source": PC},
        {"src": "10.0.1.0/24"},
        {"dport": 65536},
        {"state": "up"},
        {"family": "inet6", "dst": FAR},
    ],
)
def test_a_bad_selector_flushes_nothing(office, where):
    office.load(forward=STATEFUL)
    office.establish()

    with pytest.raises(InvalidError, match=next(iter(where))):
        office.connections.flush(**where)
    assert len(office.connections) == 1


def test_connections_outlive_a_load_and_a_new_limit_but_not_the_need_for_them(office):
    office.load(forward=STATEFUL, srcnat=MASQUERADE)
    ours, theirs = office.establish()

    for limit in (None, 10):
        office.load(forward=STATEFUL, srcnat="snat ip to 10.0.2.7", max_connections=limit)
        assert office.passes(theirs, "wan")
        assert ends(office.carry("lan", "wan", ours))[0] == WAN
    office.load(forward="counter")
    assert (office.connections.list(), office.router.status().firewall.max_connections) == ([], 10)


def test_connections_outlive_the_trial_of_a_ruleset_that_has_no_need_of_them(office):
    office.load(forward=STATEFUL, srcnat=MASQUERADE)
    _, theirs = office.establish()

    with office.router.transaction(confirm_within=60) as tx:
        tx.firewall.load(text="flush ruleset")
    office.advance(61)

    assert office.passes(theirs, "wan")


def test_a_packet_that_was_away_while_the_limit_changed_marks_no_other_connection(office):
    office.load(forward=STATEFUL)
    ours, _ = office.establish(1)
    office.establish(2)
    office.router.rules.add(priority=50, iif="lan", hook="inspect")

    with office.router.hooks.attach("inspect") as hook:
        assert not office.send("lan", ours)
        office.connections.flush(sport=1)
        office.load(forward="ct mark set 5", max_connections=10)
        hook.read(0).resume()
        office.carry("lan", "wan")

    assert [(each.sport, each.mark) for each in office.connections] == [(2, 0)]


def test_every_connection_is_found_while_the_index_grows(office):
    office.load(forward=STATEFUL, srcnat=MASQUERADE)
    answers = []

    for start in range(2000, 3200, 40):  # through three doublings, and so in the middle of each
        left = office.send("lan", *(udp(sport=port) for port in range(start, start + 40)))
        answers += [answer(packet) for _, packet in left]
        assert len(office.send("wan", *answers[::20])) == len(answers) // 20

    assert sum(len(office.send("wan", *answers[n : n + 200])) for n in range(0, 1200, 200)) == 1200
    assert office.drops() == {}


@pytest.mark.parametrize("make", [udp, tcp])
def test_a_flood_evicts_no_established_connection(office, make):
    office.load(forward=STATEFUL, srcnat=MASQUERADE, max_connections=100)
    established = [office.establish(port) for port in range(1, 51)]

    for start in range(2000, 5000, 200):
        office.send("lan", *(make(PC2, sport=port) for port in range(start, start + 200)))

    status = office.router.status().firewall
    assert (status.connections, status.created, status.evicted) == (100, 3050, 2950)
    assert all(office.passes(theirs, "wan") for _, theirs in established)
    assert office.establish(51)


def test_a_table_full_of_established_connections_refuses_more_and_says_so(office):
    office.load(forward=STATEFUL, max_connections=5)
    for port in range(1, 6):
        office.establish(port)

    assert not office.passes(udp())
    assert office.drops() == {"connections_full": 1}
    assert "firewall.max_connections" in "".join(office.router.status().warnings)


@pytest.fixture
def busy():
    with Office(virtual=False, workers=3) as office:
        yield office


def exchange(office, place, to, packets, meanwhile=lambda: None):
    """What arrives for them, once each has arrived or been dropped."""
    arrived, dropped = [], sum(office.drops().values())

    def settled():
        arrived.extend(wire.parse(packet)[0] for packet in office.arrivals()[to])
        return len(arrived) + sum(office.drops().values()) - dropped >= len(packets)

    for packet in packets:
        assert office.peers[place].port.send(office.frame(place, packet))
    meanwhile()
    wait_until(settled, "the packets")
    return arrived


def test_workers_share_the_connections_and_never_give_out_a_port_twice(busy):
    busy.load(forward=STATEFUL, srcnat=MASQUERADE)
    packets = [udp(f"10.0.1.{host}", sport=port) for port in range(2000, 2200) for host in (2, 3)]

    arrived = exchange(busy, "lan", "wan", packets * 2)
    answers = exchange(busy, "wan", "lan", [answer(each) for each in {*arrived}])

    assert {*Counter(map(ends, arrived)).values()} == {2}
    assert sorted(map(ends, answers)) == sorted(ends(answer(packet)) for packet in packets)
    assert busy.connections.count(replied=True) == len(packets)
    assert sum(map(bool, busy.router.stats().worker_packets)) > 1


def test_each_packet_meets_the_old_ruleset_or_the_new_one(busy):
    texts = [
        ruleset(
            prerouting=f"meta mark set {n}",
            forward=f"meta mark != {n} drop",
            postrouting=f"meta mark != {n} drop; ip dscp set {n}",
        )
        for n in (1, 2)
    ]
    packets, seen = [udp(sport=port) for port in range(1, 900)], set()

    for text in texts * 15:
        busy.firewall.load(text=text)
        arrived = exchange(
            busy, "lan", "wan", packets, lambda: [busy.firewall.load(text=each) for each in texts]
        )
        seen |= {datagram.tos >> 2 for datagram in arrived}

    assert (busy.drops(), seen) == ({}, {1, 2})
