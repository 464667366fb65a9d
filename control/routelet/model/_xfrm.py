"""IPsec's states and policies, as `ip xfrm` has them."""

import builtins
import functools
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from attrs import Attribute, evolve, field, frozen
from attrs.converters import optional

from routelet.model import _convert
from routelet.model._convert import IPAddress, IPNetwork
from routelet.model._errors import InvalidError
from routelet.model._value import Converter, Value, named


class Algorithm(NamedTuple):
    key_sizes: tuple[int, ...]  # in bytes, with the salt
    icv_bits: tuple[int, ...] = ()  # the first is the RFC's
    salt_size: int = 0


# By Linux's names. The first two tables together, and the third, are in the order of the data plane's enums.
AEADS = {
    "rfc4106(gcm(aes))": Algorithm((20, 28, 36), (128, 96, 64), 4),
    "rfc7539esp(chacha20,poly1305)": Algorithm((36,), (128,), 4),
}
CIPHERS = {"cbc(aes)": Algorithm((16, 24, 32)), "rfc3686(ctr(aes))": Algorithm((20, 28, 36), salt_size=4)}
HMACS = {
    "hmac(sha1)": Algorithm((20,), (96,)),
    "hmac(sha256)": Algorithm((32,), (128, 96)),
    "hmac(sha384)": Algorithm((48,), (192,)),
    "hmac(sha512)": Algorithm((64,), (256,)),
}
DIRECTIONS = ("in", "out", "fwd")
ACTIONS = ("allow", "block", "unsupported")
KEYS = ("key", "auth_key")

_KEY_LIKE = re.compile(r"(0[xX])?[0-9a-fA-F]{12,}")
_PORTS = "[0-9][0-9a-fA-FxX]*(-[0-9][0-9a-fA-FxX]*)?"
_PORTED = ("tcp", "udp", "udplite", "sctp", "dccp", "icmp", "ipv6-icmp")


def without_keys(text: str) -> str:
    return _KEY_LIKE.sub("...", text)


def _discreetly(converter: Converter, value: object) -> Any:
    """A key that has been given in the wrong place must not come back in the error."""
    try:
        return converter(value)
    except ValueError:
        if not (isinstance(value, bytes | bytearray) or _KEY_LIKE.search(str(value))):
            raise
    raise ValueError("cannot be what was given, which is not repeated since it may be a key")


def _named_discreetly(cls: type, fields: "list[Attribute[Any]]") -> "list[Attribute[Any]]":
    def guarded(each: "Attribute[Any]") -> "Attribute[Any]":
        if each.name in KEYS or not callable(each.converter):
            return each
        return each.evolve(converter=functools.partial(_discreetly, each.converter))

    return named(cls, [*map(guarded, fields)])


def _key(value: bytes | str) -> bytes:
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, str) and re.fullmatch("0[xX]([0-9a-fA-F]{2})+", value):
        return bytes.fromhex(value[2:])
    raise ValueError("is bytes, or 0x and two hexadecimal digits for each byte")


def _aead(value: str) -> str:
    return _convert.choice(value, AEADS)


def _enc(value: str) -> str:
    return _convert.choice(value, CIPHERS)


def _auth(value: str) -> str:
    return _convert.choice(value, HMACS)


def _direction(value: str) -> str:
    return _convert.choice(value, DIRECTIONS)


def _action(value: str) -> str:
    return _convert.choice(value, ACTIONS)


def _u64(value: int | str) -> int:
    return _convert.integer(value, 0, (1 << 64) - 1)


def _limit(value: int | str) -> int:
    return _convert.integer(value, 1, (1 << 64) - 1)


def _end(value: str | IPAddress) -> IPAddress:
    address = _convert.unicast(value)
    if address.is_loopback or (address.version == 6 and address.is_link_local):
        raise ValueError(f"{address} is a loopback or link-local address, which a tunnel cannot use")
    return address


def _template_end(value: str | IPAddress) -> IPAddress:
    return address if (address := _convert.address(value)).is_unspecified else _end(address)


def _check_ends(src: IPAddress, dst: IPAddress, key: str) -> None:
    if src.version != dst.version or (src == dst and not src.is_unspecified):
        raise InvalidError(f"a tunnel cannot run from {src} to {dst}", key)


