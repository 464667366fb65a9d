"""Tells which lines of `ip route show` a router makes for itself, without parsing them.

iproute2 marks them with `proto kernel`. BusyBox prints no protocol, so there they are known by their form.
"""

import re
from collections.abc import Callable

_KERNEL = re.compile(r"\bproto\s+(?:kernel|2)(?!\S)")
_PROTOCOL = re.compile(r"(?<!\S)proto\s")
_OF_AN_ADDRESS = re.compile(r"(?:local|broadcast|multicast|anycast|(?:unicast\s+)?fe80::/64)\s")
_UNMARKED_LOCAL = re.compile(
    r"(?:local|broadcast)\s.*\s(?:src\s|metric\s+0\b)|(?:multicast|anycast)\s"
    r"|(?:fe80::/64|ff00::/8)\s+dev\s.*\smetric\s+256\b"
    r"|unreachable\s+default\s+dev\s+lo\s.*\bmetric\s+-1\b"  # how old kernels show an IPv6 table's root
)
_UNMARKED_CONNECTED = re.compile(
    r"\S+\s+dev\s+\S+(?:\s+table\s+\S+)?\s+(?:scope\s+link\s+src\s|metric\s+256\b)"
)
_SYSTEM = re.compile(r"\bowner\s+system(?!\S)")
_TABLE = re.compile(r"(?<!\S)table\s+(\S+)")
_HOME_TABLES = ("main", "254", "local", "255")


def has_protocol(line: str) -> bool:
    return bool(_PROTOCOL.search(line))


def is_system(line: str) -> bool:
    """Whether routelet lists it as one that it derived."""
    return bool(_SYSTEM.search(line))


def is_local(line: str) -> bool:
    """Whether it is one of the kernel's local, broadcast, multicast or link-local routes."""
    return bool(_OF_AN_ADDRESS.match(line) and _KERNEL.search(line))


def looks_local(line: str) -> bool:
    """Whether BusyBox would print such a route so."""
    return bool(_UNMARKED_LOCAL.match(line))


def is_connected(line: str, is_vrf_table: Callable[[str], bool]) -> bool:
    """Whether it can follow from an address. In a policy table, a route of protocol kernel is a copy."""
    return is_system(line) or (bool(_KERNEL.search(line)) and _is_at_home(line, is_vrf_table))


def looks_connected(line: str, is_vrf_table: Callable[[str], bool]) -> bool:
    """Whether BusyBox would print a connected route so."""
    return (
        bool(_UNMARKED_CONNECTED.match(line)) and not has_protocol(line) and _is_at_home(line, is_vrf_table)
    )


def _is_at_home(line: str, is_vrf_table: Callable[[str], bool]) -> bool:
    table = _TABLE.search(line)
    return not table or table[1] in _HOME_TABLES or is_vrf_table(table[1])
