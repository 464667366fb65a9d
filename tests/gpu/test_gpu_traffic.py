"""Real threads, with batches on the device while routes, engines and the device itself change."""

import itertools

import pytest

from routelet._testbed import wait_until
from routelet.lab import Lab
from support.families import V4
from support.line import FAR, Line
from support.threads import meanwhile

TRAIN = 1000  # packets sent back to back: enough for batches, and no more than a link holds


class Trains(Line):
    def __init__(self, lab, ip, workers):
        super().__init__(lab, workers=workers)
        self.ip = ip
        self.use("gpu")
        assert self.run(ip, count=1, drain=30).received == 1

    def use(self, engine):
        self.r.tables.replace("main", id=254, engine=engine)

    gpu = property(lambda self: self.r.status().gpu)

    def send(self, **options):
        """Sends a train, which must arrive whole and in order."""
        options = options or {"destinations": [FAR[self.ip.version]]}
        result = self.run(self.ip, count=TRAIN, rate=1e8, burst=TRAIN, drain=30, **options)
        assert (result.received, result.reordered, self.r.stats().drops) == (TRAIN, 0, {})

    def until(self, condition, **options):
        wait_until(lambda: self.send(**options) or condition(), "enough trains", timeout=60)


@pytest.fixture
def trains():
    """Gives the function that makes them."""
    with Lab(clock="real") as lab:
        yield lambda ip=V4, workers=1: Trains(lab, ip, workers)


def test_routes_and_their_groups_churn_under_batches_and_no_packet_strays(trains, ip):
    line = trains(ip)
    gateway = ip.address(2, 2)

    def regroup(number):
        """The old group's id goes at once to one that would drop the packets."""
        line.r.routes.replace(FAR[ip.version], via=gateway, prefsrc=ip.address(1 + number % 2, 1))
        line.r.routes.replace(ip.nowhere, via=ip.address(1, 100 + number % 50))
        batches = line.gpu.batches
        if number % 20 == 0:  # or no answer might ever outlast the changes
            wait_until(lambda: line.gpu.batches > batches + 1 or finished, "batches", timeout=60)

    finished = False
    with meanwhile(regroup) as done:
        try:
            line.until(lambda: len(done) > 100 and line.gpu.lookups > 2 * TRAIN)
        finally:
            finished = True


def test_a_table_moves_to_and_from_the_device_under_traffic(trains, ip):
    line = trains(ip)
    engines = itertools.cycle(["trie256", "gpu", "dir24_8", "gpu", "lpc", "gpu"])
    finished = False

    def move(_):
        if line.gpu:
            wait_until(lambda: line.gpu.lookups or finished, "answers", timeout=60)
        line.use(next(engines))

    with meanwhile(move) as done:
        try:
            line.until(lambda: len(done) > 6)
        finally:
            finished = True


def test_a_device_that_fails_under_traffic_costs_no_packet(spoil, trains):
    line = trains()
    line.until(lambda: line.gpu.lookups)
    spoil("clEnqueueReadBuffer")
    line.until(lambda: line.gpu.error)
    assert line.gpu.error.startswith("clEnqueueReadBuffer failed")
    line.send()


def test_a_device_that_hangs_overflows_the_queue_in_order_and_is_given_up(spoil, trains):
    line = trains(workers=8)  # of which each holds less than a train
    spoil("stall")
    line.until(lambda: line.gpu.error, destinations=["198.18.0.1/32"])
    assert (line.gpu.error, line.gpu.lookups) == ("the device stopped answering", 0)


def test_each_worker_has_batches_of_its_own(trains):
    line = trains(workers=2)
    hosts, served = itertools.cycle(range(1, 50)), set()

    def send_one_flow():
        frames, lookups = line.r.stats().worker_packets[0], line.gpu.lookups
        line.send(destinations=[f"198.18.0.{next(hosts)}/32"])
        if line.gpu.lookups > lookups:
            served.add(line.r.stats().worker_packets[0] - frames >= TRAIN)
        return len(served) == 2

    wait_until(send_one_flow, "answers for both workers", timeout=60)
