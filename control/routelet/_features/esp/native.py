"""States and policies in the forms of dataplane/features/esp/spec.h."""

import socket
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from routelet._engine import _native
from routelet._engine.timekeeping import SECOND
from routelet.model import XfrmPolicy, XfrmState
from routelet.model._convert import IPAddress, IPNetwork
from routelet.model._names import IP_PROTOCOLS, number_of
from routelet.model._xfrm import ACTIONS, AEADS, CIPHERS, DIRECTIONS, HMACS, port_range

_CIPHER = struct.Struct("<32s4s64s4B?")  # struct rl_cipher_spec
_STATE_HEAD, _STATE_TAIL = struct.Struct("<4I2H"), struct.Struct("<B3?48s10Q")  # struct rl_xfrm_state_spec
_POLICY = struct.Struct("<32s4I8sH6s")  # struct rl_xfrm_policy_spec
_NO_LIMIT, _NO_STATE = (1 << 64) - 1, (1 << 32) - 1
_TTL = 64

Links = Mapping[int, tuple[int, int]]  # by if_id: the ids of the interface, and of its `dev`


def pack_cipher(state: XfrmState) -> bytes:
    ciphers, name = AEADS | CIPHERS, str(state.aead or state.enc)
    key = state.key or b""
    size = len(key) - ciphers[name].salt_size
    algorithms = [*ciphers].index(name), [*HMACS].index(state.auth) if state.auth else 0
    icv_size = (state.icv_bits or 0) // 8
    return _CIPHER.pack(key[:size], key[size:], state.auth_key or b"", *algorithms, size, icv_size, state.esn)


class Association(NamedTuple):
    """A state's keys and sequence numbers in the data plane."""

    native: _native.Association
    born: int  # on the data plane's clock
    serial: int  # a newer one has a higher


@dataclass(frozen=True, eq=False, repr=False)
class Installed:
    """A state as the router holds it."""

    value: XfrmState  # with its keys
    cipher: bytes
    association: Association

    @property
    def dst(self) -> IPAddress:
        return self.value.dst

    @property
    def spi(self) -> int:
        return self.value.spi

    @property
    def owner(self) -> str | None:
        return self.value.owner

    def __repr__(self) -> str:
        return repr(self.value)

    @cached_property
    def ends(self) -> bytes:
        return self.value.src.packed + self.value.dst.packed

    def _header(self) -> bytes:
        state = self.value
        udp = struct.pack("!3H2x", state.encap_sport, state.encap_dport, 8) if state.encap_sport else b""
        protocol = socket.IPPROTO_UDP if udp else socket.IPPROTO_ESP
        if state.dst.version == 4:
            return struct.pack("!BxH4xBB2x", 0x45, 20 + len(udp), _TTL, protocol) + self.ends + udp
        return struct.pack("!B3xHBB", 0x60, len(udp), protocol, _TTL) + self.ends + udp

    def _time(self, seconds: int | None) -> int | None:
        return seconds and min(self.association.born + seconds * SECOND, _NO_LIMIT)

    @cached_property
    def tail(self) -> bytes:
        state, header = self.value, self._header()
        limits = [
            *(state.soft_bytes, state.soft_packets, self._time(state.soft_seconds)),
            *(state.hard_bytes, state.hard_packets, self._time(state.hard_seconds)),
        ]
        return _STATE_TAIL.pack(
            len(header),
            *(state.replay_window, any(limits), state.owner == "kernel"),
            header,
            *(limit or _NO_LIMIT for limit in limits),
            *(state.packets, state.bytes, state.oseq, state.seq),
        )


def _halves(prefix: IPNetwork) -> tuple[int, int]:
    bits, spare = (
        int(prefix.network_address) >> prefix.max_prefixlen - prefix.prefixlen,
        prefix.prefixlen - 64,
    )
    return divmod(bits, 1 << spare) if spare > 0 else (bits, 0)


class Packed(NamedTuple):
    """The parts of a policy's record that depend on nothing else."""

    value: XfrmPolicy
    ends: bytes
    prefixes: bytes
    ports: bytes
    tail: bytes

    @classmethod
    def of(cls, policy: XfrmPolicy) -> "Packed":
        src, dst = policy.src, policy.dst
        ends = b"".join(end.packed for end in (policy.tmpl_src, policy.tmpl_dst) if end)
        action = "block" if policy.action == "allow" and not ends else policy.action
        shape = dst.version == 6, src.prefixlen, dst.prefixlen
        protocol = number_of(policy.ipproto or 0, IP_PROTOCOLS)
        return cls(
            policy,
            ends,
            struct.pack("<4Q", *_halves(src), *_halves(dst)),
            struct.pack("<4H", *port_range(policy.sport), *port_range(policy.dport)),
            bytes([*shape, protocol, DIRECTIONS.index(policy.dir), ACTIONS.index(action)]),
        )


class Index(NamedTuple):
    """All that the data plane is given, in its order."""

    states: Sequence[Installed]
    policies: Sequence[Packed]
    links: Links
    kernel_spis: Sequence[int] | None

    @classmethod
    def of(
        cls,
        states: Iterable[Installed],
        policies: Iterable[Packed],
        links: Links,
        kernel_spis: Sequence[int] | None,
    ) -> "Index":
        usable = (each for each in policies if each.value.if_id in links)
        return cls(
            (*sorted(states, key=lambda each: (each.value.if_id, each.association.serial)),),
            (*sorted(usable, key=lambda each: (each.value.if_id, each.value.dir, each.value.priority)),),
            links,
            kernel_spis,
        )

    def stage(self, router: _native.Router, generation: int) -> None:
        ends: dict[bytes, int] = {}  # a number for each pair of addresses
        newest: dict[tuple[object, ...], int] = {}  # the state's place, by each template that it fits
        states, policies = bytearray(), bytearray()
        for place, each in enumerate(self.states):
            state, number = each.value, ends.setdefault(each.ends, len(ends) + 1)
            for spi in (state.spi, None):
                newest[state.if_id, number, state.reqid, spi] = place
            link = self.links.get(state.if_id, (0, 0))
            states += _STATE_HEAD.pack(state.spi, state.reqid, state.output_mark, number, *link) + each.tail
        for policy, addresses, prefixes, ports, tail in self.policies:
            number = ends.get(addresses, 0)
            fitting = policy.if_id, number, policy.reqid, policy.spi
            place = newest.get(fitting, _NO_STATE) if policy.dir == "out" else _NO_STATE
            template = number, policy.reqid, policy.spi or 0
            policies += _POLICY.pack(prefixes, *template, place, ports, self.links[policy.if_id][0], tail)
        associations = [each.association.native for each in self.states]
        limit = max((id + 1 for id, _ in self.links.values()), default=0)
        router.stage_xfrm(bytes(states), associations, bytes(policies), self.kernel_spis, limit, generation)
