"""Frames from an IPsec peer, whose decrypted packets may be routed into the tunnel again.

An input is a series of frames as for `pipeline`. Each starts with a byte that chooses a state, and one that
says how the rest is sent: as what follows the SPI, or encrypted as if it were a packet and its trailer; and
whole, as a fragment, or quoted in an ICMP error.
"""

import struct
from contextlib import contextmanager

from scapy.layers.inet import ICMP, IP
from scapy.layers.inet6 import ICMPv6PacketTooBig, IPv6, IPv6ExtHdrFragment
from scapy.layers.ipsec import _ESPPlain

from fuzz import pipeline
from routelet._features.esp.engine import extension
from support.esp import SUITES, association
from support.families import FAMILIES

AUTHENTIC, FRAGMENT, QUOTED, NO_SPI = 1, 2, 4, 8
KINDS = [
    ("gcm128", {"replay_window": 0}),
    ("gcm256", {"encap_sport": 4500, "encap_dport": 4500, "replay_window": 0, "owner": "kernel"}),
    ("chacha", {"hard_packets": 10**9}),
    ("cbc128-sha256", {"replay_window": 0}),
    ("ctr192-sha512", {"esn": True}),
]


class _Verbatim(_ESPPlain):
    def data_for_encryption(self):
        return bytes(self.data)


class Peer:
    """One of the router's inbound states."""

    def __init__(self, spi, src, dst, suite, in_udp):
        self._sa, self._in_udp = association(spi, src, dst, SUITES[suite]), in_udp
        self._spi, self._protocol = spi.to_bytes(4), 17 if in_udp else 50
        self._header = (IPv6 if ":" in src else IP)(src=src, dst=dst)

    def _encrypted(self, body):
        sa, (sequence, text) = self._sa, (int.from_bytes(body[:4]), body[4:])
        cipher = sa.crypt_algo
        plain = _Verbatim(spi=sa.spi, seq=sequence, data=bytes(-len(text) % cipher.block_size) + text)
        plain.iv = bytes(cipher.iv_size)
        esp = cipher.encrypt(sa, plain, sa.crypt_key, icv_size=cipher.icv_size)
        return bytes(sa.auth_algo.sign(esp, sa.auth_key))

    def _behind(self, header, payload):
        header = header.copy()
        setattr(header.lastlayer(), "proto" if header.version == 4 else "nh", self._protocol)
        return bytes(header / payload)

    def packet(self, how, body):
        header, place = self._header.copy(), how >> 4  # a fragment's offset in units of 32 bytes, and MF
        if how & AUTHENTIC:
            body = self._encrypted(body)
        elif not how & NO_SPI:
            body = self._spi + body
        if self._in_udp and not (how & FRAGMENT and place >> 1):
            body = struct.pack("!4H", 4500 + (how >> 7), 4500, 8 + len(body), 0) + body
        if how & FRAGMENT and header.version == 4:
            header.flags, header.frag = place & 1, 4 * (place >> 1)
        elif how & FRAGMENT:
            header /= IPv6ExtHdrFragment(m=place & 1, offset=4 * (place >> 1))
        if not how & QUOTED:
            return self._behind(header, body)
        header.src, header.dst = header.dst, header.src
        error = ICMP(type=3, code=4, nexthopmtu=1300) if header.version == 4 else ICMPv6PacketTooBig(mtu=1300)
        return bytes(self._header / error / self._behind(header, b"")) + body


class Gateway(pipeline.Pipeline):
    def __init__(self, rig, twin):
        r, self._senders = rig.router, []
        r.interfaces.add("vpn", type="xfrm", if_id=1, addresses=[each.interface(9) for each in FAMILIES])
        for ip in FAMILIES:
            local, remote = ip.address(2, 1), ip.address(2, 2)
            for spi, (suite, more) in enumerate(KINDS, 256):
                for src, dst in ((local, remote), (remote, local)):
                    r.xfrm.states.add(spi, src=src, dst=dst, if_id=1, **SUITES[suite], **more)
                self._senders.append(Peer(spi, remote, local, suite, "encap_sport" in more))
            everywhere, half = ("0.0.0.0/0", "128.0.0.0/1") if ip.version == 4 else ("::/0", "8000::/1")
            r.routes.add(half, dev="vpn")
            common = {"src": everywhere, "if_id": 1}
            r.xfrm.policies.add(everywhere, dir="out", tmpl_src=local, tmpl_dst=remote, **common)
            r.xfrm.policies.add(everywhere, dir="fwd", tmpl_src=remote, tmpl_dst=local, **common)
            for protocol, port in (("udp", 0), ("tcp", "0-99"), ("icmp", 0), ("ipv6-icmp", 0)):
                template = {"tmpl_src": remote, "tmpl_dst": local}
                r.xfrm.policies.add(everywhere, dir="in", ipproto=protocol, dport=port, **template, **common)
        with rig.engine.locked() as core:
            extension(core).hold_unknown([0])
        super().__init__(rig, twin)

    def _decrypted(self):
        with self._rig.engine.locked() as core:
            return core.router.interface_counters(core.state.links["vpn"].id)[0]

    def __call__(self, data):
        before, ways = self._decrypted(), 0
        for flags, rest in pipeline.frames_of(data, self._macs):
            sender = self._senders[rest[0] % len(self._senders)]
            frame = bytearray(self._frame(1, sender.packet(rest[1], rest[2:1400])))
            pipeline.mend(frame)
            ways |= rest[1]
            for _ in range(pipeline.REPEATS if flags & pipeline.REPEATED else 1):
                self._rig.peers[1].port.send(bytes(frame))
            if flags & pipeline.LAST_OF_BURST:
                self._drain()
        self._reset()
        assert ways & AUTHENTIC or self._decrypted() == before, "only what is authentic arrives"
        self._check_buffers()


@contextmanager
def target():
    with pipeline.with_twin() as (rig, twin):
        yield Gateway(rig, twin)
