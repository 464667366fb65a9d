"""Frames through the whole data plane.

An input is a series of frames, each after a byte of flags and a byte of length.
"""

import socket
from contextlib import contextmanager, suppress

from scapy.utils import checksum

from fuzz.network import MTUS, build
from routelet._engine import _native
from routelet.model._tags import split_tags

SOURCE = 0x03  # a peer, or the last of these for wan's twin
ADDRESSED = 0x04  # give it the router's MAC address
MENDED = 0x08  # make its lengths and checksums right
PADDED = 0x10  # lengthen it by 36 bytes for each unit of its last byte
REPEATED = 0x20
LAST_OF_BURST = 0x40
THEN_WAIT = 0x80

REPEATS = 70
# The router's own answers can be dropped for these reasons too.
ANSWERS_LOST_AS = {"neighbour_failed", "hold_queue_full", "nexthop_down", "too_big", "loopback_route"}
ANSWERS_LOST_AS |= {"policed_unresolved", "punt_full", "tx_full"}


def _ip_offset(frame):
    return 14 + 4 * len(split_tags(bytes(frame))[1])


def _store_checksum(frame, at, covered, pseudo_header=b""):
    frame[at : at + 2] = bytes(2)
    frame[at : at + 2] = checksum(pseudo_header + frame[covered]).to_bytes(2)


def mend(frame):
    ip = _ip_offset(frame)
    kind, length = frame[ip - 2 : ip], len(frame) - ip
    if kind == b"\x08\x00" and length >= 20:
        end = ip + 4 * (frame[ip] & 15)
        frame[ip + 2 : ip + 4] = length.to_bytes(2)
        if frame[ip + 9] == socket.IPPROTO_ICMP and end + 4 <= len(frame):
            _store_checksum(frame, end + 2, slice(end, None))
        _store_checksum(frame, ip + 10, slice(ip, end))
    elif kind == b"\x86\xdd" and length >= 40:
        frame[ip + 4 : ip + 6] = (length - 40).to_bytes(2)
        if frame[ip + 6] == socket.IPPROTO_ICMPV6 and length >= 44:
            pseudo_header = frame[ip + 8 : ip + 40] + frame[ip + 4 : ip + 6] + b"\0\x3a"
            _store_checksum(frame, ip + 42, slice(ip + 40, None), pseudo_header)


def frames_of(data, macs):
    while len(data) > 2:
        flags, frame, data = data[0], bytearray(data[2 : 2 + data[1]]), data[2 + data[1] :]
        frame = frame.ljust(14, b"\0")
        if flags & PADDED:
            frame = frame.ljust(36 * frame[-1], b"\0")
        if flags & ADDRESSED:
            frame[:6] = macs[flags & SOURCE]
        if flags & MENDED:
            mend(frame)
        yield flags, bytes(frame)


def check_sent(frame, mtu):
    ip = _ip_offset(frame)
    kind, packet = frame[ip - 2 : ip], frame[ip:]
    assert len(packet) <= mtu
    if kind == b"\x08\x00":
        assert (int.from_bytes(packet[2:4]), checksum(packet[: 4 * (packet[0] & 15)])) == (len(packet), 0)
        assert packet[8] > 0
    elif kind == b"\x86\xdd":
        assert int.from_bytes(packet[4:6]) == len(packet) - 40
        assert packet[7] > 0
    else:
        assert kind == b"\x08\x06"


def buffers_in_use():
    return sum(in_use for *_, in_use in _native.list_pools())


class Pipeline:
    SETTLING_TIME = 4  # for a neighbour to fail

    def __init__(self, rig, twin=None):
        self._rig, self._twin = rig, twin
        self._macs = [bytes.fromhex(rig.peers[n].router_mac.replace(":", "")) for n in (0, 1, 2, 1)]
        self._from_twin = set()
        self._reset()
        self._buffers = buffers_in_use()

    def _frame(self, peer, packet):
        kind = b"\x08\x00" if packet[0] >> 4 == 4 else b"\x86\xdd"
        return self._macs[peer] + bytes.fromhex(self._rig.peers[peer].mac.replace(":", "")) + kind + packet

    def _sent(self, peer, frame):
        check_sent(frame, [*MTUS.values()][peer])

    def _drain(self, seconds=0):
        self._rig.advance(seconds)
        for number, peer in enumerate(self._rig.peers):
            for frame in iter(peer.port.receive, None):
                if frame not in self._from_twin:
                    self._sent(number, frame)
        with suppress(BlockingIOError):
            while self._twin and self._twin.recv(1):
                pass

    def _send_from_twin(self, frame):
        self._from_twin.add(frame)
        self._twin.send(frame)
        self._drain()

    def _flap(self, peers):
        for up in (False, True):
            for peer in peers:
                peer._wire.set_up(up)
            self._drain()

    def _reset(self):
        """Makes the router forget its neighbours, so that a finding needs only its own input."""
        self._drain(self.SETTLING_TIME)
        self._flap(self._rig.peers)
        self._from_twin.clear()

    def _accounted(self):
        """How many packets have met a fate that only those received can meet, and how many any fate."""
        with self._rig.engine.locked() as core:
            forwarded, delivered, _, drops = core.router.counters()
        doubtful = sum(
            n for (name, _), n in zip(_native.DROPS, drops, strict=True) if name in ANSWERS_LOST_AS
        )
        total = forwarded + delivered + sum(drops)
        return total - doubtful, total

    def _check_buffers(self):
        assert buffers_in_use() <= self._buffers, "every buffer comes back"

    def _play(self, data):
        """Returns how many frames the ports have been given."""
        received = 0
        for flags, frame in frames_of(data, self._macs):
            if flags & SOURCE == SOURCE:
                self._send_from_twin(frame)
            else:
                port = self._rig.peers[flags & SOURCE].port
                received += sum(port.send(frame) for _ in range(REPEATS if flags & REPEATED else 1))
            if flags & (LAST_OF_BURST | THEN_WAIT):
                self._drain((1 if flags & LAST_OF_BURST else 7) * bool(flags & THEN_WAIT))
        return received

    def __call__(self, data):
        before, received = self._accounted(), self._play(data)
        self._reset()
        least, most = (now - then for now, then in zip(self._accounted(), before, strict=True))
        assert least <= received <= most, "every packet is forwarded, delivered or dropped, once"
        self._check_buffers()


@contextmanager
def with_twin():
    twin, routers = socket.socketpair(type=socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
    with twin, routers, build(workers=2, handoff=True, echo_per_second=100, unresolved_per_second=200) as rig:
        rig.engine.attach_twin("wan", routers.fileno())
        yield rig, twin


@contextmanager
def target():
    with with_twin() as (rig, twin):
        yield Pipeline(rig, twin)
