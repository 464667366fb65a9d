"""Sending the packets of a capture file again."""

import pytest
from scapy.layers.l2 import ARP, CookedLinux, CookedLinuxV2, Dot1Q, Ether
from scapy.utils import wrpcap, wrpcapng

from routelet import ConfigError
from support.families import FAMILIES, V4
from support.line import far_packet, frames_of

ETHER = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
PACKETS = [
    family.udp(str(far_packet(family).dst), sport=n, size=200 + n) for n in range(3) for family in FAMILIES
]


def saved(path, frames, write=wrpcap):
    for number, frame in enumerate(frames := [frame.copy() for frame in frames]):
        frame.time = 1000 + number / 10
    write(str(path), frames)
    return path


@pytest.fixture
def file(tmp_path):
    arp = ETHER / ARP(hwsrc=ETHER.src, psrc=V4.host, pdst=V4.router)
    return saved(tmp_path / "in.pcap", [*(ETHER / packet for packet in PACKETS), arp])


@pytest.mark.parametrize(
    ("header", "write"),
    [(ETHER, wrpcap), (ETHER / Dot1Q(vlan=5), wrpcapng), (CookedLinux(), wrpcap), (CookedLinuxV2(), wrpcap)],
    ids=["ethernet", "tagged-pcapng", "any", "any2"],
)
def test_the_packets_go_unchanged_to_the_gateway(line, tmp_path, header, write):
    path = saved(tmp_path / "in", [header / packet for packet in PACKETS], write)

    def replay():
        assert line.traffic.replay(line.a, path).received_by == {"b": 6}

    frames = frames_of(line.first, replay, tmp_path / "out")
    assert [bytes(frame.payload) for frame in frames] == [*map(bytes, PACKETS)]


def test_loss_and_duplicates_are_counted_and_other_frames_are_skipped(line, file):
    assert line.traffic.replay(line.a, file, loops=500).lost == 0
    line.last.lose(7, sender=line.r, after=20)
    result = line.traffic.replay(line.a, file, loops=50)
    assert (result.sent, result.lost, result.skipped) == (300, 7, 1)
    line.last.set(duplicate=1)
    assert line.traffic.replay(line.a, file).duplicated == 6


def test_it_keeps_the_captures_own_time_or_a_rate(line, file):
    assert line.traffic.replay(line.a, file, speed=1).duration == 0.5
    assert line.traffic.replay(line.a, file, speed=2, loops=2).duration == 0.55
    assert line.traffic.replay(line.a, file, rate=100).duration == 0.06


def test_a_filter_chooses_among_the_packets(line, file):
    assert line.traffic.replay(line.a, file, filter="ip6 and src port 2").received == 1


def test_a_labs_own_capture_of_a_run_can_be_replayed(line, tmp_path):
    with line.first.capture(tmp_path / "run.pcapng"):
        line.run(count=40, flows=4)
    assert line.traffic.replay(line.a, tmp_path / "run.pcapng").received == 40


@pytest.mark.parametrize(
    ("damage", "options", "message"),
    [
        (lambda content: content[:-9], {}, "truncated"),
        (lambda content: b"198.18.0.0/15 via 10.0.0.1\n", {}, "not a pcap or pcapng file"),
        (lambda content: content, {"filter": "port port"}, "bad filter"),
        (lambda content: content, {"filter": "arp"}, "no IP packet to send"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(line, file, damage, options, message):
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ConfigError, match=rf"in\.pcap: .*{message}"):
        line.traffic.replay(line.a, file, **options)