def _either(numbers: Collection[int]) -> str:
    *others, last = sorted(numbers)
    return f"{', '.join(map(str, others))} or {last}" if others else str(last)


@frozen(field_transformer=_named_discreetly, repr=False, kw_only=True)
class XfrmState(Value):
    """One direction of an ESP tunnel, known by `dst` and `spi`. It serves the interface that has its `if_id`.

    It has an `aead`, or an `enc` and an `auth`. `key` includes any salt. No query gives the keys back.
    A `replay_window` of 0 turns that check off. With `encap_sport` and `encap_dport` it travels in UDP.
    `oseq` and `seq` are the last sequence numbers sent and received. They, `packets` and `bytes` may be
    given, to start from. `replayed`, `failed`, `idle` (in seconds) and `expired` are only reported.
    """

    spi: int = field(converter=_convert.nonzero_u32)
    src: IPAddress = field(converter=_end)
    dst: IPAddress = field(converter=_end)
    if_id: int = field(converter=_convert.nonzero_u32)
    reqid: int = field(default=0, converter=_convert.u32)
    aead: str | None = field(default=None, converter=optional(_aead))
    enc: str | None = field(default=None, converter=optional(_enc))
    auth: str | None = field(default=None, converter=optional(_auth))
    key: builtins.bytes | None = field(default=None, converter=optional(_key), eq=False)
    auth_key: builtins.bytes | None = field(default=None, converter=optional(_key), eq=False)
    icv_bits: int | None = field(default=None, converter=optional(_convert.u32))
    replay_window: int = field(default=64, converter=_convert.u32)
    esn: bool = field(default=False, converter=_convert.flag)
    encap_sport: int | None = field(default=None, converter=optional(_convert.nonzero_u16))
    encap_dport: int | None = field(default=None, converter=optional(_convert.nonzero_u16))
    output_mark: int = field(default=0, converter=_convert.u32)
    soft_bytes: int | None = field(default=None, converter=optional(_limit))
    hard_bytes: int | None = field(default=None, converter=optional(_limit))
    soft_packets: int | None = field(default=None, converter=optional(_limit))
    hard_packets: int | None = field(default=None, converter=optional(_limit))
    soft_seconds: int | None = field(default=None, converter=optional(_limit))
    hard_seconds: int | None = field(default=None, converter=optional(_limit))
    owner: str | None = field(default=None, converter=optional(_convert.name))
    oseq: int = field(default=0, converter=_u64, eq=False)
    seq: int = field(default=0, converter=_u64, eq=False)
    packets: int = field(default=0, converter=_u64, eq=False)
    bytes: int = field(default=0, converter=_u64, eq=False)
    replayed: int = field(default=0, converter=_u64, eq=False)
    failed: int = field(default=0, converter=_u64, eq=False)
    idle: float | None = field(default=None, converter=optional(_convert.seconds), eq=False)
    expired: bool = field(default=False, converter=_convert.flag, eq=False)

    def __attrs_post_init__(self) -> None:
        _check_ends(self.src, self.dst, "dst")
        self._check_algorithms()
        if (self.encap_sport is None) != (self.encap_dport is None):
            raise InvalidError(
                "ESP in UDP needs both ports", "encap_dport" if self.encap_sport else "encap_sport"
            )
        for key in ("oseq", "seq"):
            if getattr(self, key) >> 32 and not self.esn:
                raise InvalidError("has more than 32 bits, which needs esn", key)

    def _check_algorithms(self) -> None:
        for key in ("enc", "auth", "auth_key") if self.aead else ():
            if getattr(self, key) is not None:
                raise InvalidError("does not go with an aead, which both encrypts and authenticates", key)
        if not self.aead and not (self.enc and self.auth):
            raise InvalidError(
                "a state needs an aead, or both enc and auth",
                "auth" if self.enc else "enc" if self.auth else "aead",
            )
        algorithms = AEADS | CIPHERS | HMACS
        for key, name in zip(KEYS, (self.aead or self.enc, self.auth), strict=True):
            if (given := getattr(self, key)) is None:
                continue
            sizes, _, salt = algorithms[str(name)]
            if len(given) not in sizes:
                salted = f", of which the last {salt} are its salt" if salt else ""
                raise InvalidError(f"has {len(given)} bytes, and {name} takes {_either(sizes)}{salted}", key)
        lengths = algorithms[str(self.aead or self.auth)].icv_bits
        if self.icv_bits not in (None, *lengths):
            raise InvalidError(f"{self.aead or self.auth} takes {_either(lengths)}", "icv_bits")
        object.__setattr__(self, "icv_bits", self.icv_bits or lengths[0])

    def _keyless(self, **changes: Any) -> "XfrmState":
        return evolve(self, key=None, auth_key=None, **changes)

    def to_dict(self) -> dict[str, Any]:
        """The fields that are not at their defaults, but for the keys."""
        return Value.to_dict(self._keyless())

    def _complete(self) -> dict[str, Any]:
        return {name: value for name, value in Value._complete(self).items() if name not in KEYS}

    def __repr__(self) -> str:
        return Value.__repr__(self._keyless())


