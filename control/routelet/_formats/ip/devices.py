"""Reads an entry of `ip addr` or `ip -d addr`."""

import re
from collections.abc import Mapping
from ipaddress import IPv6Address
from itertools import pairwise

from attrs import frozen

from routelet.model import InvalidError, _convert
from routelet.model._convert import IPInterface
from routelet.model._link import eui64_link_local
from routelet.model._link_type import MACVLAN_MODES
from routelet.model._value import convert

HEADING = re.compile(r"[0-9]+:\s+(?P<name>[^\s@]+?)(?:@(?P<under>\S+))?:\s+<(?P<flags>[^>]*)>")

_ADDRESS = re.compile(r"inet6?\s+(?P<local>\S+)(?:\s+peer\s+(?P<peer>\S+))?(?P<flags>.*)")


@frozen(kw_only=True)
class Link:
    """A Linux device. `kind` is "ether", "vrf", or a type of interface, which routelet may lack."""

    name: str
    kind: str
    up: bool
    mtu: int | None
    master: str | None
    parent: str | None
    vlan: int | None
    table: int | None
    mac: str | None
    details: Mapping[str, Mapping[str, str]]  # by each line's first word, the word after each other
    addresses: tuple[IPInterface, ...]
    leased: tuple[IPInterface, ...]  # those of `addresses` that would expire


def _number(pattern: str, text: str) -> int | None:
    return int(found[1]) if (found := re.search(pattern, text)) else None


def read_link(entry: str) -> Link:
    if not (heading := HEADING.match(entry)):
        raise InvalidError("this is not the output of `ip addr`")
    first, *lines = (line.strip() for line in entry.split("\\") if not line.strip().startswith("alias"))
    details, flags = "\n".join(lines), heading["flags"].split(",")
    if not (hardware := re.search(r"^link/(\S+)(?:\s+((?:\w\w:){5}\w\w))?", details, re.MULTILINE)):
        raise InvalidError(f"{heading['name']} has no link/ line; use `ip -d addr`, without -4, -6 or -br")
    vlan = _number(r"(?m)^vlan\s+protocol\s+802\.1(?:Q|ad)\s+id\s+(\d+)", details)
    if vlan is None and heading["under"] and not re.search(r"(?m)^(vlan|veth|macvlan)\b", details):
        vlan = _number(rf"^(?:{re.escape(heading['under'])}\.|vlan)(\d+)$", heading["name"])
    table = _number(r"(?m)^vrf\s+table\s+(\d+)", details)
    if table is not None or {"NOARP", "MASTER"} <= {*flags}:
        kind = "vrf"
    elif found := re.search(r"(?m)^macvlan\s+mode\s+(\S+)", details):
        kind = "macvlan" if found[1] in MACVLAN_MODES else f"macvlan in mode {found[1]}"
    elif hardware[1] == "ether":
        kind = "vlan" if vlan is not None else "dummy" if "NOARP" in flags else "ether"
    else:
        kind = hardware[1]
    addresses = _addresses(lines, hardware[2])
    return Link(
        name=heading["name"],
        kind=kind,
        up="UP" in flags,
        mtu=_number(r"\smtu\s+(\d+)", first),
        master=found[1] if (found := re.search(r"\smaster\s+(\S+)", first)) else None,
        parent=heading["under"] if kind in ("vlan", "macvlan") else None,
        vlan=vlan,
        table=table,
        mac=hardware[2],
        details={words[0]: dict(pairwise(words[1:])) for words in map(str.split, lines) if words},
        addresses=tuple(addresses),
        leased=tuple(address for address, leased in addresses.items() if leased),
    )


def _addresses(lines: list[str], mac: str | None) -> dict[IPInterface, bool]:
    """Leaves out those that the router makes for itself. A peer is reached by its own route."""
    addresses = {}
    for found in filter(None, map(_ADDRESS.fullmatch, lines)):
        address = convert("addresses", _convert.interface_address, found["local"])
        flags = found["flags"].split()
        if not (address.ip.is_loopback or "temporary" in flags or (mac and address.ip == _link_local(mac))):
            addresses[address] = "dynamic" in flags
    return addresses


def _link_local(mac: str) -> IPv6Address:
    return eui64_link_local(convert("mac", _convert.mac, mac)).ip
