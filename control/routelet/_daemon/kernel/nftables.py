"""Finds the nftables chains that transit must meet in the kernel."""

import fnmatch
import struct
from collections.abc import Iterator

from routelet._daemon.kernel.findings import Findings
from routelet._daemon.kernel.netlink import HEADER, Netlink, attributes, text

NETLINK_NETFILTER, NFNLGRP_NFTABLES = 12, 7
TRANSIT_HOOKS = {0: "prerouting", 2: "forward", 4: "postrouting"}

_GET_TABLES, _GET_CHAINS = 0xA01, 0xA04
_GENERAL_HEADER = bytes(4)  # struct nfgenmsg, which starts with a family
_FAMILIES = {1: "inet", 2: "ip", 3: "arp", 5: "netdev", 10: "ip6"}
_RULE_FAMILIES = {"ip": "inet", "ip6": "inet6"}
_DEVICE_HOOKS = {("netdev", 0): "iif", ("netdev", 1): "oif", ("inet", 5): "iif"}  # ingress and egress

# Attributes of a table, of a chain, of its hook, and of the hook's list of devices.
_TABLE, _FLAGS = 1, 2
_NAME, _HOOK, _POLICY, _RULES = 3, 4, 5, 6
_HOOK_NUMBER, _DEVICE, _DEVICES = 1, 3, 4
_PREFIX = 2
_DORMANT, _DROP = 0x1, 0


def find(netlink: Netlink, findings: Findings) -> None:
    tables = _dump(netlink, _GET_TABLES)
    dormant = {(family, table[_TABLE]) for family, table in tables if _number(table[_FLAGS]) & _DORMANT}
    for family, chain in _dump(netlink, _GET_CHAINS):
        if _HOOK not in chain or (family, chain[_TABLE]) in dormant:
            continue
        if not _number(chain[_RULES]) and _number(chain[_POLICY]) != _DROP:
            continue
        hook = dict(attributes(chain[_HOOK]))
        number = _number(hook[_HOOK_NUMBER])
        what = f"the nftables chain `{family} {text(chain[_TABLE])} {text(chain[_NAME])}`"
        if family == "arp":
            findings.kernel_arp.update(findings.twins)
        elif side := _DEVICE_HOOKS.get((family, number)):
            for twin in _hooked(hook, findings.twins):
                findings.divert(f"{what} filters there", own=False, **{side: twin})
            findings.warnings += (
                f"the port on {device} bypasses {what}; hook the chain to the interface's name instead"
                for device in _hooked(hook, findings.ports)
                if device not in findings.twins
            )
        elif number in TRANSIT_HOOKS and findings.vrf:  # the data plane runs the main namespace's
            findings.divert(
                f"{what} is on the {TRANSIT_HOOKS[number]} hook", family=_RULE_FAMILIES.get(family)
            )


def _dump(netlink: Netlink, kind: int) -> Iterator[tuple[str, dict[int, bytes]]]:
    for raw in netlink.dump_raw(kind, _GENERAL_HEADER):
        if family := _FAMILIES.get(raw[HEADER.size]):
            yield family, dict(attributes(raw[HEADER.size + len(_GENERAL_HEADER) :]))


def _number(value: bytes) -> int:
    return int(struct.unpack("!I", value)[0])


def _hooked(hook: dict[int, bytes], names: tuple[str, ...]) -> list[str]:
    devices = attributes(hook[_DEVICES]) if _DEVICES in hook else [(_DEVICE, hook.get(_DEVICE, b""))]
    patterns = [text(name) + "*" * (kind == _PREFIX) for kind, name in devices]
    return [name for pattern in patterns for name in fnmatch.filter(names, pattern)]
