"""The tunnels' types of interface, and the outer headers that the data plane gives their packets."""

import functools
import socket
import struct
import zlib
from collections.abc import Mapping
from ipaddress import IPv6Interface
from typing import Any

from attrs import evolve

from routelet.model import Interface, InvalidError
from routelet.model._link_type import LinkType

_SETTINGS = struct.Struct("HBB56s")  # struct rl_tunnel
_DONT_FRAGMENT, _GRE_HAS_KEY, _VXLAN_HAS_ID = 0x4000, 0x2000, 0x0800_0000
_IP4, _IP6 = 1, 2
_DEFAULT_TTL = 64

# For each type, the families that each mode carries.
_MODES = {
    "sit": {"any": _IP4 | _IP6, "ip6ip": _IP6, "ipip": _IP4},
    "ip6tnl": {"any": _IP4 | _IP6, "ip6ip6": _IP6, "ipip6": _IP4},
}
_VERSIONS = {"ipip": 4, "sit": 4, "gre": 4, "ip6tnl": 6, "ip6gre": 6}
_LACKING = ("icsum", "ocsum", "iseq", "oseq", "encap", "fwmark", "gbp", "gpe")
_REFUSED = {
    "ikey okey": "a gre tunnel has one `key` for both directions",
    "nopmtudisc ignore-df": "the outer header always has DF",
    " ".join(_LACKING) + " csum seq tos tclass dsfield flowlabel srcport udpcsum noudpcsum external": "",
}
# What `ip` calls these settings in JSON, or over IPv6.
_RENAMED = {"local6": "local", "remote6": "remote", "link": "dev", "port": "dstport", "hoplimit": "ttl"}
_LINK_LAYERS = {"ip6tnl": "tunnel6", "ip6gre": "gre6"}


def _families(link: Any) -> int:
    return _IP4 if link.type == "ipip" else _MODES[link.type][link.mode] if link.mode else _IP4 | _IP6


def _ttl(link: Any) -> int:
    """0 to inherit, which is the default for Linux's IPv4 tunnels but VXLAN."""
    return int(link.ttl if link.ttl is not None else _DEFAULT_TTL * (_VERSIONS.get(link.type) != 4))


def _shim(link: Any) -> tuple[int, bytes]:
    """The outer protocol, and its header."""
    if link.type == "vxlan":
        return socket.IPPROTO_UDP, struct.pack("!2xH4xII", link.dstport, _VXLAN_HAS_ID, link.id << 8)
    if link.type not in ("gre", "ip6gre"):
        return socket.IPPROTO_IPIP, b""
    return socket.IPPROTO_GRE, bytes(4) if link.key is None else struct.pack("!H2xI", _GRE_HAS_KEY, link.key)


def _settings(link: Any, ids: Mapping[str, int]) -> bytes:
    """The header is a whole packet, since it is routed to find the path, and rules may ask for its port."""
    protocol, shim = _shim(link)
    if link.local.version == 4:
        front = struct.pack("!BxH2xHBB2x", 0x45, 20 + len(shim), _DONT_FRAGMENT, _ttl(link), protocol)
    else:
        front = struct.pack("!B3xHBB", 0x60, len(shim), protocol, _ttl(link))
    header = front + link.local.packed + link.remote.packed + shim
    return _SETTINGS.pack(ids.get("dev", 0), len(header), _families(link), header)


def _mtu(link: Any) -> int:
    """Linux's over Ethernet, which OSPF needs both ends to agree on. It keeps 8 bytes for an IPv6 option."""
    outer = 20 if link.local.version == 4 else 40 if link.type == "vxlan" else 48
    return 1500 - outer - len(_shim(link)[1]) - (14 if link.type == "vxlan" else 0)


def _link_local(link: Any) -> IPv6Interface | None:
    """RFC 4213 3.7. An IPv6 end is hashed, since the two may differ only in their prefixes."""
    own = int(link.local) if link.local.version == 4 else zlib.crc32(link.local.packed)
    return IPv6Interface((0xFE80 << 112 | own, 64)) if _families(link) & _IP6 else None


def _check(link: Interface) -> None:
    ends: dict[str, Any] = {"local": link.local, "remote": link.remote}
    version = _VERSIONS.get(str(link.type), ends["local"].version)
    for key, end in ends.items():
        if end.version != version:
            raise InvalidError(
                f"this {link.type} tunnel runs over IPv{version}, and {end} is IPv{end.version}", key
            )
        if end.is_loopback or (version == 6 and end.is_link_local):
            raise InvalidError(f"{end} is a loopback or link-local address, which a tunnel cannot use", key)
    if link.local == link.remote:
        raise InvalidError("is the same as local", "remote")
    if link.dev == link.name:
        raise InvalidError("a tunnel cannot run over itself", "dev")
    if link.mode and link.mode not in (modes := _MODES[str(link.type)]):
        raise InvalidError(f"{link.mode!r} is not one of {', '.join(modes)}", "mode")


