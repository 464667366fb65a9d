"""Floods and nftables between sealed namespaces, with the kernel behind the twins."""

import random
import re
import socket
import time
from pathlib import Path

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.l2 import ARP, Ether

from routelet import InvalidError
from routelet._testbed import wait_until
from support.tcp import transfer
from support.twins import Net

FLOOD_SECONDS = 5  # longer than BFD's detection time
BFD = "bfd\n profile slow\n  detect-multiplier 12\n exit\nexit\n"  # of 300 ms each


def peering(number, neighbour):
    return f"""{BFD}
        router bgp {number}
         bgp router-id 10.9.9.{number % 100}
         neighbor {neighbour} remote-as external
         neighbor {neighbour} timers connect 1
         neighbor {neighbour} bfd profile slow
        exit
    """


def mixed_flood(router_mac):
    """From 250 forged stations on the link that the peer is on."""
    kinds = [
        ARP(hwsrc="02:00:00:00:aa:01", psrc="192.0.2.77", pdst="192.0.2.1"),
        IP(src="198.18.0.1", dst="192.0.2.1") / ICMP(),
        IP(src="198.18.0.1", dst="192.0.2.1") / TCP(dport=179),
        IP(src="198.18.0.1", dst="192.0.2.1", ttl=255) / UDP(dport=3784),
        IP(src="198.18.0.1", dst="10.0.0.2", ttl=1) / UDP(),
        IP(src="198.18.0.1", dst="10.0.0.99") / UDP(),
    ]
    frames = [bytes(Ether(src="02:00:00:00:aa:00", dst=router_mac) / kind) for kind in kinds]
    return [frame[:11] + bytes([station]) + frame[12:] for station in range(250) for frame in frames]


@pytest.mark.frr
@pytest.mark.slow
def test_bgp_and_bfd_stay_up_through_a_mixed_flood(testbed):
    net = Net(testbed)
    classes = ("neighbour", "echo", "local", "unresolved")
    router = net.start("[dataplane]\n" + "".join(f"{name}_per_second = 50\n" for name in classes))
    frr = testbed.frr(net.box, peering(65001, "192.0.2.2"))
    testbed.frr(net.b, peering(65002, "192.0.2.1"))

    def session():
        (counters,) = frr.json("show bfd peers counters") or [{}]
        bgp = frr.json("show bgp neighbors")["192.0.2.2"]
        return (
            bgp["bgpState"],
            bgp["connectionsDropped"],
            counters.get("session-up"),
            counters.get("session-down"),
        )

    def bfd_heard():
        return frr.json("show bfd peers counters")[0]["control-packet-input"]

    wait_until(lambda: (now := session())[0] == "Established" and now[2], "BGP and BFD", timeout=60)
    before, heard = session(), bfd_heard()
    flood = mixed_flood(router.interfaces.find("wan").mac)
    with net.b.socket(socket.AF_PACKET, socket.SOCK_RAW) as sender:
        sender.bind(("eth0", 0))
        for at in range(100 * FLOOD_SECONDS):
            for frame in flood[at % 25 * 60 :][:60]:
                sender.send(frame)
            time.sleep(0.01)  # the flood's pace: up to 1,000 a second of each kind

    assert session() == before
    assert bfd_heard() > heard
    drops = router.stats().drops
    assert all(drops[f"policed_{name}"] for name in classes), drops
    assert drops["ttl_expired"]
    assert not drops["policed_routing"]


@pytest.mark.root
def test_the_manuals_ruleset_admits_peers_and_the_defaults_throttle_no_transfer(testbed):
    net = Net(testbed)
    router = net.start()
    data = random.Random(0).randbytes(40_000_000)  # more packets than `local` would pass
    assert transfer(net.b, net.box, "192.0.2.1", data, timeout=120) == data
    assert not [name for name in router.stats().drops if name.startswith("policed")]
    with pytest.raises(InvalidError, match="kernel is kept"):
        router.routes.add("198.18.0.0/15", type="blackhole", owner="kernel")

    page = (Path(__file__).parents[2] / "docs/tasks/protection.md").read_text()
    net.box.run("nft", "-f", "-", stdin=re.search(r"```nft\n(.*?)```", page, re.DOTALL)[1])

    def connects(host, address, port, patience):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with net.box.socket(family) as listener, host.socket(family) as client:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((address, port))
            listener.listen()
            client.settimeout(patience)
            return client.connect_ex((address, port)) == 0

    assert connects(net.b, "192.0.2.1", 179, 30)
    assert connects(net.b, "2001:db8:1::1", 179, 30)
    assert connects(net.a, "10.0.0.1", 22, 30)
    assert not connects(net.a, "10.0.0.1", 179, 0.5)
    assert not connects(net.b, "192.0.2.1", 22, 0.5)
