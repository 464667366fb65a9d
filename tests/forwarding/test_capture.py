"""Captures on a router in virtual time. The files are read back by tcpdump."""

import io
import subprocess

import pytest
from scapy.layers.l2 import ARP, Dot1Q, Ether
from scapy.utils import PcapNgReader

from routelet import InvalidError, LimitError, NotFoundError
from support.families import V4, V6

pytestmark = pytest.mark.parametrize("net", ["auto"], indirect=True)


def tcpdump(data):
    command = ["tcpdump", "-ntt", "--nano", "-q", "-r", "-"]
    return subprocess.run(command, input=data, capture_output=True, check=True).stdout.decode().splitlines()


def seen(capture):
    capture.close()
    return [(frame.dev, frame.direction, frame.packet and frame.packet.sport) for frame in capture]


def test_tcpdump_reads_each_frame_and_its_time(net, tmp_path):
    net.advance(1)  # by when the router has announced its addresses
    with net.router.capture(file=tmp_path / "all.pcapng"):
        net.advance(0.000000007)
        net.lan.send(V4.udp(size=31), V6.udp(size=50))
    lines = [
        "1.000000007 IP 10.0.1.2.1000 > 10.0.9.9.9: UDP, length 3",
        "1.000000007 IP6 2001:db8:1::2.1000 > 2001:db8:9::9.9: UDP, length 2",
    ]
    assert tcpdump((tmp_path / "all.pcapng").read_bytes()) == lines * 2


def test_a_capture_of_nothing_is_a_sound_file(net):
    net.router.capture(file=(file := io.BytesIO())).close()
    assert tcpdump(file.getvalue()) == []


def test_a_packet_that_needs_too_many_fragments_is_captured_as_a_frame(net):
    net.router.addresses.flush(dev="wan", family="inet6")
    net.router.interfaces.set("wan", mtu=68)
    with net.router.capture(direction="drop") as capture:
        net.lan.send(V4.udp(size=2000, options=b"\x94\x04\x00\x00" * 10))
    assert [(frame.reason, frame.packet.sport) for frame in capture] == [("too_big", 1000)]


def test_a_filter_knows_the_routers_own_error_that_is_dropped(net, ip):
    with net.router.capture(direction="drop", filter="icmp or icmp6") as capture:
        net.lan.send(ip.udp(ip.nowhere, src=ip.address(1, 77)))
        net.advance(5)
    assert [frame.reason for frame in capture] == ["neighbour_failed"]


def test_frames_are_as_they_were_on_the_wire(net, ip):
    with net.router.capture() as capture:
        net.lan.send(ip.udp(size=1400))
    assert [*map(bytes, capture)] == [net.lan.frame(ip.udp(size=1400)), *net.wan.raw()]


@pytest.mark.parametrize(
    ("interfaces", "options", "expected"),
    [
        (["wan"], {}, [("wan", "out", 1), ("wan", "in", 2)]),
        (["lan", "wan"], {"direction": "in"}, [("lan", "in", 1), ("wan", "in", 2)]),
        ([], {"direction": "out"}, [("wan", "out", 1), ("lan", "out", 2)]),
        ([], {"filter": "udp src port 2 and dst net 10.0.1.0/24"}, [("wan", "in", 2), ("lan", "out", 2)]),
        ([], {"filter": "ip6"}, []),
    ],
)
def test_interfaces_direction_and_filter_choose_the_frames(net, interfaces, options, expected):
    capture = net.router.capture(*interfaces, **options)
    net.lan.send(V4.udp(sport=1))
    net.wan.send(V4.udp(V4.host, src=V4.far, sport=2))
    assert seen(capture) == expected


def test_a_vlans_frames_have_a_tag_only_on_its_parent(net):
    net.router.interfaces.add("guest", parent="lan", vlan=20, addresses=["10.0.20.1/24"])
    child, parent = net.router.capture("guest", filter="udp"), net.router.capture("lan", filter="vlan 20")
    net.lan.send(
        Ether(src=net.lan.mac, dst=net.lan.router_mac) / Dot1Q(vlan=20) / V4.udp(src="10.0.20.2", sport=1),
        V4.udp(),
    )
    assert (seen(child), seen(parent)) == ([("guest", "in", 1)], [("lan", "in", 1)])
    assert [frame.sport for frame in net.wan.frames()] == [1, 1000]


