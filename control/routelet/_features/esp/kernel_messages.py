"""XFRM's netlink messages, as <linux/xfrm.h> lays them out. pyroute2 has none of them.

A state's bytes hold its keys, so these classes have no `repr` that shows them.
"""

import socket
import struct
import time
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from pyroute2.netlink import NLM_F_REPLACE

from routelet._daemon.kernel.netlink import Request, attributes

NEWSA, DELSA, GETSA, NEWPOLICY, DELPOLICY, GETPOLICY = range(0x10, 0x16)
ACQUIRE, EXPIRE, UPDPOLICY, UPDSA, POLEXPIRE = range(0x17, 0x1C)
NEWAE = 0x1E

# Attributes, without their XFRMA_.
ALG_AUTH, ALG_CRYPT, ALG_COMP, ENCAP, TMPL, SA, POLICY, SEC_CTX, LTIME_VAL, REPLAY_VAL = range(1, 11)
LASTUSED, POLICY_TYPE, ALG_AEAD = 15, 16, 18
ALG_AUTH_TRUNC, MARK, TFCPAD, REPLAY_ESN_VAL, SA_EXTRA_FLAGS = range(20, 25)
PAD, OFFLOAD_DEV, SET_MARK, SET_MARK_MASK, IF_ID, MTIMER_THRESH, SA_DIR, NAT_KEEPALIVE = range(27, 35)

_SELECTOR = struct.Struct("=16s16s8sHBBB3xi4x")
_STATE = struct.Struct("=56s16s4sB3x16s4Q32x4Q16xIHBBB7x")  # xfrm_usersa_info
_STATE_ID = struct.Struct("=16s4sHBx")  # xfrm_usersa_id
_POLICY = struct.Struct("=56s96xIIBBB5x")  # xfrm_userpolicy_info
_POLICY_ID_SIZE = 64  # xfrm_userpolicy_id
_TEMPLATE = struct.Struct("=16s4sB3xH2x16sIBxBx12x")  # xfrm_user_tmpl
_REPLAY = struct.Struct("=3I")  # oseq, seq and the window's bits
_REPLAY_ESN = struct.Struct("=6I")  # the words of window that follow, oseq, seq, their high halves, its width
_ALL = 0xFFFF_FFFF

Address = IPv4Address | IPv6Address


def _address(family: int, raw: bytes) -> Address:
    return ip_address(raw[:4] if family == socket.AF_INET else raw)


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def number(value: bytes) -> int:
    return int(struct.unpack("=I", value)[0])


class Selector(NamedTuple):
    """Each port is a value and a mask."""

    src: tuple[Address, int]
    dst: tuple[Address, int]
    ipproto: int
    sport: tuple[int, int]
    dport: tuple[int, int]
    ifindex: int

    @classmethod
    def of(cls, raw: bytes) -> "Selector":
        dst, src, ports, family, dst_length, src_length, ipproto, ifindex = _SELECTOR.unpack(raw)
        dport, dport_mask, sport, sport_mask = struct.unpack("!4H", ports)
        networks = (_address(family, src), src_length), (_address(family, dst), dst_length)
        return cls(*networks, ipproto, (sport, sport_mask), (dport, dport_mask), ifindex)

    def is_everything(self) -> bool:
        return not any((self.src[1], self.dst[1], self.ipproto, self.sport[1], self.dport[1], self.ifindex))


class Template(NamedTuple):
    src: Address
    dst: Address
    protocol: int
    spi: int
    reqid: int
    mode: int
    optional: bool


