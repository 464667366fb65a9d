"""Sends the same frames through Linux and routelet, under the same random rules and tables.

ROUTELET_DIFFERENTIAL_FRAMES sets how many. Each seed is a new pair of routers.
"""

import os
from collections import Counter
from typing import NamedTuple

import pytest

from policy.generator import SELECTORS
from policy.routers import Linux, Routelet
from policy.scenario import DEAD_LINK, LOOPBACK_ADDRESSES, PATHS, Scenario, address_on
from routelet import Rule
from routelet._daemon.kernel.rules import _too_new
from routelet.packet import Packet
from support.testbed import Testbed

pytestmark = pytest.mark.root

FRAMES = int(os.environ.get("ROUTELET_DIFFERENTIAL_FRAMES", 12_000))
FRAMES_PER_SEED = max(1000, FRAMES // 250)
KERNEL_SELECTORS = [
    name
    for name in SELECTORS
    if name not in ("dscp", "flowlabel") or not _too_new(Rule(priority=1, type="nop", **{name: 1}))
]
RULE_FIELDS = ["invert", "fwmask", *KERNEL_SELECTORS]


class Forwarded(NamedTuple):
    path: int
    packet: bytes


class Answered(NamedTuple):
    path: int
    icmp: tuple[int, int]
    src: object
    dscp: int
    rest: bytes  # the MTU, and the packet that is quoted


def unpack(frame):
    """The source, destination, TTL, DSCP and payload."""
    ip = frame.data[14:]
    if ip[0] >> 4 == 4:
        return ip[12:16], ip[16:20], ip[8], ip[1] >> 2, ip[20:]
    return ip[8:24], ip[24:40], ip[7], int.from_bytes(ip[:2]) >> 6 & 0x3F, ip[40:]


def describe(received, sent):
    """All that two routers must agree on about a frame that they send."""
    path = sent.data[5]
    assert sent.iif in PATHS[path]
    assert sent.iif != DEAD_LINK
    (sender, target, first_ttl, *_), (src, dst, ttl, dscp, icmp) = unpack(received), unpack(sent)
    if (src, dst, ttl + 1) == (sender, target, first_ttl):
        return Forwarded(path, sent.data[14:])
    if src == address_on(sent.iif, 4, 1).packed != target:
        src = "the outgoing member's"
    elif LOOPBACK_ADDRESSES[6].packed in (sender, target) and icmp[0] < 128:
        src = "any"  # Linux knows the address for its own even if the rules never reach the local table
    return Answered(path, (icmp[0], icmp[1]), src, dscp, icmp[4:])


def check_trace(trace, sent, outcome, drops):
    """`drops` are the counters that the frame moved."""
    forwarded = bool(outcome) and isinstance(outcome[0], Forwarded)
    assert (trace.verdict == "forward") == forwarded
    if forwarded:
        assert [(trace.oif, data) for data in trace.frames] == sent
    if trace.verdict == "drop":
        assert drops[trace.reason] == 1
        # An error that is due may have no way back.
        assert [each.icmp for each in outcome] in ([], [trace.icmp])
    elif trace.verdict == "local":
        assert drops["delivered"] + drops["port_unreachable"] == 1


def rejects_a_fragment_by_its_ports(frame, trace):
    """Which Linux does not."""
    first_fragment = frame.data[20:22] == b"\x20\x00" if frame.data[14] >> 4 == 4 else frame.data[20] == 44
    by_ports = any(step.rule.sport or step.rule.dport for step in trace.steps)
    return first_fragment and by_ports and trace.steps[-1].outcome == "reject"


def counters(router):
    stats = router.stats()
    return Counter(stats.drops, delivered=stats.delivered)


def compare(seed):
    """Yields a word for each thing that happened, so that the caller can see what was covered."""
    scenario = Scenario(seed, KERNEL_SELECTORS)
    with Testbed() as testbed, Linux(testbed, scenario) as linux, Routelet(scenario) as routelet:
        before = counters(routelet.router)
        for frame in scenario.frames(FRAMES_PER_SEED):
            trace = routelet.router.trace(frame.data, iif=frame.iif)
            sent = routelet.answer(frame)
            outcome = [describe(frame, each) for each in sent]
            after = counters(routelet.router)
            try:
                theirs = [describe(frame, each) for each in linux.answer(frame)]
                assert outcome == theirs or rejects_a_fragment_by_its_ports(frame, trace)
                check_trace(trace, sent, outcome, after - before)
            except AssertionError as error:
                error.add_note(
                    f"seed {seed}: {Packet.parse(frame.data[14:])!r:.300}\n{frame.data[:96].hex()}"
                )
                error.add_note(str(trace))
                raise
            before = after
            version = frame.data[14] >> 4
            yield from ((version, word) for word in coverage(trace, outcome))


def coverage(trace, outcome):
    yield trace.reason or trace.verdict
    yield from (each.icmp if isinstance(each, Answered) else f"path {each.path}" for each in outcome[:1])
    yield from ["fragmented"] * (len(outcome) > 1)
    for step in trace.steps:
        yield step.outcome
        yield from (name for name in RULE_FIELDS if getattr(step.rule, name))


@pytest.mark.timeout(180 + FRAMES // 100)
@pytest.mark.slow
def test_every_frame_meets_the_same_fate_as_in_linux_and_as_trace_says():
    seen = Counter(word for seed in range(FRAMES // FRAMES_PER_SEED) for word in compare(seed))

    rejects = [
        f"{kind}_{by}" for kind in ("blackhole", "unreachable", "prohibit") for by in ("rule", "route")
    ]
    drops = ["no_route", "ttl_expired", "too_big", *rejects]
    steps = ["found", "miss", "throw", "suppressed", "goto", "nop", "reject"]
    words = [name for name in RULE_FIELDS if name != "flowlabel"]
    paths = [f"path {path}" for path, links in PATHS.items() if links != (DEAD_LINK,)]
    only = {
        4: [(0, 0), (3, 0), (3, 1), (3, 3), (3, 4), (3, 13), (11, 0), "fragmented", "martian_source"],
        6: [(129, 0), (1, 0), (1, 1), (1, 4), (2, 0), (3, 0), *{"flowlabel"} & {*KERNEL_SELECTORS}],
    }
    common = ["forward", "local", *drops, *steps, *words, *paths]
    expected = [(version, word) for version in only for word in common + only[version]]
    print(*(f"IPv{version} {word}: {seen[version, word]}" for version, word in expected), sep="\n")
    assert [each for each in expected if not seen[each]] == []