def port_range(ports: int | str | None) -> tuple[int, int]:
    """The first and last of `53`, `"1000-2000"` or None. As ICMP's type or code, a port may be 0."""
    if ports is None:
        return 0, 0xFFFF
    first, dash, last = ports.partition("-") if isinstance(ports, str) else (ports, "", "")
    low = _convert.integer(first, 0, 0xFFFF)
    return low, _convert.integer(last, low, 0xFFFF) if dash else low


def _ports(value: int | str | None) -> int | str | None:
    if isinstance(value, str):
        _convert.matching(value, _PORTS, "a port such as 53, or a range such as 1000-2000")
    low, high = port_range(value)
    return None if high - low == 0xFFFF else low if low == high else f"{low}-{high}"


@frozen(field_transformer=named, repr=False, kw_only=True)
class XfrmPolicy(Value):
    """Which packets may cross the interface that has its `if_id`, and by which states.

    `dir` is `out`, or for what has been decrypted `in` if it is for the router and `fwd` if not. The lowest
    `priority` wins. The states run from `tmpl_src` to `tmpl_dst`, and have its `reqid` and any `spi`. With no
    such template, or an `action` other than `allow`, the packet is dropped.
    ICMP's type and code count as ports.
    """

    dst: IPNetwork = field(converter=_convert.network)
    src: IPNetwork = field(converter=_convert.network)
    dir: str = field(converter=_direction)
    if_id: int = field(converter=_convert.nonzero_u32)
    ipproto: int | str | None = field(default=None, converter=_convert.selected_protocol)
    sport: int | str | None = field(default=None, converter=_ports)
    dport: int | str | None = field(default=None, converter=_ports)
    priority: int = field(default=0, converter=_convert.u32)
    action: str = field(default="allow", converter=_action)
    tmpl_src: IPAddress | None = field(default=None, converter=optional(_template_end))
    tmpl_dst: IPAddress | None = field(default=None, converter=optional(_template_end))
    reqid: int = field(default=0, converter=_convert.u32)
    spi: int | None = field(default=None, converter=optional(_convert.nonzero_u32))
    owner: str | None = field(default=None, converter=optional(_convert.name))

    def __attrs_post_init__(self) -> None:
        if self.src.version != self.dst.version:
            raise InvalidError(f"{self.src} and {self.dst} are of different families", "src")
        for key in ("sport", "dport"):
            if getattr(self, key) is not None and self.ipproto not in _PORTED:
                raise InvalidError(f"needs an ipproto of {', '.join(_PORTED)}", key)
        # IKE leaves out an address that it has yet to learn. No state fits, so a packet asks for one.
        for key in ("tmpl_src", "tmpl_dst"):
            if (end := getattr(self, key)) and end.is_unspecified and self.owner != "kernel":
                raise InvalidError(f"{end} is not a unicast address", key)
        if self.tmpl_src and self.tmpl_dst:
            _check_ends(self.tmpl_src, self.tmpl_dst, "tmpl_dst")
        elif self.tmpl_src or self.tmpl_dst or self.reqid or self.spi:
            raise InvalidError("is required in a template", "tmpl_dst" if self.tmpl_src else "tmpl_src")


def unclaimed(values: Iterable[XfrmState | XfrmPolicy], if_ids: Collection[int | None]) -> Iterator[str]:
    """A sentence for each `if_id` of theirs that is not among the interfaces'."""
    for lacking in sorted({each.if_id for each in values if each.if_id not in if_ids}):
        yield f"no xfrm interface has if_id {lacking}, so its states and policies do nothing; add one"