class KernelState:
    """From the body of a NEWSA."""

    def __init__(self, body: bytes) -> None:
        self._info, self.attributes = body[: _STATE.size], dict(attributes(body[_STATE.size :]))
        fields = _STATE.unpack(self._info)
        selector, dst, spi, self.protocol, self._src = fields[:5]
        self.limits = fields[5:9]  # soft and hard, of bytes and then of packets
        self.bytes, self.packets, self._added_at, self.first_used_at = fields[9:13]
        self.reqid, family, self.mode, self.replay_window, self.flags = fields[13:]
        self.selector, self.spi = Selector.of(selector), int.from_bytes(spi)
        self.src, self.dst = _address(family, self._src), _address(family, dst)
        self.if_id = number(self.attributes.get(IF_ID, bytes(4)))
        self.id = _state_id(_STATE_ID.pack(dst, spi, family, self.protocol), self.attributes)
        if extended := self.attributes.get(REPLAY_ESN_VAL):
            _, oseq, seq, oseq_high, seq_high, self.replay_window = _REPLAY_ESN.unpack_from(extended)
            self.oseq, self.seq = oseq_high << 32 | oseq, seq_high << 32 | seq
        else:
            self.oseq, self.seq, _ = _REPLAY.unpack(self.attributes.get(REPLAY_VAL, bytes(_REPLAY.size)))

    def __str__(self) -> str:
        return f"the kernel's state {self.spi:#010x} to {self.dst}"

    def is_larval(self) -> bool:
        """Whether it only keeps an SPI or a place, for a negotiation that has not ended."""
        return self.attributes.keys().isdisjoint((ALG_AEAD, ALG_CRYPT, ALG_AUTH, ALG_COMP))

    def record_use(self, packets: int, bytes_: int, oseq: int, seq: int) -> Request:
        """Gives the kernel these counters and sequence numbers, and a time of first use if it has none."""
        self.packets, self.bytes, self.oseq, self.seq = packets, bytes_, oseq, seq
        self.first_used_at = self.first_used_at or int(time.time())
        body = self.id[: _STATE_ID.size] + self._src + struct.pack("=II", 0, self.reqid)
        body += _attribute(LTIME_VAL, struct.pack("=4Q", bytes_, packets, self._added_at, self.first_used_at))
        # All numbers up to `seq` count as seen.
        if extended := self.attributes.get(REPLAY_ESN_VAL):
            words = number(extended[:4])
            replay = _REPLAY_ESN.pack(
                words, oseq & _ALL, seq & _ALL, oseq >> 32, seq >> 32, self.replay_window
            )
            body += _attribute(REPLAY_ESN_VAL, replay.ljust(len(extended), b"\xff"))
        else:
            body += _attribute(REPLAY_VAL, _REPLAY.pack(min(oseq, _ALL), min(seq, _ALL), _ALL))
        return Request(NEWAE, body, NLM_F_REPLACE)

    def expire(self, *, hard: bool) -> Request:
        """The kernel tells the IKE daemon, which rekeys. If `hard`, the kernel also deletes the state."""
        return Request(EXPIRE, self._info + struct.pack("=B7x", hard))


class KernelPolicy:
    """From the body of a NEWPOLICY."""

    def __init__(self, body: bytes) -> None:
        self._info, self.attributes = body[: _POLICY.size], dict(attributes(body[_POLICY.size :]))
        selector, self.priority, self.index, self.direction, self.blocks, self.flags = _POLICY.unpack(
            self._info
        )
        self.selector = Selector.of(selector)
        self.if_id = number(self.attributes.get(IF_ID, bytes(4)))
        listed = _TEMPLATE.iter_unpack(self.attributes.get(TMPL, b""))
        self.templates = [
            Template(_address(family, src), _address(family, dst), protocol, int.from_bytes(spi), *rest)
            for dst, spi, protocol, family, src, *rest in listed
        ]

    def acquire(self) -> Request:
        """The kernel passes it on to the IKE daemon, as if a packet of its own had found no state."""
        template = self.attributes[TMPL]
        body = template[:24] + template[28:44] + self._info[: _SELECTOR.size] + self._info  # its id, its src
        body += struct.pack("=4I", _ALL, _ALL, _ALL, 0)  # any algorithms
        return Request(ACQUIRE, body + _attribute(TMPL, template) + _attribute(IF_ID, self.attributes[IF_ID]))


def _state_id(usersa_id: bytes, found: dict[int, bytes]) -> bytes:
    """What tells a state from all others, which is also the body of a GETSA for it."""
    return usersa_id + (_attribute(MARK, found[MARK]) if MARK in found else b"")


def state_of_notice(kind: int, body: bytes) -> bytes:
    """The `id` of the state in a NEWSA, UPDSA, DELSA or EXPIRE."""
    if kind == DELSA:
        rest = body[_STATE_ID.size :]
        body = dict(attributes(rest)).get(SA, b"") + rest
    elif kind == EXPIRE:
        body = body[: _STATE.size] + body[_STATE.size + 8 :]
    return KernelState(body).id


def policy_of_notice(kind: int, body: bytes) -> tuple[int, KernelPolicy | None]:
    """The index of the policy in a NEWPOLICY, UPDPOLICY or DELPOLICY, and what it now is."""
    if kind == DELPOLICY:
        return KernelPolicy(dict(attributes(body[_POLICY_ID_SIZE:])).get(POLICY, b"")).index, None
    policy = KernelPolicy(body)
    return policy.index, policy
