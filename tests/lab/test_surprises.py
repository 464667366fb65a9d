"""A lab gives a test what really happened, or an error; never a likely answer that is wrong."""

import re

import attrs
import pytest
from scapy.layers.inet import IP, TCP, IPOption_Router_Alert
from scapy.layers.inet6 import IPv6, IPv6ExtHdrDestOpt
from scapy.layers.l2 import Ether

from routelet import InvalidError, TimedOutError
from routelet.packet import Packet, tcp, udp
from support.families import V4
from support.labs import chain, pair
from support.line import Line, far_packet


def test_a_packet_that_was_received_has_the_bytes_that_arrived(lab, ip):
    a, b, _ = chain(lab, ip)

    def segment(ttl):
        ends = {"src": ip.address(1, 2), "dst": ip.address(3, 2)}
        if ip is V4:
            header = IP(**ends, ttl=ttl, id=77, options=IPOption_Router_Alert())
        else:
            header = IPv6(**ends, hlim=ttl) / IPv6ExtHdrDestOpt()
        return header / TCP(seq=1234, flags="PA", options=[("MSS", 1400)]) / b"data"

    with lab.nodes["r2"].capture("net3", direction="out") as capture:
        a.send(segment(64))
        packet = b.expect(ttl=62)
    assert bytes(packet) == bytes([*capture][-1].packet) == bytes(segment(62))
    assert Packet.parse(attrs.evolve(packet, ttl=9)).ttl == 9


def test_a_frames_padding_is_not_part_of_its_packet(lab):
    a, b, _ = pair(lab)
    sent = udp(src="10.0.1.1", dst="10.0.1.2")
    a.send(
        bytes(Ether(src="02:00:00:00:00:01", dst=b._interface("eth0").mac, type=0x800))
        + bytes(sent)
        + bytes(18)
    )
    packet = b.expect(ipproto="udp")
    assert (packet, bytes(packet)) == (sent, bytes(sent))


@pytest.mark.parametrize(
    "stream", [lambda r: r.hooks.attach("h"), lambda r: r.events(), lambda r: r.capture(count=1)]
)
def test_a_loop_that_nothing_can_end_is_an_error(lab, stream):
    with stream(lab.router("r")) as opened, pytest.raises(TimedOutError, match="nothing more can arrive"):
        list(opened)


def test_a_loop_with_a_limit_ends_quietly_however_long_it_takes(lab):
    r = lab.router("r")
    with r.hooks.attach("h", timeout=5000) as hook, r.capture(duration=9000) as capture:
        assert (list(hook), list(capture), lab.time) == ([], [], 9000)


def test_a_misspelt_count_is_an_error_and_not_zero(lab):
    line = Line(lab).warm()
    before = line.r.stats()
    line.a.send(udp(dst="203.0.113.1"))
    stats = line.r.stats()
    for drops in (stats.drops, stats.interfaces["in"].drops, stats.drops - before.drops):
        assert (drops, drops["tx_full"], "tx_full" in drops) == ({"no_route": 1}, 0, False)
        for ask in (drops.__getitem__, drops.get, drops.__contains__):
            with pytest.raises(InvalidError, match=r"no_rout: unknown key; did you mean no_route\?"):
                ask("no_rout")
    with pytest.raises(InvalidError, match="did you mean vlan"):
        lab.switch("s").drops()["vlans"]
    received_by = line.run(count=1).received_by
    assert (received_by, received_by["a"]) == ({"b": 1}, 0)
    with pytest.raises(InvalidError, match="the keys are a, b"):
        received_by["server"]


@pytest.mark.parametrize(
    ("rules", "named"),
    [
        ("tcp dport 22 drop", r"handle \d+: tcp dport 22 drop"),
        ("tcp dport 22 reject", r"handle \d+: tcp dport 22 reject"),
        ("policy drop; udp dport 9 accept", ": policy drop"),
    ],
)
def test_a_firewalls_drop_names_its_rule(lab, rules, named):
    line = Line(lab)
    line.r.firewall.load(
        text=f"table ip t {{ chain c {{ type filter hook forward priority 0; {rules}; }}; }}"
    )
    ssh, named = tcp(dst="198.18.0.1", dport=22), f"chain ip t c ?{named}"
    assert re.search(f"dropped at r1, firewall_[a-z]+: {named}", str(lab.trace(line.a, ssh)))

    line.a.send(ssh)
    line.a.send(far_packet())  # which the failure retraces, though it is not the one that was dropped
    with pytest.raises(AssertionError, match=f"dport=22.*, in on in, would now be dropped by {named}"):
        line.b.expect(dport=9, ttl=1)
