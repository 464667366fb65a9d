"""Finds the management network in a seed's network-config, of version 1 or 2: its first Ethernet device."""

from ipaddress import ip_network
from typing import Any, Literal

from msgspec import Struct, convert

from routelet_guest.settings import Management

_DEFAULT_ROUTES = ("default", "0.0.0.0/0", "::/0")


class _Subnet(Struct):
    address: str | None = None
    netmask: str | int | None = None
    gateway: str | None = None
    dns_nameservers: list[str] = []


class _Entry(Struct):
    type: str
    mac_address: str | None = None
    subnets: list[_Subnet] = []
    address: str | list[str] = []


class _Match(Struct):
    macaddress: str | None = None


class _Route(Struct):
    to: str
    via: str | None = None


class _Nameservers(Struct):
    addresses: list[str] = []


class _Ethernet(Struct):
    match: _Match | None = None
    addresses: list[str] = []
    gateway4: str | None = None
    gateway6: str | None = None
    routes: list[_Route] = []
    nameservers: _Nameservers | None = None


class _Network(Struct):
    version: Literal[1, 2]
    config: list[_Entry] = []
    ethernets: dict[str, _Ethernet] = {}


def management(document: dict[str, Any]) -> Management | None:
    given = document.get("network", document)
    if given in ({}, {"config": "disabled"}):
        return None
    network = convert(given, _Network)
    if network.version == 1:
        return _from_entries(network.config)
    return next(map(_from_ethernet, network.ethernets.values()), None)


def ignored(document: dict[str, Any]) -> list[str]:
    """The keys of a version 2 device that do nothing here, which may be misspelt ones."""
    device: dict[str, Any] = next(iter(document.get("network", document).get("ethernets", {}).values()), {})
    return [
        f"the NIC's {key}" for key in device if key not in (*_Ethernet.__struct_fields__, "dhcp4", "dhcp6")
    ]


def _from_entries(entries: list[_Entry]) -> Management | None:
    if not (first := next((entry for entry in entries if entry.type == "physical"), None)):
        return None
    dns = [server for subnet in first.subnets for server in subnet.dns_nameservers]
    for entry in entries:
        if entry.type == "nameserver":
            dns += [entry.address] if isinstance(entry.address, str) else entry.address
    return Management(
        nic=first.mac_address,
        addresses=tuple(_with_length(each.address, each.netmask) for each in first.subnets if each.address),
        gateways=tuple(subnet.gateway for subnet in first.subnets if subnet.gateway),
        dns=tuple(dns),
    )


def _with_length(address: str, netmask: str | int | None) -> str:
    if netmask is None or "/" in address:
        return address
    return f"{address}/{ip_network(f'0.0.0.0/{netmask}').prefixlen if '.' in str(netmask) else netmask}"


def _from_ethernet(ethernet: _Ethernet) -> Management:
    routed = [route.via for route in ethernet.routes if route.to in _DEFAULT_ROUTES]
    return Management(
        nic=ethernet.match.macaddress if ethernet.match else None,
        addresses=tuple(ethernet.addresses),
        gateways=tuple(filter(None, (ethernet.gateway4, ethernet.gateway6, *routed))),
        dns=tuple(ethernet.nameservers.addresses if ethernet.nameservers else ()),
    )
