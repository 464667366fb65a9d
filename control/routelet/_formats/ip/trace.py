"""`trace` and `ip route get`: the words that describe a packet."""

from itertools import islice

from routelet import packet
from routelet._formats.ip import values
from routelet._formats.ip.requests import Follow, split
from routelet._formats.ip.words import (
    Fields,
    Grammar,
    Reader,
    UsageError,
    Words,
    refused,
    require,
    sets,
    takes,
)
from routelet.model import _convert, _names
from routelet.model._convert import IPAddress

_EXPERIMENTAL = 253  # an IP protocol that means nothing (RFC 3692)


def _host(word: str) -> IPAddress:
    # `ip route get 1` is a common way to ask for the default route.
    prefix = values.loose_prefix(word if "/" in word or ":" in word else f"{word}/32")
    if prefix is None:
        raise ValueError(f"{word!r} is not an IP address")
    return prefix.ip


_WORDS: dict[str, Reader] = {
    "to": takes("dst", _host),
    "from": takes("src", _convert.address),
    "iif": takes("iif"),
    "oif dev": takes("oif"),
    "vrf": takes("vrf"),
    "mark fwmark": takes("fwmark", _convert.u32),
    "tos dsfield": takes("tos", values.tos),
    "dscp": takes("tos", lambda word: _convert.named_number(word, _names.DSCP, 63) << 2),
    "ipproto": takes("ipproto", _convert.ip_protocol),
    "sport": takes("sport"),
    "dport": takes("dport"),
    "flowlabel": takes("flowlabel"),
    "ttl": takes("ttl"),
    "size": takes("size", lambda word: _convert.integer(word, 20, 65_000)),
    "df": sets(df=True),
    "uid as notify connected": refused(),
}
_TRACE = Grammar(_WORDS, bare=_WORDS["to"])
_GET = Grammar(_WORDS | {"fibmatch": sets(view="fibmatch")}, bare=_WORDS["to"])


def _sender(words: Words, iif: str, dst: IPAddress) -> IPAddress:
    """Another host on the interface's network, for a packet that was given no source."""
    own = [address.address for address in words.context.current("addresses") if address.dev == iif]
    for address in own:
        if address.version == dst.version and not address.is_link_local:
            for host in islice(address.network.hosts(), len(own) + 2):
                if host != dst and all(host != other.ip for other in own):
                    return _convert.address(host)
    raise UsageError(f"{iif} has no network to take a sender from; add `from ADDRESS`")


def _follow(words: Words, fields: Fields, view: str) -> Follow:
    require(fields, "a packet", dst="a destination address")
    values.family(words, [fields["dst"]])
    where = {"iif": "lo"} | split(fields, "iif", "oif", "vrf", "fwmark")
    if "src" not in fields and where["iif"] != "lo":
        fields["src"] = _sender(words, where["iif"], fields["dst"])
    view, size = fields.pop("view", view), fields.pop("size", 0)
    # Without a protocol or ports, the packet is one that no rule for either can match, as in Linux.
    ported = "sport" in fields or "dport" in fields
    fields.setdefault("ipproto", "udp" if ported else _EXPERIMENTAL)
    if fields["ipproto"] in ("icmp", "ipv6-icmp"):
        fields["icmp_type"] = 8 if fields["ipproto"] == "icmp" else 128
    padding = max(size - len(bytes(packet.ip(**fields))), 0)
    return Follow(packet.ip(**fields, payload=bytes(padding)), where, view)


def trace(words: Words) -> Follow:
    return _follow(words, _TRACE.read(words), "trace")


def get(words: Words) -> Follow:
    return _follow(words, _GET.read(words), "get")
