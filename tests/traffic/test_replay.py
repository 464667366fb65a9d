"""Sending the packets of a capture file again."""

import random

import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrHopByHop, Jumbo
from scapy.layers.l2 import ARP, CookedLinux, CookedLinuxV2, Dot1Q, Ether
from scapy.utils import RawPcapWriter, wrpcap, wrpcapng

from routelet import ConfigError
from support.families import FAMILIES, V4
from support.line import Line, far_packet, frames_of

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


def offloaded(family, size, *, zero_length=False):
    """A TCP packet as a capture on its sender has it, with its checksums undone."""
    dst = str(far_packet(family).dst)
    if family is V4:
        header = IP(src=family.host, dst=dst, flags="DF", id=7, chksum=0, len=0 if zero_length else None)
    else:
        header = IPv6(src=family.host, dst=dst, plen=0 if zero_length else None)
        if size > 0xFFFF:
            header /= IPv6ExtHdrHopByHop(options=[Jumbo(jumboplen=size + 40)])
    tcp = TCP(seq=2**32 - 2000, flags="FPAC", chksum=0, options=[("Timestamp", (1, 2))])
    return ETHER / header / tcp / random.Random(size).randbytes(size)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("mtu", "size", "zero_length"),
    [
        (1500, 2896, False),
        (1500, 30_000, False),
        (9000, 30_000, True),
        (1500, 99, True),
        (1500, 150_000, True),
    ],
)
def test_offloaded_tcp_is_cut_to_the_senders_mtu(lab, tmp_path, family, mtu, size, zero_length):
    line, whole = Line(lab, mtu=mtu), offloaded(family, size, zero_length=zero_length)
    wrpcap(str(tmp_path / "in"), [whole], snaplen=1 << 18)
    mss = mtu - (20 if family is V4 else 40) - 32
    starts = range(0, size, mss)

    def replay():
        result = line.traffic.replay(line.a, tmp_path / "in")
        assert (result.sent, result.received, result.skipped) == (len(starts), len(starts), 0)

    frames = frames_of(line.last, replay, tmp_path / "out")
    assert [bytes(f[TCP].payload) for f in frames] == [whole.load[start : start + mss] for start in starts]
    assert [f.seq for f in frames] == [(whole.seq + start) % 2**32 for start in starts]
    flags = ["AC", *["A"] * (len(starts) - 2), "FPA"] if size > mss else ["FPAC"]
    assert [str(f[TCP].flags) for f in frames] == flags
    for frame in frames:
        unsummed = frame.copy()
        del unsummed[TCP].chksum
        assert bytes(unsummed) == bytes(frame)


def test_only_tcp_is_cut_and_a_header_checksum_that_was_left_to_the_nic_is_made(line, tmp_path):
    long_udp = ETHER / V4.udp(str(far_packet().dst), size=3000)
    result = line.traffic.replay(line.a, saved(tmp_path / "in", [long_udp, offloaded(V4, 100)]))
    assert (result.sent, result.received, result.skipped) == (1, 1, 1)


def test_damaged_offloaded_packets_are_cut_or_skipped(line, tmp_path):
    chance = random.Random(0)
    samples = [bytes(offloaded(f, 1600, zero_length=zero)) for f in FAMILIES for zero in (False, True)]
    with RawPcapWriter(str(tmp_path / "in"), linktype=1) as writer:
        writer.write_header(None)
        for _ in range(2000):
            frame = bytearray(chance.choice(samples))
            for _ in range(chance.randint(1, 4)):
                frame[chance.randrange(14, 70)] = chance.choice([0, 0x40, 0x4F, 0xF0, chance.randrange(256)])
            length = chance.choice([len(frame), len(frame), 10, 60, 70_000, 2**32 - 1])
            writer.write_packet(
                bytes(frame[: chance.choice([50, 60, 80, 2000])]), sec=1, usec=0, wirelen=length
            )
    result = line.traffic.replay(line.a, tmp_path / "in")
    assert result.skipped > 100
    assert result.sent > 2000
