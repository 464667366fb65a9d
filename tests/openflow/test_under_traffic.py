"""Flows that change while real workers forward."""

from routelet._testbed import wait_until
from support.rig import Rig
from support.switches import udp_frame

ROUNDS, BURST = 60, 50


def generation(number):
    """A frame that met parts of two would miss in table 1. The rest make the tables grow and shrink."""
    return [
        f"udp,actions=write_metadata:{number},goto_table:1",
        f"table=1,metadata={number},actions=group:{number}",
        *(f"table=1,priority=1,metadata={1000 + n},actions=drop" for n in range(number % 7 * 9)),
    ]


def test_each_frame_meets_one_whole_transaction():
    frame = udp_frame()
    frames = [frame[:34] + sport.to_bytes(2) + frame[36:] for sport in range(BURST)]
    with Rig(virtual=False, workers=2, handoff=True) as rig:
        one, two = (rig.plug(f"p{n}", openflow_port=n).port for n in (1, 2))
        left = []

        def all_have_left(count):
            left.extend(each for each in iter(two.receive, None) if each in frames)
            return len(left) == count or rig.drops()

        for number in range(ROUNDS):
            with rig.router.transaction() as tx:
                tx.groups.flush()
                tx.groups.add(number, type="indirect", buckets=["output:2"])
                tx.flows.sync(generation(number))
            wait_until(lambda: all_have_left(number * BURST), "the last burst")  # noqa: B023
            assert all(map(one.send, frames))
        wait_until(lambda: all_have_left(ROUNDS * BURST), "the last burst")
        assert (len(left), rig.drops()) == (ROUNDS * BURST, {})
