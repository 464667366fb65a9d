"""Conversations, waits and reloads through a stateful firewall with NAT, whose table is small.

An input is a series of steps of six bytes: an action and flags, a flow, and four that vary the packet. An end
answers what it last received, so it knows the port that the router chose.
"""

import struct
from contextlib import contextmanager
from ipaddress import ip_address, ip_network
from typing import NamedTuple
from unittest import mock

from firewall import wire
from firewall.wire import ACK, FIN, RST, SYN
from fuzz.pipeline import Pipeline, mend, with_twin
from routelet._features.firewall.engine import extension
from support.families import FAMILIES

CLIENT_SENDS, SERVER_SENDS, CLIENT_COMPLAINS, SERVER_COMPLAINS, TWIN_SENDS, WAIT, RELOAD, FLAP = range(8)
IN_PIECES = 0x08
SPOILT = 0x10  # one byte is changed, in the packet or in one of its fragments
REPEATED = 0x20
BURST_GOES_ON = 0x40
SHORT_LIVED = 0x80  # its TTL is 1

MOST_STEPS = 40
REPEATS = 34  # more than a burst
LIMITS = (1, 2, 5)
WAITS = (0.5, 3, 11, 31, 121)
SIZES = (0, 0, 1, 40, 40, 1300, 3000)
PIECES = (24, 40, 8, 64)
FLAGS = (SYN, SYN | ACK, ACK, ACK, FIN | ACK, RST, RST | ACK, SYN | FIN)
SLIPS = (0, 0, 0, 0, 1, -1, 9000, -100_000, 1 << 30)
OPTIONS = (b"", b"\x02\x04\x05\xb4\x03\x03\x0f\x04\x02\0\0\0", b"\x01\x01\x05\x0a" + bytes(range(8)))
LAN, WAN = 0, 1
INSIDE = [ip_network(ip.lan_interface, strict=False) for ip in FAMILIES]

RULESET = """
table inet t {
  chain raw { type filter hook prerouting priority raw; counter; udp sport 1003 notrack; }
  chain inwards {
    type nat hook prerouting priority dstnat
    iifname != lan th dport 80 dnat ip to 10.0.1.2
    iifname != lan th dport 80 dnat ip6 to 2001:db8:1::2
    tcp dport 81 redirect to :82
  }
  chain input {
    type filter hook input priority 0
    tcp dport 82 reject with tcp reset
    ct state invalid drop
  }
  chain forward {
    type filter hook forward priority 0; policy drop
    tcp flags syn tcp option maxseg size set rt mtu
    ct state established,related ct mark set 1 accept
    ct state new iifname lan ip dscp set af11
    ct state new iifname lan accept
    ct status dnat accept
    reject with tcp reset
    reject
  }
  chain outwards {
    type nat hook postrouting priority srcnat
    oifname != lan meta l4proto udp masquerade to :2000-2001
    oifname != lan masquerade
  }
}
"""


class End(NamedTuple):
    peer: int
    src: bytes
    dst: bytes
    sport: int
    dport: int
    heard: bytes = b""


