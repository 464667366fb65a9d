"""When stale routes are swept, on a clock that the test turns."""

import pytest

from routelet._daemon.fpm.resync import QUIET_SECONDS, Resync

HOLD = 120


class Zebra:
    def __init__(self):
        self.now, self.stale = 1000, 0
        self.resync = Resync(HOLD, lambda: self.stale)
        self.connect(pid=1, stale=0)

    def connect(self, pid, stale=100_000):
        self.pid, self.stale = pid, stale
        self.resync.connected(self.now)
        if pid:
            self.resync.heard(pid, 1)

    def run(self, seconds, messages=0, refreshed=0):
        """The second in which a sweep came due, if one did, at these rates."""
        for second in range(1, seconds + 1):
            self.now += 1
            self.stale -= refreshed
            if messages:
                self.resync.heard(self.pid, messages)
            if self.resync.sweep_is_due(self.now):
                return second
        return None


@pytest.fixture
def zebra():
    return Zebra()


def test_the_same_zebra_is_swept_after_a_quiet_spell(zebra):
    zebra.connect(pid=1)
    assert zebra.run(HOLD) == QUIET_SECONDS


@pytest.mark.parametrize("pid", [2, None], ids=["new", "silent"])
def test_another_zebra_gets_the_hold_time(zebra, pid):
    zebra.connect(pid)
    assert zebra.run(2 * HOLD) == HOLD


def test_a_new_zebra_keeps_its_hold_time_when_it_reconnects(zebra):
    zebra.connect(pid=2)
    assert zebra.run(20) is None
    zebra.connect(pid=2)
    assert zebra.run(HOLD) == HOLD - 20


@pytest.mark.parametrize("pid", [1, 2])
@pytest.mark.parametrize(
    "rates", [{"messages": 1, "refreshed": 1}, {"messages": 50_000}], ids=["slowly", "with new routes"]
)
def test_nothing_is_swept_while_a_replay_runs_on(zebra, pid, rates):
    zebra.connect(pid)
    assert zebra.run(3 * HOLD, **rates) is None
    assert zebra.run(HOLD) == QUIET_SECONDS


def test_ordinary_churn_does_not_put_the_sweep_off(zebra):
    zebra.connect(pid=1)
    assert zebra.run(HOLD, messages=50) == QUIET_SECONDS


def test_with_nothing_stale_there_is_no_sweep(zebra):
    zebra.connect(pid=1, stale=0)
    assert zebra.run(2 * HOLD) is None
