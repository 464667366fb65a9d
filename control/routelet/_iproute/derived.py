"""Tells which lines of `ip route show` a router makes for itself, without parsing them."""

import re
from collections.abc import Callable

_KERNEL = re.compile(r"\bproto\s+(?:kernel|2)(?!\S)")
_OF_AN_ADDRESS = re.compile(r"(?:local|broadcast|multicast|anycast|(?:unicast\s+)?fe80::/64)\s")
_SYSTEM = re.compile(r"\bowner\s+system(?!\S)")
_TABLE = re.compile(r"(?<!\S)table\s+(\S+)")
_HOME_TABLES = ("main", "254", "local", "255")


def is_local(line: str) -> bool:
    """Whether it is one of the kernel's local, broadcast, multicast or link-local routes."""
    return bool(_OF_AN_ADDRESS.match(line) and _KERNEL.search(line))


def is_connected(line: str, is_vrf_table: Callable[[str], bool]) -> bool:
    """Whether it can follow from an address. In a policy table, a route of protocol kernel is a copy."""
    if _SYSTEM.search(line):
        return True
    table = _TABLE.search(line)
    return bool(_KERNEL.search(line)) and (not table or table[1] in _HOME_TABLES or is_vrf_table(table[1]))