class Flow:
    def __init__(self, number):
        ip, number = FAMILIES[number & 1], number >> 1
        self.protocol = (wire.TCP, wire.TCP, wire.UDP, wire.ICMP[ip.version])[number % 4]
        peer, src, dst, dport = (
            (LAN, ip.host, ip.far, 80),
            (LAN, ip.address(1, 3), ip.far, 80),  # which clashes with that one once it is translated
            (WAN, ip.far, ip.address(2, 1), 80),
            (LAN, ip.host, ip.far, 81),
        )[number // 4 % 4]
        client = End(peer, ip_address(src).packed, ip_address(dst).packed, 1000 + number // 16 % 4, dport)
        # Until it hears from the client, the server guesses.
        public = ip_address(ip.address(2, 1)).packed
        self.ends = [client, End(WAN, ip_address(ip.far).packed, public, dport, client.sport)]
        self._seqs = [2**32 - 2, 5000]

    def says(self, side, kind, size, slip, ttl):
        _, src, dst, sport, dport, _ = self.ends[side]
        data = bytes(SIZES[size % len(SIZES)])
        if self.protocol == wire.UDP:
            return wire.udp(src, dst, sport, dport, data, ttl=ttl)
        if self.protocol != wire.TCP:
            type = (wire.ECHO, wire.ECHO_REPLY)[side ^ (kind > 240)][4 if len(src) == 4 else 6]
            return wire.icmp(src, dst, type, 0, (dport if side else sport) << 16, data, ttl=ttl)
        flags, options = FLAGS[kind % len(FLAGS)], OPTIONS[kind // len(FLAGS) % len(OPTIONS)]
        seq = self._seqs[side] + SLIPS[slip % len(SLIPS)]
        ack = self._seqs[1 - side] + SLIPS[slip // len(SLIPS) % len(SLIPS)]
        if seq == self._seqs[side]:
            self._seqs[side] += len(data) + bool(flags & (SYN | FIN))
        return wire.tcp(src, dst, sport, dport, flags, seq, ack, 8192 * (size < 224), options, data, ttl=ttl)

    def answer_of_router(self, kind, size, slip):
        """What the kernel would send to the outside, were the flow its own."""
        _, far, public, far_port, port, _ = self.ends[1]
        outwards = self.ends[0].peer == LAN
        self.ends[1] = End(WAN, public, far, *((port, far_port) if outwards else (far_port, port)))
        return self.says(1, kind, size % 5, slip, 64)

    def complains(self, side, kind, size, _slip, ttl):
        end = self.ends[side]
        types = wire.ERRORS[4 if len(end.src) == 4 else 6]
        return wire.icmp(end.src, end.dst, types[kind % len(types)], data=end.heard[:size], ttl=ttl)

    def hears(self, peer, datagram):
        if datagram.protocol == self.protocol and not datagram.quoted():
            side = datagram.dst != self.ends[0].src
            self.ends[side] = End(peer, datagram.dst, datagram.src, *datagram.ports[::-1], bytes(datagram))


def _is_inside(address):
    return any(ip_address(address) in network for network in INSIDE)


class Tracker(Pipeline):
    SETTLING_TIME = 31  # for fragments to be given up

    def __init__(self, rig, twin):
        self._flow, self._spoilt, self._left, self._id = None, False, {}, 0
        self._loaded = None
        super().__init__(rig, twin)
        for ip in FAMILIES:  # its network has several paths, of which one is dead
            rig.router.routes.add(ip.far, via=ip.gateway)
        with rig.engine.locked() as core:
            self._firewall = extension(core.extensions)

    def _load(self, limit, shared):
        """With `shared`, the data plane leaves to the kernel the flows that it sees come from a twin."""
        kernel = mock.Mock(tables={}, owned=set(), troubles={}, **{"wait.return_value": None})
        self._firewall.follower, self._loaded = kernel if shared else None, (limit, shared)
        self._rig.router.firewall.load(text=RULESET + "\n" * shared, max_connections=limit)

    def _sent(self, peer, frame):
        super()._sent(peer, frame)
        if not frame[0] & 1 and frame[12:14] != b"\x08\x06":
            self._left.setdefault(peer, []).append(frame[14:])

    def _drain(self, seconds=0):
        self._left = {}
        super()._drain(seconds)
        for peer, packets in self._left.items() if self._flow and not self._spoilt else ():
            for datagram in wire.reassembled(dict.fromkeys(packets)):
                quoted = datagram.quoted() if datagram.protocol != wire.FRAGMENT else None
                assert datagram.is_intact(), "translation keeps checksums right"
                shown = (datagram.src, *((quoted.src, quoted.dst) if quoted else ()))
                assert peer == LAN or not any(map(_is_inside, shown)), "no inside address is seen outside"
                self._flow.hears(peer, datagram)

    def _send(self, action, flags, flow, variation):
        kind, size, slip, noise = variation
        side, make = (
            action % 2,
            flow.complains if action in (CLIENT_COMPLAINS, SERVER_COMPLAINS) else flow.says,
        )
        datagram = make(side, kind, size, slip, 1 if flags & SHORT_LIVED else 64)
        end, self._id = flow.ends[side], self._id + 1
        packets = [bytes(datagram._replace(df=bool(noise & 1)))]
        if flags & IN_PIECES or len(datagram.body) > 1400:
            piece = max(PIECES[noise // 4 % len(PIECES)], len(datagram.body) // 160 * 8)
            packets = datagram.fragments(piece, self._id)[:: 1 - (noise & 2)]
        frames = [bytearray(self._frame(end.peer, packet)) for packet in packets]
        if flags & SPOILT:
            self._spoilt, frame = True, frames[kind % len(frames)]
            frame[14 + slip % (len(frame) - 14)] ^= noise
            mend(frame)
        port = self._rig.peers[end.peer].port
        return sum(
            port.send(bytes(frame)) for frame in frames[:1] * REPEATS * bool(flags & REPEATED) + frames
        )

    def _play(self, data):
        received, flows, self._spoilt, self._id = 0, {}, False, 0
        self._rig.router.connections.flush()
        if self._loaded != (LIMITS[-1], False):
            self._load(LIMITS[-1], shared=False)
        for flags, number, *variation in struct.iter_unpack(
            "6B", data[: min(len(data) // 6, MOST_STEPS) * 6]
        ):
            action = flags % 8
            if action == WAIT:
                self._drain(WAITS[number % len(WAITS)])
            elif action == RELOAD:
                self._load(LIMITS[number % len(LIMITS)], shared=number > 127)
            elif action == FLAP:
                self._flap(self._rig.peers[number % 2 :][:1])
            elif action == TWIN_SENDS:
                self._send_from_twin(self._frame(WAN, bytes(Flow(number).answer_of_router(*variation[:3]))))
            else:
                self._flow = flows.setdefault(number % 128, Flow(number))
                received += self._send(action, flags, self._flow, variation)
            if not flags & BURST_GOES_ON:
                self._drain()
        self._drain()
        str(self._rig.router.connections.list())
        self._flow = None
        return received


@contextmanager
def target():
    with with_twin() as (rig, twin):
        yield Tracker(rig, twin)