def _details(link: Any) -> list[str]:
    settings = {key: getattr(link, key) for key in link._type.fields} | {"ttl": _ttl(link) or "inherit"}
    words = " ".join(f"{key} {value}" for key, value in settings.items() if value is not None)
    if link.type == "vxlan":
        return [f"link/ether {link.mac} brd ff:ff:ff:ff:ff:ff", f"vxlan {words}"]
    layer = _LINK_LAYERS.get(link.type, link.type)
    return [f"link/{layer} {link.local} peer {link.remote}", f"{link.type} {words}"]


def _from_linux(type: str, shown: Mapping[str, str]) -> tuple[dict[str, Any], list[str]] | None:
    shown = {_RENAMED.get(key, key): value for key, value in shown.items()}
    if shown.get("remote", "any") == "any":  # it is multipoint, or the device that Linux makes for strays
        return None
    if lacking := next((word for word in _LACKING if shown.get(word, "False") not in ("False", "0")), None):
        raise InvalidError(f"the router's {type} tunnels have no `{lacking}`")
    if shown.get("local", "any") == "any":
        raise InvalidError(f"the router's {type} tunnels need a `local` address")
    if shown.get("ikey") != shown.get("okey"):
        raise InvalidError(f"the router's {type} tunnels have one key for both directions")
    modes = (mode for mode in _MODES.get(type, ()) if mode in shown or mode == shown.get("proto"))
    fields = {
        **{key: shown.get(key) for key in ("local", "remote", "id", "dstport", "dev")},
        "key": shown.get("ikey"),
        "mode": next(modes, None),
        "ttl": None if type == "vxlan" and shown.get("ttl") in ("auto", "0") else shown.get("ttl"),
    }
    return fields, [key for key in ("tos", "tclass", "flowlabel") if shown.get(key, "0").strip("0x")]


def _tunnel(type: str, noun: str, usage: str = "", **own: str) -> LinkType:
    """`own` are the fields that only some tunnels have, each with its `ip` words."""
    words = {"local": "local", "remote": "remote", **own, "dev": "dev", "ttl": "ttl hoplimit hlim"}
    return LinkType(
        noun=noun,
        native="tunnel",
        settings=_settings,
        fields=(*words,),
        check=_check,
        required={"local": "`local ADDRESS`", "remote": "`remote ADDRESS`"},
        words=words,
        usage=" ".join(filter(None, ["local ADDRESS remote ADDRESS", usage, "[dev NAME] [ttl N|inherit]"])),
        needless=("encaplimit none",) if _VERSIONS.get(type) == 6 else ("pmtudisc",),
        lacking=_REFUSED,
        unique=("dev", *own, "local", "remote"),
        claim="ends",
        clash="{0.name} runs from {0.local} to {0.remote}",
        uses=("dev",),
        is_tunnel=True,
        from_linux=functools.partial(_from_linux, type),
        twin="tun",
        mtu=_mtu,
        link_local=_link_local,
        flags="POINTOPOINT,NOARP",
        details=_details,
    )


_VXLAN = _tunnel("vxlan", "a VXLAN", "id VNI dstport PORT", id="id vni", dstport="dstport")

LINK_TYPES = {
    "gre": _tunnel("gre", "a gre tunnel", "[key KEY]", key="key"),
    "ip6gre": _tunnel("ip6gre", "an ip6gre tunnel", "[key KEY]", key="key"),
    "ipip": _tunnel("ipip", "an ipip tunnel"),
    "sit": _tunnel("sit", "a sit tunnel", f"[mode {'|'.join(_MODES['sit'])}]", mode="mode"),
    "ip6tnl": _tunnel("ip6tnl", "an ip6tnl tunnel", f"[mode {'|'.join(_MODES['ip6tnl'])}]", mode="mode"),
    "vxlan": evolve(
        _VXLAN,
        native="vxlan",
        required={
            **_VXLAN.required,
            "id": "`id VNI`",
            "dstport": "`dstport 4789`, or Linux's default of 8472",
        },
        needless=("nolearning", "df set"),
        lacking=_REFUSED
        | {"group learning": "a VXLAN has one `remote`; make others on the twins, with `ip`"},
        twin="tap",
        flags="BROADCAST,MULTICAST",
    ),
}
