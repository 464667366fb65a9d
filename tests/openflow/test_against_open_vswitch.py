"""Random pipelines give each frame the fate that Open vSwitch gives it. ROUTELET_PIPELINES says how many."""

import os
from collections import Counter
from random import Random

import pytest

from openflow.pipelines import PORTS, Pipeline, frame
from support.switches import Switched
from support.vswitch import DummySwitch

PIPELINES = int(os.environ.get("ROUTELET_PIPELINES", "12"))


@pytest.fixture(scope="module")
def theirs():
    with DummySwitch(PORTS) as switch:
        yield switch


def load(ours, groups, flows):
    with ours.router.transaction() as tx:
        tx.flows.flush()
        tx.groups.flush()
        for group in groups:
            tx.groups.add(group)
        for flow in flows:
            tx.flows.add(flow)


def fates(switch, frames, port):
    """How many of each frame left by each port."""
    batches = (switch.fate(*frames[start : start + 20], port=port) for start in range(0, len(frames), 20))
    every = batches if isinstance(switch, Switched) else [switch.fate(*frames, port=port)]
    return Counter((n, each) for sent in every for n, left in sent.items() for each in left)


def first_difference(ours, frames, port, wanted, got):
    odd = {"theirs": wanted - got, "ours  ": got - wanted}
    serial = min(each[-4:] for left in odd.values() for _, each in left)
    sent = frames[int.from_bytes(serial)]
    lines = [f"{who} {n} {each.hex()}" for who in odd for n, each in odd[who] if each.endswith(serial)]
    return "\n".join(
        ["", f"sent   {port} {sent.hex()}", *lines, str(ours.router.trace(sent, iif=f"p{port}"))]
    )


def test_each_frame_has_the_same_fate(theirs):
    left = 0
    with Switched(len(PORTS)) as ours:
        for seed in range(PIPELINES):
            random = Random(seed)
            if seed % 50 == 0:
                frames = [frame(random, serial) for serial in range(160)]
            pipeline = Pipeline(random)
            theirs.load(pipeline.groups, pipeline.flows)
            load(ours, pipeline.groups, pipeline.flows)
            for port in random.sample(PORTS, 2):
                wanted, got = fates(theirs, frames, port), fates(ours, frames, port)
                left += got.total()
                if wanted != got:
                    pytest.fail(f"seed {seed}: {first_difference(ours, frames, port, wanted, got)}")
    assert left > 100 * PIPELINES


def test_each_reads_what_the_other_prints(theirs):
    def dumped(verb):
        return sorted(theirs.ofctl(f"--no-stats {verb}" if verb == "dump-flows" else verb).splitlines())

    with Switched(1) as ours:
        for seed in range(3):
            pipeline = Pipeline(Random(seed))
            load(ours, pipeline.groups, pipeline.flows)
            groups, flows = ours.groups.list(), ours.flows.list()
            theirs.load(pipeline.groups, pipeline.flows)
            original = dumped("dump-flows")
            theirs.load(groups, flows)
            assert dumped("dump-flows") == original
            lines = [line for line in theirs.ofctl("dump-flows").splitlines() if "0x88b6" not in line]
            load(ours, groups, [line for line in lines if "actions=" in line])
            assert ours.flows.list() == flows
