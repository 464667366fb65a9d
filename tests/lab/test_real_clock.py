"""Labs whose nodes work in the background."""

import threading
import time
from contextlib import closing

import pytest

from routelet import InvalidError
from routelet._engine.dataplane import create_wire
from routelet._testbed import wait_until
from routelet.lab import Lab
from routelet.packet import icmp
from support.labs import chain, numbers, on, pair, send_numbered
from support.processes import leaking_nothing

pytestmark = pytest.mark.lab(clock="real")


def test_hosts_answer_while_nobody_calls_the_lab(lab, ip):
    a, _, _ = chain(lab, ip)
    a.send(icmp(dst=ip.address(3, 2)))
    stats = lab.nodes["r1"].stats
    wait_until(lambda: stats().forwarded == 2, "the reply", 30)


def test_routes_have_followed_a_link_when_down_and_up_return(lab):
    _, _, link = chain(lab)
    routes = lab.nodes["r2"].routes
    routes.add("10.9.0.0/16", via="10.0.3.2")
    routes.add("10.9.0.0/16", via="10.0.2.1", metric=9)
    for _ in range(10):
        link.down()
        assert routes.lookup("10.9.0.1").metric == 9
        link.up()
        assert routes.lookup("10.9.0.1").metric == 0


def test_a_delayed_frame_wakes_a_sleeping_router(lab):
    a, _, _ = chain(lab)
    assert a.ping("10.0.3.2")
    lab.links[1].set(delay=0.05)
    start = time.monotonic()
    assert a.ping("10.0.3.2")
    assert time.monotonic() - start >= 0.1


def test_several_workers_share_the_flows(lab, ip):
    r, a, b = lab.router("r", workers=2), lab.host("a"), lab.host("b")
    lab.link(r.at("lan", ip.interface(1)), a.at("eth0", on(ip, 1, 2)))
    lab.link(r.at("wan", ip.interface(2)), b.at("eth0", on(ip, 2, 2)))
    assert a.ping(ip.gateway)
    send_numbered(a, 64, ip.gateway)
    assert sorted(numbers(b, 64)) == [*range(64)]
    assert min(r.stats().worker_packets) > 10


def test_advancing_sleeps(lab):
    start = time.monotonic()
    lab.advance(0.05)
    assert min(time.monotonic() - start, lab.time) >= 0.05


def test_a_wait_in_one_thread_ends_when_another_sends(lab):
    a, b, _ = pair(lab)
    sender = threading.Thread(target=send_numbered, args=[a, 3])
    sender.start()
    assert numbers(b, 3) == [0, 1, 2]
    sender.join()


def test_closing_gives_back_the_labs_thread_and_descriptors():
    def run():
        with Lab(clock="real") as lab:
            a, _, _ = chain(lab)
            lab.link(lab.switch("s").at(), lab.host("c").at("eth0"))
            assert a.ping("10.0.3.2")

    run()  # DPDK keeps what it opens
    with leaking_nothing():
        run()


def test_virtual_time_has_one_worker_and_there_is_no_third_clock():
    with Lab() as lab, pytest.raises(InvalidError, match=r'workers: .*clock="real"'):
        lab.router("r", workers=2)
    with pytest.raises(InvalidError, match="clock: 'wall' is not one of virtual, real"):
        Lab(clock="wall")


def test_idle_routers_keep_no_buffers_from_the_others(lab):
    """Jumbo frames have the smallest pool, which 16 threads' caches would empty."""
    hub = lab.router("hub")
    for n in range(20):
        r = lab.router(f"r{n}")
        lab.link(hub.at(f"net{n}", f"10.0.{n}.1/24", mtu=9000), r.at("up", f"10.0.{n}.2/24", mtu=9000))
        assert r.ping(f"10.0.{n}.1", size=8000, count=1, timeout=60)

    def a_full_wire_can_be_had():
        with closing(create_wire()) as wire, closing(wire.open(0)) as near, closing(wire.open(1)):
            return all(near.send(bytes(8000)) for _ in range(1000))

    wait_until(a_full_wire_can_be_had, "the buffers", 30)