def test_drops_have_their_reason_and_the_interface_that_they_came_by(net):
    net.router.rules.add(priority=10, sport=3, hook="h")
    with (
        net.router.capture("lan", direction="drop", file=(file := io.BytesIO())),
        net.router.hooks.attach("h") as hook,
    ):
        net.lan.send(V4.udp(chksum=1), V6.udp(V6.nowhere), V4.udp(sport=3), V4.udp())
        net.wan.send(V4.udp(ttl=1))
        net.router.trace(V4.udp(V4.nowhere), iif="lan")
        hook.read().drop()
    assert len(tcpdump(file.getvalue())) == 3
    assert [(each.sniffed_on, *each.comments) for each in PcapNgReader(io.BytesIO(file.getvalue()))] == [
        ("lan", b"drop: " + reason) for reason in (b"bad_checksum", b"no_route", b"hook_verdict")
    ]


def test_sampling_counts_the_matches_and_the_count_ends_it(net):
    capture = net.router.capture("lan", filter="udp src portrange 10-99", sample=10, count=3, snaplen=40)
    net.lan.send(*(V4.udp(sport=port, size=100) for port in range(1, 60)))
    frames = [*capture]
    assert [(int.from_bytes(f.data[34:36]), len(f.data), f.length) for f in frames] == [
        (port, 40, 114) for port in (10, 20, 30)
    ]
    assert (capture.ended, net.clock.seconds) == (True, 0)


def test_the_duration_ends_it_whether_or_not_it_is_being_read(net):
    capture = net.router.capture("lan", filter="udp", duration=2)
    for port in (1, 2, 3):
        net.lan.send(V4.udp(sport=port))
        net.advance(1.5)
    assert [frame.packet.sport for frame in capture] == [1, 2]
    net.router.capture(duration=3).wait()
    assert net.clock.seconds == 7.5


def test_a_slow_reader_loses_copies_and_no_traffic(net):
    net.router.interfaces.set("wan", mtu=9000)
    frame, forwarded = net.lan.frame(V4.udp(size=9000)), 0
    with net.router.capture("lan", file=io.BytesIO()) as capture:
        for _ in range(1000):
            net.lan.send(frame)
            forwarded += len(net.wan.raw())
    assert forwarded == capture.captured + capture.lost == 1000
    assert 0 < capture.lost < 100


def test_a_frame_prints_as_one_line(net):
    net.advance(61.25)
    with net.router.capture(direction="all", filter="not ether src " + net.lan.router_mac) as capture:
        net.lan.send(
            V6.echo(V6.router), Ether(src=net.lan.mac, dst="ff:ff:ff:ff:ff:ff", type=0x88CC) / bytes(9)
        )
        net.lan.send(ARP(hwsrc=net.lan.mac, psrc=V4.host, pdst=V4.router))
    other = "02:00:00:00:00:01 > ff:ff:ff:ff:ff:ff ethertype 0x88cc, 23 bytes"
    assert [str(frame).removeprefix("00:01:01.250000 ") for frame in capture] == [
        "lan in: 2001:db8:1::2 > 2001:db8:1::1 ipv6-icmp type 128 code 0 ttl 64, 67 bytes",
        f"lan in: {other}",
        f"lan drop unknown_ethertype: {other}",
        "lan in: arp who-has 10.0.1.1 tell 10.0.1.2, 42 bytes",
    ]


@pytest.mark.parametrize(
    ("interface", "options", "error"),
    [
        ("eth9", {}, "there is no interface eth9"),
        ("lan", {"filter": "udp and ("}, "filter: .*syntax error"),
        ("lan", {"direction": "up"}, "direction: "),
        ("lan", {"sample": 0}, "sample: 0 is not between"),
    ],
)
def test_a_refused_capture_leaves_the_file_alone(net, tmp_path, interface, options, error):
    (file := tmp_path / "old").write_text("old")
    with pytest.raises((InvalidError, NotFoundError), match=error):
        net.router.capture(interface, file=file, **options)
    assert file.read_text() == "old"


def test_captures_are_limited_and_closing_one_makes_room(net):
    captures = [net.router.capture("lan") for _ in range(16)]
    with pytest.raises(LimitError, match="at most 16 captures"):
        net.router.capture()
    captures[3].close()
    captures[3] = net.router.capture("lan")
    net.lan.send(V4.udp())
    assert [*map(seen, captures)] == [[("lan", "in", 1000)]] * 16


def test_a_filter_that_a_packet_could_keep_running_for_ever_is_refused(net):
    with pytest.raises(InvalidError, match="filter: protochain is not supported"):
        net.router.capture(filter="ip protochain 6")


def test_the_longest_filter_works_and_a_longer_one_is_refused(net):
    longest = " or ".join(f"host 10.0.9.{n}" for n in range(100, 220)).ljust(4096)
    capture = net.router.capture("lan", filter=longest)
    net.lan.send(V4.udp(), V4.udp("10.0.9.219", sport=7))
    assert seen(capture) == [("lan", "in", 7)]
    with pytest.raises(LimitError, match="filter: a filter has at most 4096 characters"):
        net.router.capture(filter=longest + " ")
