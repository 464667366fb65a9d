"""Frames from an IPsec peer, whose decrypted packets may be routed into the tunnel again.

An input is a series of frames as for `pipeline`. Each starts with a byte that chooses a state, and one that
says how the rest is sent: as what follows the SPI, or encrypted as if it were a packet and its trailer; and
whole, as a fragment, or quoted in an ICMP error.
"""

import hmac
import struct
from contextlib import contextmanager
from ipaddress import ip_address

from cryptography.hazmat.primitives.ciphers import Cipher, aead, algorithms, modes

from fuzz import pipeline
from routelet._features.esp.engine import extension
from support.esp import SUITES
from support.families import FAMILIES

AUTHENTIC, FRAGMENT, QUOTED, NO_SPI = 1, 2, 4, 8
KINDS = [
    ("gcm128", {"replay_window": 0}),
    ("gcm256", {"encap_sport": 4500, "encap_dport": 4500, "replay_window": 0, "owner": "kernel"}),
    ("chacha", {"hard_packets": 10**9}),
    ("cbc128-sha256", {"replay_window": 0}),
    ("ctr192-sha512", {"esn": True}),
]


def protected(suite, esn, header, text):
    """With an IV of zeros. Scapy would be too slow, and would add a trailer of its own."""
    key, nonce = suite["key"][:-4], suite["key"][-4:] + bytes(8)
    if "aead" in suite:
        cipher = aead.AESGCM if "gcm" in suite["aead"] else aead.ChaCha20Poly1305
        return header + bytes(8) + cipher(key).encrypt(nonce, text, header)
    if "cbc" in suite["enc"]:
        key, iv, mode, text = suite["key"], bytes(16), modes.CBC(bytes(16)), bytes(-len(text) % 16) + text
    else:
        iv, mode = bytes(8), modes.CTR(nonce + (1).to_bytes(4))
    covered = header + iv + Cipher(algorithms.AES(key), mode).encryptor().update(text)
    digest = hmac.digest(suite["auth_key"], covered + bytes(4 * esn), suite["auth"][5:-1])
    return covered + digest[: len(digest) // 2]


def ip_header(src, dst, protocol, place=0):
    """Less its lengths. A fragment's `place` is its offset in units of 32 bytes, and then the MF bit."""
    offset, more = 4 * (place >> 1), place & 1
    if len(src) == 4:
        return struct.pack("!B5xHBB2x", 0x45, more << 13 | offset, 64, protocol) + src + dst
    fragment = struct.pack("!BxH4x", protocol, offset << 3 | more) if place else b""
    return struct.pack("!B5xBB", 0x60, 44 if place else protocol, 64) + src + dst + fragment


class Peer:
    """The sender of one of the router's inbound states."""

    def __init__(self, spi, src, dst, suite, more):
        self._spi, self._suite, self._esn = spi.to_bytes(4), SUITES[suite], "esn" in more
        self._ends, self._in_udp = (ip_address(src).packed, ip_address(dst).packed), "encap_sport" in more

    def packet(self, how, body):
        place, protocol = how >> 4 if how & FRAGMENT else 0, 17 if self._in_udp else 50
        if how & AUTHENTIC:
            body = protected(self._suite, self._esn, self._spi + body[:4], body[4:])
        elif not how & NO_SPI:
            body = self._spi + body
        if self._in_udp and place < 2:
            body = struct.pack("!4H", 4500 + (how >> 7), 4500, 8 + len(body), 0) + body
        if not how & QUOTED:
            return ip_header(*self._ends, protocol, place) + body
        icmp, too_big = (1, b"\3\4") if len(self._ends[0]) == 4 else (58, b"\2\0")
        quote = ip_header(*self._ends[::-1], protocol, place) + body
        return ip_header(*self._ends, icmp) + too_big + (1300).to_bytes(6) + quote


class Gateway(pipeline.Pipeline):
    def __init__(self, rig, twin):
        r, self._senders = rig.router, []
        r.interfaces.add("vpn", type="xfrm", if_id=1, addresses=[each.interface(9) for each in FAMILIES])
        for ip in FAMILIES:
            local, remote = ip.address(2, 1), ip.address(2, 2)
            for spi, (suite, more) in enumerate(KINDS, 256):
                for src, dst in ((local, remote), (remote, local)):
                    r.xfrm.states.add(spi, src=src, dst=dst, if_id=1, **SUITES[suite], **more)
                self._senders.append(Peer(spi, remote, local, suite, more))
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
