"""Links' frames, saved as pcapng and read back by Scapy."""

import pytest
from scapy.layers.inet import UDP
from scapy.layers.l2 import ARP
from scapy.utils import rdpcap

from routelet import MachineError
from routelet.lab import Lab
from routelet.packet import udp
from support.labs import chain, numbers, pair, send_numbered


def read(path, layer=UDP):
    return [frame for frame in rdpcap(str(path)) if layer in frame]


def test_a_link_capture_has_whole_frames_from_its_start_to_its_close(either_lab, tmp_path):
    a, b, link = pair(either_lab)
    a.send(udp(dst="10.0.1.2", sport=1))
    with link.capture(tmp_path / "link.pcapng") as capture:
        a.send(udp(dst="10.0.1.2", sport=2, payload=b"x" * 1400))
        b.send(udp(dst="10.0.1.1", sport=3))
    a.send(udp(dst="10.0.1.2", sport=4))
    frames = read(capture.file)
    assert [(f.sport, len(f), f.sniffed_on) for f in frames] == [(2, 1442, "a.eth0"), (3, 42, "b.eth0")]
    assert (capture.captured, capture.lost) == (2, 0)
    assert 0 <= frames[0].time <= frames[1].time <= either_lab.time


def test_a_lab_capture_follows_a_packet_in_order_with_the_labs_time(tmp_path):
    with Lab() as lab:
        lab.capture(tmp_path / "lab.pcapng")
        a, b, last = chain(lab)
        last.capture(tmp_path / "last.pcapng")
        assert a.ping("10.0.3.2")
        lab.links[1].set(delay=0.5)
        last.lose(1, sender=lab.nodes["r2"])
        lab.advance(2)
        a.send(udp(dst="10.0.3.2"))
        b.expect_none(ipproto="udp")
    frames = read(tmp_path / "lab.pcapng")
    assert [(f.sniffed_on, f.ttl, f.time) for f in frames] == [
        ("a.net1", 64, 2),
        ("r1.net2", 63, 2),
        ("r2.net3", 62, 2.5),
    ]
    assert (tmp_path / "lab.pcapng").read_bytes().count(b"lost on the link") == 1
    assert read(tmp_path / "lab.pcapng", ARP)[0].pdst == "10.0.1.1"
    assert read(tmp_path / "last.pcapng") == frames[2:]


def test_two_virtual_runs_with_one_seed_give_identical_captures(tmp_path, ip):
    def run(seed):
        with Lab(seed=seed) as lab, lab.capture(tmp_path / "run.pcapng") as capture:
            a, _, _ = chain(lab, ip)
            assert a.ping(ip.address(3, 2))
            for link in lab.links:
                link.set(loss=0.1, duplicate=0.1, reorder=0.1, delay=0.01, jitter=0.01)
            send_numbered(a, 50, ip.address(3, 2))
            a.traceroute(ip.address(3, 9), max_hops=4)
            lab.advance(60)
        assert capture.captured > 120
        return capture.file.read_bytes()

    assert run(7) == run(7) != run(8)


def test_links_always_remember_the_start_of_their_last_frames(lab, tmp_path):
    a, b, _ = pair(lab)
    send_numbered(a, 300)
    numbers(b, 300)
    a.send(udp(dst="10.0.1.2", sport=300, payload=bytes(1000)))
    lab._save_recent(tmp_path / "recent.pcapng")
    frames = read(tmp_path / "recent.pcapng")
    assert [frame.sport for frame in frames] == [*range(45, 301)]
    assert (len(frames[-1]), frames[-1].wirelen) == (232, 1042)


def test_a_file_that_cannot_be_written_is_an_error_that_names_it(lab, tmp_path):
    a, _, link = pair(lab)
    with pytest.raises(MachineError, match=r"cannot write .*missing/x: No such file"):
        link.capture(tmp_path / "missing" / "x")
    capture = link.capture("/dev/full")
    assert a.ping("10.0.1.2")
    with pytest.raises(MachineError, match="cannot write /dev/full: No space"):
        capture.close()
