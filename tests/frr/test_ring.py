"""A ring of four routers with real OSPF heals around a cut, and the generator measures how long it takes.

a -- r1 -- r2 -- b
     |     |
     r4 -- r3
"""

import socket

import pytest
from scapy.contrib.ospf import OSPF_Hdr, OSPF_Hello

from routelet import _netns
from routelet._testbed import wait_until
from routelet.packet import udp
from routelet.traffic import Traffic

pytestmark = pytest.mark.frr

RATE = 500
SPF_DELAY = 2  # seconds; no route can change sooner, so there is an outage even if the sender stalls
# The router ID comes first. A hello sent under another would leave a neighbour behind for the dead interval.
OSPF = f"""
router ospf
 ospf router-id 10.255.0.{{n}}
 timers lsa min-arrival 0
 timers throttle spf {SPF_DELAY * 1000:.0f} {SPF_DELAY * 1000:.0f} {SPF_DELAY * 1000:.0f}
interface lan
 ip ospf area 0
 ip ospf passive
""" + "".join(
    f"""
interface {name}
 ip ospf area 0
 ip ospf network point-to-point
 ip ospf hello-interval 1
 ip ospf dead-interval 120
 ip ospf retransmit-interval 3
"""
    for name in ("east", "west")
)


@pytest.mark.slow
def test_ospf_reroutes_around_a_cut_link_and_the_generator_reads_the_outage(lab):
    ring = [lab.router(f"r{n}", frr=OSPF.format(n=n)) for n in (1, 2, 3, 4)]
    direct, *_ = [
        lab.link(router.at("east", f"10.0.{n}.1/30"), ring[(n + 1) % 4].at("west", f"10.0.{n}.2/30"))
        for n, router in enumerate(ring)
    ]
    a, b = lab.host("a"), lab.host("b")
    lab.link(a.at("eth0", "10.1.0.2/24"), ring[0].at("lan", "10.1.0.1/24"))
    lab.link(b.at("eth0", "10.2.0.2/24"), ring[1].at("lan", "10.2.0.1/24"))

    def path():
        return [str(hop) for hop in a.traceroute("10.2.0.2")]

    lab.converge()
    assert path() == ["10.1.0.1", "10.0.0.2", "10.2.0.2"]

    run = Traffic(lab).start(a, udp(dst="10.2.0.2"), rate=RATE)
    wait_until(lambda: run.received, "the traffic to flow")
    cut_at = lab.time
    direct.down()
    lab.converge()
    healed_at, before = lab.time, run.received
    wait_until(lambda: run.received > before, "the traffic to flow again")
    run.stop()
    result = run.wait()

    assert path() == ["10.1.0.1", "10.0.3.1", "10.0.2.1", "10.0.1.1", "10.2.0.2"]
    assert SPF_DELAY / 8 < result.outage < healed_at - cut_at
    assert result.lost > 0
    assert result.duplicated == 0
    print(result)


def test_a_hello_from_before_a_router_read_its_id_does_not_hold_up_convergence(lab):
    r1, r2 = (lab.router(f"r{n}", frr=OSPF.format(n=n)) for n in (1, 2))
    lab.link(r1.at("east", "10.0.0.1/30"), r2.at("west", "10.0.0.2/30"))
    lab.converge(quiet=0)

    hello = OSPF_Hello(mask="255.255.255.252", hellointerval=1, deadinterval=120, options="E")
    with _netns.entered(r1.netns), socket.socket(socket.AF_INET, socket.SOCK_RAW, 89) as raw:
        raw.sendto(bytes(OSPF_Hdr(src="10.0.0.1") / hello), ("10.0.0.2", 0))
    wait_until(lambda: "Init" in r2.vtysh("show ip ospf neighbor"), "the second neighbour")
    lab.converge(quiet=0)
    assert "Init" in r2.vtysh("show ip ospf neighbor")
