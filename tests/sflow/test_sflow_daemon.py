"""A daemon with twins sends to a collector on a Linux host, through one of its own interfaces."""

import select
import socket

import pytest

from routelet._testbed import wait_until
from support.sflow import decode
from support.twins import Net, becomes, link

pytestmark = pytest.mark.root

# Nothing answers for the first collector's address.
SFLOW = """
[sflow]
collectors = ["192.0.2.77", "192.0.2.2"]
sampling_rate = 1
polling_interval = 1
"""


def collector(namespace, address):
    listener = namespace.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM)
    listener.bind((address, 6343))
    return listener


def receive(listener, wanted=b""):
    """A datagram that has these bytes."""

    def matching():
        while select.select([listener], [], [], 0)[0]:
            if wanted in (datagram := listener.recv(2000)):
                return datagram
        return None

    return wait_until(matching, f"a datagram with {wanted!r}")


def test_transit_reaches_a_collector_under_the_twins_indexes_across_a_restart(testbed):
    net = Net(testbed)
    with collector(net.b, "192.0.2.2") as listener, net.a.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.bind(("10.0.0.2", 61_000))
        router = net.start(SFLOW)
        indexes = {name: link(net.box, name)["ifindex"] for name in ("lan", "wan")}
        for text in (b"before the restart", b"after the restart"):
            net.a.run("ping", "-c1", "-w20", "192.0.2.2")
            sender.sendto(text, ("192.0.2.2", 9))
            flows, _ = decode([receive(listener, text)])
            _, counters = decode([receive(listener, b"\0\0\0\3wan\0")])

            sample = next(each for each in flows if each.get("udp.dstport") == 9 and "icmp.type" not in each)
            way = sample["flow_sample.input_interface"], sample["flow_sample.output_interface"]
            assert (sample["agent"], way) == ("10.0.0.1", (indexes["lan"], indexes["wan"]))
            assert indexes["wan"] in [each["ifindex"] for each in counters]
            assert router.status().sflow.ifindex == indexes
            if b"before" in text:
                router.restart()


def test_it_sends_from_a_namespace_and_says_when_it_cannot(testbed):
    net = Net(testbed)
    router = net.start()
    router.sflow.set(collectors=["::1"], polling_interval=1, netns="absent")
    net.warning("cannot send sFlow to [::1]:6343: there is no namespace absent")
    assert router.status().sflow.unsent

    with collector(net.a, "::1") as listener:
        router.sflow.set(netns=net.a.name)
        assert decode([receive(listener, b"lan")])[1]
    becomes(lambda: [each for each in net.warnings() if "sFlow" in each], [])


def test_a_macvlan_has_its_twins_index_too(testbed):
    net = Net(testbed)
    router = net.start(SFLOW + '[interfaces.gw]\ntype = "macvlan"\nparent = "lan"\nmac = "00:00:5e:00:01:01"')
    assert router.status().sflow.ifindex["gw"] == link(net.box, "gw")["ifindex"]
