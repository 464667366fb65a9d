"""What rules match and do: sets, limits, counters, logs and rejections, and how a trace tells of them."""

import pytest

from firewall import wire
from firewall.office import (
    FAR,
    MASQUERADE,
    PC,
    PC2,
    SERVER,
    STATEFUL,
    WAN,
    answer,
    both_families,
    echo,
    ends,
    tcp,
    udp,
)
from routelet import NextHop
from routelet._testbed import wait_until
from routelet.packet import ip
from support.families import V6

MANY = "\n".join(f"ip saddr 10.7.0.{n} udp dport {n} drop" for n in range(1, 200))


@pytest.mark.parametrize(
    ("declarations", "rules", "dropped", "passed"),
    [
        ("", "udp dport 50-60 drop", udp(dport=60), udp(dport=61)),
        ("", "tcp dport 53 drop", tcp(dport=53), udp(dport=53)),
        ("", "ip saddr != 10.0.1.2 drop", udp(PC2), udp(V6.host, V6.far)),
        ("", 'oifname "w*" drop', udp(), udp(dst=SERVER)),
        ("", "oif dmz drop", udp(dst=SERVER), udp()),
        ("", "tcp flags syn / syn,ack drop", tcp(), tcp(flags=wire.SYN | wire.ACK)),
        ("", "icmp type echo-request drop", echo(), answer(echo(FAR, PC))),
        ("", "fib saddr . iif oif missing drop", udp(SERVER), udp()),
        (
            "set s { type ipv4_addr; flags interval; elements = { 10.0.8.0/24, 10.0.9.1-10.0.9.9 }; }",
            "ip daddr @s drop",
            udp(),
            udp(dst="10.0.9.10"),
        ),
        (
            "set s { type ipv6_addr . inet_service; flags interval; elements = { 2001:db8::/32 . 50-53 }; }",
            "ip6 daddr . udp dport @s drop",
            udp(V6.host, V6.far),
            udp(V6.host, V6.far, dport=54),
        ),
        ("", "ip saddr . udp dport { 10.0.1.2 . 53, 10.0.1.3 . 54 } drop", udp(), udp(PC2)),
        ("", "meta mark set udp dport map { 53 : 1, 54 : 2 }; meta mark 1 drop", udp(), udp(dport=54)),
        ("chain c { udp dport 53 drop; }", "ip saddr vmap { 10.0.1.2 : jump c }", udp(), udp(PC2)),
        ("chain c { udp dport 53 return; accept; }", "jump c; drop", udp(), udp(dport=54)),
        ("chain c { udp dport 53 drop; }", "goto c; drop", udp(), udp(dport=54)),
        ("", MANY, udp("10.7.0.150", dport=150), udp("10.7.0.150", dport=151)),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_rule_drops_what_it_matches(office, declarations, rules, dropped, passed):
    office.load(declarations, forward=rules)

    assert (office.passes(dropped), office.passes(passed)) == (False, True)
    assert office.drops() == {"firewall_drop": 1}


def test_igmp_types_have_names(office):
    office.load(forward="igmp type { membership-query, leave-group, membership-report-v3 } drop")
    types = (17, 18, 22, 23, 34)
    packets = [ip(src=PC, dst=FAR, ipproto=2, payload=bytes([each]).ljust(8, b"\0")) for each in types]

    dropped = [office.router.trace(each, iif="lan").reason == "firewall_drop" for each in packets]
    assert dropped == [True, False, False, True, True]


@pytest.mark.parametrize("fields", ["udp dport . udp sport", "udp sport . udp dport"])
def test_a_map_of_ranges_finds_each_whichever_field_tells_them_apart(office, fields):
    marks = {(f"{low}-{low + 4}", f"{10 * n}-{10 * n + n % 7}"): n for low in (1, 8) for n in range(1, 30)}
    order = 1 if fields.startswith("udp dport") else -1
    elements = ", ".join(f"{' . '.join(key[::order])} : {mark}" for key, mark in marks.items())
    office.load(
        f"map m {{ type inet_service . inet_service : mark; flags interval; elements = {{ {elements} }}; }}",
        forward=f"meta mark set {fields} map @m; meta mark 0 drop",
    )
    ports = [(sport, dport) for sport in range(1, 310) for dport in (5, 6, 8)]

    passed = [ends(d)[2:] for s, p in ports for _, d in office.send("lan", udp(sport=s, dport=p))]

    assert passed == [(s, p) for s, p in ports if p != 6 and 10 <= s < 300 and s % 10 <= s // 10 % 7]


def test_a_catch_all_takes_what_no_other_element_does(office):
    office.load(forward="udp dport vmap { 10-19 : accept, 30 : accept, 40-49 : accept, * : drop }")

    assert [port for port in range(1, 60) if office.passes(udp(dport=port))] == [
        *range(10, 20), 30, *range(40, 50)
    ]  # fmt: skip


def test_an_accept_ends_one_chain_and_a_drop_all(office):
    office.load(prerouting="accept", forward="udp dport 53 drop", postrouting="accept")

    assert [office.passes(udp(dport=port)) for port in (53, 54)] == [False, True]


@both_families
def test_without_twins_the_input_chain_guards_the_routers_own_answers(office, ip):
    office.load(input='iifname "wan" drop')

    assert office.carry("lan", "lan", echo(ip.host, ip.router))
    assert not office.passes(echo(ip.gateway, ip.address(2, 1)), "wan")


def test_a_mark_steers_the_routing_rules(office):
    office.router.routes.add("default", via=SERVER, table=100)
    office.router.rules.add(priority=100, fwmark=2, table=100)
    office.load(prerouting="udp dport 53 meta mark set 2")

    assert [office.send("lan", udp(dport=port))[0][0] for port in (53, 54)] == ["dmz", "wan"]


def test_an_element_goes_when_its_time_is_up(office):
    elements = "{ 10.0.1.2 timeout 10s, 10.0.1.3 }"
    office.load(
        f"set s {{ type ipv4_addr; flags timeout; timeout 1m; elements = {elements}; }}",
        forward="ip saddr @s drop",
    )
    fates = []
    for seconds in (9, 2, 50):
        office.advance(seconds)
        fates.append([office.passes(udp(src)) for src in (PC, PC2)])

    assert fates == [[False, False], [True, False], [True, True]]
    office.firewall.load(text=office.firewall.show())
    assert not office.passes(udp())


@pytest.mark.parametrize(("verb", "open_later"), [("add", False), ("update", True)])
def test_a_knock_opens_a_port_for_a_while(office, verb, open_later):
    office.load(
        "set knocked { type ipv4_addr; flags dynamic, timeout; timeout 10s; }",
        forward=f"""udp dport 7 {verb} @knocked {{ ip saddr }}; udp dport 8 delete @knocked {{ ip saddr }}
            ip saddr != @knocked drop""",
    )
    assert not office.passes(udp())
    for _ in range(2):
        office.send("lan", udp(dport=7))
        assert (office.passes(udp()), office.passes(udp(PC2))) == (True, False)
        office.advance(6)
    assert office.passes(udp()) == open_later

    office.send("lan", udp(dport=7), udp(dport=8))
    assert not office.passes(udp())


def test_a_full_set_takes_no_more(office):
    office.load(
        "set s { type inet_service; flags dynamic; size 3; }", forward="add @s { udp sport } accept; drop"
    )

    assert [office.passes(udp(sport=port)) for port in (1, 2, 3, 4, 1)] == [True, True, True, False, True]


@pytest.mark.parametrize("statement", ["meter m", "update @s"])
def test_a_meter_limits_each_source_by_itself(office, statement):
    office.load(
        "set s { type ipv4_addr; flags dynamic; }",
        forward=f"{statement} {{ ip saddr limit rate over 1/second burst 3 packets }} drop",
    )

    assert [len(office.send("lan", *[udp(src)] * 10)) for src in (PC, PC2, PC)] == [3, 3, 0]


@pytest.mark.parametrize(
    ("declarations", "rules", "at_once", "a_second_later"),
    [
        ("", "limit rate 2/second accept; drop", 5, 2),
        ("", "limit rate over 60/minute burst 7 packets drop", 7, 1),
        ("", "limit rate 300 bytes/second burst 100 bytes accept; drop", 4, 3),
        ("limit l { rate 3/second; }", 'limit name "l" accept; limit name "l" accept; drop', 5, 3),
        ("", "quota until 650 bytes accept; drop", 6, 0),
        ("quota q { over 1 kbytes used 200 bytes; }", 'quota name "q" drop', 8, 0),
    ],
)
def test_limits_and_quotas_pass_their_share(office, declarations, rules, at_once, a_second_later):
    office.load(declarations, forward=rules)
    burst = [udp(data=bytes(72))] * 20  # of 100 bytes each

    assert len(office.send("lan", *burst)) == at_once
    office.advance(1.01)
    assert len(office.send("lan", *burst)) == a_second_later


@both_families
@pytest.mark.parametrize(
    ("how", "codes"), [("", {4: (3, 3), 6: (1, 4)}), ("with icmpx admin-prohibited", {4: (3, 13), 6: (1, 1)})]
)
def test_a_rejection_quotes_the_packet(office, ip, how, codes):
    office.load(forward=f"reject {how}")

    error = office.carry("lan", "lan", packet := udp(ip.host, ip.far))

    assert (tuple(error.body[:2]), ends(error.quoted())) == (codes[ip.version], ends(packet))
    assert office.drops() == {"firewall_reject": 1}


@both_families
def test_a_reset_answers_tcp_but_not_another_reset(office, ip):
    office.load(forward="reject with tcp reset")

    reset = office.carry("lan", "lan", syn := tcp(ip.host, ip.far, seq=41))

    assert (ends(reset), reset.body[13], reset.body[8:12]) == (
        ends(answer(syn)),
        wire.RST | wire.ACK,
        (42).to_bytes(4),
    )
    assert not office.passes(tcp(ip.host, ip.far, flags=wire.RST))
    assert office.carry("lan", "wan", udp(ip.host, ip.far))


@both_families
def test_resets_spread_over_the_next_hops_of_their_route(office, ip):
    hops = [NextHop(via=ip.address(network, 2)) for network in (2, 3)]
    office.router.routes.replace("default", nexthops=hops)
    office.load(forward="reject with tcp reset")

    resets = office.send("wan", *(tcp(ip.far, ip.host, sport) for sport in range(1000, 1032)))

    assert {place for place, _ in resets} == {"wan", "dmz"}


def test_a_log_has_the_kernels_fields_and_counts_what_came_too_fast(office, caplog):
    office.load(forward='udp dport 53 log prefix "dns: "')
    for _ in range(3):
        assert len(office.send("lan", *[udp()] * 100)) == 100

    logged = 300 - office.router.status().firewall.unlogged
    wait_until(lambda: len(caplog.messages) == logged, "the lines")
    assert logged == 200
    assert {*caplog.messages} == {
        f"dns: IN=lan OUT=wan SRC={PC} DST={FAR} LEN=32 TTL=63 PROTO=UDP SPT=1000 DPT=53"
    }


def test_counters_add_both_families_and_start_afresh_with_each_load(office):
    def load():
        office.load(
            "counter seen { }",
            forward="""counter name seen; counter udp dport 53 counter comment "dns"
                tcp dport 80 counter name seen""",
        )

    load()
    office.send("lan", udp(), udp(V6.host, V6.far), tcp())
    office.router.interfaces.add("tunnel", type="ipip", local=WAN, remote=FAR)  # which compiles it again

    assert [(c.table, c.name or c.comment, c.packets, c.bytes) for c in office.firewall.counters()] == [
        ("inet t", "seen", 4, 164),
        ("inet t", "dns", 3, 124),
        ("inet t", "dns", 2, 84),
    ]
    load()
    assert [counter.packets for counter in office.firewall.counters()] == [0, 0, 0]


def told(trace):
    return [(step.outcome, step.detail) for step in trace.steps if step.detail]


def test_a_trace_names_each_rule_and_translation(office):
    office.load(prerouting='iifname "lan" meta mark set 1', forward=STATEFUL, srcnat=MASQUERADE)

    trace = office.router.trace(bytes(udp()), iif="lan")

    assert told(trace) == [
        ("track", "new"),
        ("chain", 'iifname "lan" meta mark set 0x00000001'),
        ("policy", "accept"),
        ("chain", 'iifname "lan" ct state new accept'),
        ("chain", MASQUERADE),
        ("translate", f"src {PC} port 1000 to {WAN} port 1000"),
    ]
    assert (trace.oif, str(trace.route.dst)) == ("wan", "0.0.0.0/0")
    assert trace.frames[0][14:] == bytes(office.carry("lan", "wan", udp()))
    assert ("track", "established, reply") in told(
        office.router.trace(bytes(udp(FAR, WAN, 53, 1000)), iif="wan")
    )
    refused = office.router.trace(bytes(udp(FAR, PC)), iif="wan")
    assert (refused.reason, refused.steps[-1].chain, refused.steps[-1].detail) == (
        "firewall_drop",
        "inet t forward_",
        "drop",
    )


def test_a_trace_changes_nothing(office):
    office.load(
        "set s { type ipv4_addr; flags dynamic; }",
        forward="""ip saddr @s drop
            add @s { ip saddr } counter limit rate 1/day burst 1 packets quota until 40 bytes accept; drop""",
        srcnat=MASQUERADE,
    )

    assert [office.router.trace(bytes(udp()), iif="lan").verdict for _ in range(3)] == ["forward"] * 3
    assert (office.firewall.counters()[0].packets, office.connections.count()) == (0, 0)
    assert [office.passes(udp()) for _ in range(2)] == [True, False]
