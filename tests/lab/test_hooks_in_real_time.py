"""Hooks on a router with threads: several workers fill one queue while a client and the service empty it."""

from concurrent.futures import ThreadPoolExecutor

import attrs
import pytest

from routelet._testbed import wait_until
from routelet.packet import udp
from routelet.traffic import Traffic

pytestmark = pytest.mark.lab(clock="real")


@pytest.fixture
def r(lab):
    r, a, b = lab.router("r", workers=3), lab.host("a"), lab.host("b")
    lab.link(r.at("lan", "10.0.1.1/24"), a.at("eth0", "10.0.1.2/24"))
    lab.link(r.at("wan", "10.0.2.1/24"), b.at("eth0", "10.0.2.2/24"))
    assert a.ping("10.0.2.2", timeout=60)
    r.rules.add(priority=50, ipproto="udp", hook="h", fallback="resume")
    return r


def flood(lab, **options):
    return Traffic(lab).start(lab.nodes["a"], udp(dst="10.0.2.2"), flows=64, drain=60, **options)


def test_each_workers_packets_come_once_and_leave_in_order(lab, r):
    def resume_all():
        for batch in hook:
            batch.resume()

    with ThreadPoolExecutor() as pool, r.hooks.attach("h", deadline=60) as hook:
        client = pool.submit(resume_all)
        result = flood(lab, count=5000).wait()
    client.result()
    assert (result.received, result.duplicated, result.reordered) == (5000, 0, 0)
    assert r.stats().hooks["h"].resumed == 5000
    assert min(r.stats().worker_packets) > 100


def test_clients_that_come_and_go_under_traffic_lose_no_packet(lab, r):
    run = flood(lab, count=10**9)
    for turn in range(30):
        with r.hooks.attach("h", deadline=(60, 0.0001)[turn % 2]) as hook, r.capture(filter="udp", count=9):
            batch = hook.read(0.05)
            if turn % 3:
                batch.mark(1)
    run.stop()
    result = run.wait()
    assert (result.lost, result.duplicated) == (0, 0)

    def accounted():
        return sum(attrs.astuple(r.stats().hooks["h"])) == result.sent

    wait_until(accounted, "a fate for each packet")
