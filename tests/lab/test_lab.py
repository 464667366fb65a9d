"""Labs, their hosts, and packets as values."""

import os

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import ICMPv6EchoRequest, IPv6

from routelet import ExistsError, Interface, InvalidError, UnreachableError
from routelet.config import Config
from routelet.lab import Lab
from routelet.packet import Packet, icmp, tcp, udp
from support.families import V4
from support.labs import chain
from support.processes import leaking_nothing


def test_hosts_ping_and_traceroute_across_two_routers(lab, ip):
    a, _, last_link = chain(lab, ip)
    assert list(map(str, a.traceroute(ip.address(3, 2)))) == [ip.router, ip.address(2, 2), ip.address(3, 2)]
    last_link.down()
    assert not a.ping(ip.address(3, 2))
    last_link.up()
    assert a.ping(ip.address(3, 2))
    assert lab.time == 0


def test_a_packet_takes_its_senders_address_and_is_expected_once(lab):
    a, b, _ = chain(lab, V4)
    a.send(udp(dst="10.0.3.2", dport=53, payload=b"query"))
    assert b.expect(dport=53) == udp(src=V4.host, dst="10.0.3.2", dport=53, payload=b"query", ttl=62)
    b.expect_none(dport=53, timeout=2)
    assert lab.time == 2


def test_a_failed_expectation_says_where_packets_went(lab):
    a, b, _ = chain(lab, V4)
    a.send(IP(src=V4.host, dst=V4.nowhere) / UDP())
    with pytest.raises(AssertionError, match=r"b received no packet .*\nr2 dropped: \{'no_route': 1\}"):
        b.expect(ipproto="udp")
    with pytest.raises(AssertionError, match="a received Packet"):
        a.expect_none(icmp_type=3)


def test_a_link_that_is_refused_at_one_end_leaves_neither(lab):
    r, a = lab.router("r"), lab.host("a")
    with pytest.raises(InvalidError, match="addresses"):
        lab.link(r.at("lan", "10.0.0.1/24"), a.at("eth0", "10.0.0.300/24"))
    assert [interface.name for interface in r.interfaces] == ["lo"]


def test_a_closed_lab_says_so():
    with Lab() as lab:
        _, _, link = chain(lab)
    for call in (link.down, link.stats, lambda: lab.host("c"), lambda: lab.capture(os.devnull)):
        with pytest.raises(UnreachableError, match="closed"):
            call()


def test_labs_give_back_their_descriptors_and_buffers_and_start_no_threads():
    frames = [bytes(udp(src=V4.host, dst=f"10.0.3.{host}")) for host in range(10, 15)]

    def run():
        with Lab() as lab:
            a, _, _ = chain(lab, V4)
            for frame in frames * 120:  # held for neighbours that never answer
                a.send(frame)
            assert a.ping("10.0.3.2")

    run()  # DPDK keeps what it opens
    with leaking_nothing():
        for _ in range(30):  # more held packets than the pool has buffers
            run()


def test_a_forked_child_leaves_its_parents_lab_alone(lab):
    a, _, _ = chain(lab, V4)
    if not (child := os.fork()):
        lab.close()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert a.ping("10.0.3.2")


@pytest.mark.parametrize(
    ("ours", "scapys"),
    [
        (udp(src="10.0.0.1", dst="10.0.0.2", payload=b"odd", df=True, tos=0x28),
         IP(src="10.0.0.1", dst="10.0.0.2", id=0, flags="DF", tos=0x28) / UDP(sport=49152, dport=9) / b"odd"),
        (tcp(src="::2", dst="::3", flowlabel=5, ttl=9),
         IPv6(src="::2", dst="::3", fl=5, hlim=9) / TCP(sport=49152, window=65535)),
        (icmp(src="10.0.0.1", dst="10.0.0.2"), IP(src="10.0.0.1", dst="10.0.0.2", id=0) / ICMP()),
        (icmp(src="::2", dst="::3"), IPv6(src="::2", dst="::3") / ICMPv6EchoRequest()),
    ],
)  # fmt: skip
def test_packets_are_built_as_scapy_builds_them_and_read_back(ours, scapys):
    assert bytes(ours) == bytes(scapys)
    assert Packet.parse(scapys) == ours


def test_a_hosts_ping_has_the_times_and_the_errors(lab, ip):
    a, _, last = chain(lab, ip)
    assert a.ping(ip.address(3, 2))
    last.set(delay=0.01)
    result = a.ping(ip.address(3, 2), count=3, interval=0.5, size=1400)
    assert (result.rtts, result.echoes[2].ttl, lab.time) == ((0.02,) * 3, 62, pytest.approx(1.02))

    lab.nodes["r2"].interfaces.set("net3", mtu=1300)
    (error,) = a.ping(ip.address(3, 2), size=1400).errors
    assert (str(error.sender), error.icmp) == (ip.address(2, 2), {4: (3, 4), 6: (2, 0)}[ip.version])
    last.set(loss=1)
    assert a.ping(ip.address(3, 2), timeout=1).echoes[0].outcome == "timeout"


def test_mistakes_that_would_pass_unseen_are_refused(lab, tmp_path):
    *_, link = chain(lab)
    with pytest.raises(AttributeError, match=r"link\.set\(loss=1\)"):
        link.loss = 1
    with pytest.raises(InvalidError, match="a drawing is SVG"):
        lab.draw(tmp_path / "lab.png")
    with pytest.raises(ExistsError, match=r"r1\.net1 has a link already"):
        lab.link(lab.nodes["r1"].at("net1"), lab.host("c").at("eth0"))
    lab.nodes["r1"].interfaces.add("v7", parent="net1", vlan=7)
    with pytest.raises(ExistsError, match=r"r1\.v7 exists; link its parent, net1"):
        lab.link(lab.nodes["r1"].at("v7"), lab.nodes["c"].at("eth0"))


def test_a_closed_labs_nodes_and_clock_say_so(either_lab):
    lab, switch = either_lab, either_lab.switch("s")
    a, *_ = chain(lab)
    lab.close()
    for call in (lambda: a.ping("10.0.3.2"), lambda: lab.advance(1), switch.fdb, switch.drops):
        with pytest.raises(UnreachableError, match="the lab has been closed"):
            call()


def test_a_router_takes_a_loaded_configuration(lab):
    config = Config(interfaces=(Interface(name="lan", port="pci:0000:03:00.0"),))
    assert "lan" in lab.router("r", config=config).interfaces
    with pytest.raises(InvalidError, match="name, and not its text"):
        lab.router("other", config=config.to_toml())
