"""The feature points, as a feature sees them. points_check.c has the router, and what its probe rewrites."""

from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.l2 import ARP, Ether

from support.programs import output_of
from support.rig import is_announcement

PEER = Ether(src="02:00:00:00:00:02", dst="02:00:00:00:00:01")
ANSWER = PEER / ARP(op=2, hwsrc=PEER.src, psrc="10.0.0.2", hwdst=PEER.dst, pdst="10.0.0.1")


def run(*frames, until=0, postrouting=True):
    """The points that are passed, and the IP packets that leave."""
    script = "".join(f"0 {bytes(frame).hex()}\n" for frame in frames) + f"{until} \n"
    lines = output_of("architecture/points_check", int(not postrouting), input=script).splitlines()
    sent = [bytes.fromhex(line) for line in lines if line[0].isdigit() or line.startswith("ffff")]
    packets = [frame[14:] for frame in sent if IP in Ether(frame) and not is_announcement(frame)]
    return [line for line in lines if line.startswith(("p", "forward", "timer"))], packets


def probe(**fields):
    return IP(**{"src": "203.0.113.9", "dst": "198.0.113.1", "id": 0} | fields) / UDP(chksum=0)


def test_a_packet_passes_each_point_once_though_it_waits_for_its_neighbour():
    points, packets = run(PEER / probe(), ANSWER)
    assert points == ["prerouting", "forward", "postrouting"]
    assert packets == [bytes(probe(dst="203.0.113.1", id=77, tos=0x20, ttl=63))]


def test_the_fast_path_routes_by_a_rewritten_address_and_keeps_a_rewritten_checksum():
    _, packets = run(PEER / probe(), ANSWER, PEER / probe(), postrouting=False)
    assert packets == [bytes(probe(dst="203.0.113.1", id=77, ttl=63))] * 2


def test_the_routers_own_packets_pass_postrouting():
    points, (error,) = run(PEER / probe(ttl=1), ANSWER)
    assert points == ["prerouting", "forward", "postrouting"]
    assert (IP(error)[ICMP].type, IP(error).tos) == (11, 0x20)


def test_a_workers_timer_is_called_at_its_deadline_in_virtual_time():
    assert run(until=60) == (["timer at 7"], [])
