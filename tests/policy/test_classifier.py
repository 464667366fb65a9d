"""The compiled classifier against a naive walk of the list."""

from collections import Counter

import pytest
from attrs import evolve

from policy.generator import FAMILIES, MARKS, SELECTORS, WITH_PORTS, Generator
from routelet.model._rule import port_range
from routelet.packet import _as_frame
from support.rig import Rig


def within(port, ports):
    first, last = port_range(ports)
    return first <= port <= last


def agree(value, wanted, mask):
    return not (value ^ wanted) & (-1 if mask is None else mask)


def matches(rule, iif, packet):
    version = packet.dst.version
    if rule.family not in (None, FAMILIES[version]):
        return False
    return rule.invert != (
        (rule.src is None or packet.src in rule.src)
        and (rule.dst is None or packet.dst in rule.dst)
        and rule.iif in (None, iif)
        and rule.oif is None
        and rule.ipproto in (None, packet.ipproto)
        and rule.dscp in (None, packet.tos >> 2)
        and rule.tos in (None, packet.tos & {4: 0x1C, 6: 0xFC}[version])
        and (rule.fwmark is None or agree(MARKS[iif], rule.fwmark, rule.fwmask))
        and (rule.flowlabel is None or agree(packet.flowlabel, rule.flowlabel, rule.flowlabel_mask))
        and (rule.sport is None or (packet.ipproto in WITH_PORTS and within(packet.sport, rule.sport)))
        and (rule.dport is None or (packet.ipproto in WITH_PORTS and within(packet.dport, rule.dport)))
    )


def walk(rules, iif, packet):
    """The rules that a packet meets, given that none decides it."""
    position = 0
    while position < len(rules):
        rule = rules[position]
        position += 1
        if matches(rule, iif, packet):
            yield rule
            if rule.goto:
                own = (None, FAMILIES[packet.dst.version])
                targets = (i for i, r in enumerate(rules) if r.priority == rule.goto and r.family in own)
                position = next(targets, position)


def undecisive(rule):
    """The tables are empty, so only a rejection could hide the rules after it."""
    return evolve(rule, type="nop") if rule.type else rule


def with_ah_ports(packet):
    """AH's SPI is its second word."""
    if packet.ipproto != "ah":
        return packet
    return evolve(packet, payload=packet.sport.to_bytes(2) + packet.dport.to_bytes(2))


def check(rig, random, packets):
    rules, met = rig.router.rules.list(), 0
    for _ in range(packets):
        iif, packet = random.packet(rules)
        steps = [step.rule for step in rig.router.trace(with_ah_ports(packet), iif=iif).steps]
        assert steps == [*walk(rules, iif, packet)], (iif, packet)
        met += any(rule.owner == "api" for rule in steps)
    return met


@pytest.fixture
def rig():
    with Rig() as made:
        for name, mark in MARKS.items():
            made.plug(name, fwmark=mark)
        yield made


@pytest.mark.parametrize("count", [1, 10, 63, 64, 65, 130, 1000, 10_000])
def test_a_packet_meets_exactly_the_rules_that_match_it_in_order(rig, count):
    random = Generator(count)
    rig.router.rules.sync(map(undecisive, random.rules(count)))

    assert check(rig, random, 100) >= 10


@pytest.mark.parametrize("selector", SELECTORS)
def test_a_list_that_uses_only_one_selector_is_classified_too(rig, selector):
    random = Generator(selector, [selector] * 3)
    rig.router.rules.sync(map(undecisive, random.rules(30)))

    assert check(rig, random, 100) >= 10


def test_the_classifier_follows_a_changing_list(rig):
    random = Generator("changing")
    pool = [*dict.fromkeys(map(undecisive, random.rules(300)))]
    for _ in range(10):
        rig.router.rules.sync(random.sample(pool, random.randint(20, 200)))

        assert check(rig, random, 30)


@pytest.mark.parametrize(
    ("count", "selectors"),
    [(20, SELECTORS), (300, SELECTORS), (300, ["src", "dst", "dport"]), (2200, ["src", "dst", "dport"])],
    ids=["few", "many shapes", "full words", "full bands"],
)
def test_packets_in_one_burst_are_classified_apart(count, selectors):
    random = Generator("burst", selectors)
    with Rig(icmp_errors_per_second=0) as rig:
        peers = {name: rig.plug(name, fwmark=mark) for name, mark in MARKS.items()}
        rig.router.rules.sync(map(undecisive, random.rules(count)))
        rules = rig.router.rules.list()
        packets = [random.packet(rules) for _ in range(200)]

        for name, peer in peers.items():
            to_router = bytes.fromhex(peer.router_mac.replace(":", ""))
            burst = (bytes(with_ah_ports(packet)) for iif, packet in packets if iif == name)
            peer.send(*(to_router + _as_frame(data)[6:] for data in burst))

        met = Counter(rule for iif, packet in packets for rule in walk(rules, iif, packet) if not rule.table)
        assert {rule: rule.packets for rule in rig.router.rules if rule.packets} == met
