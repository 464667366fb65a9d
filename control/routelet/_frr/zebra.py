"""Reads zebra's selected routes through vtysh.

It reads the plain listing, not JSON, which zebra builds whole in memory at several kilobytes a route.
"""

import functools
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from ipaddress import ip_address
from socket import AF_INET, AF_INET6, inet_pton
from typing import TypeAlias, cast

from routelet._frr.action import Action, Hop
from routelet._protocol import Backend
from routelet.model import RouterError, Vrf

# By table, then by the address, version and length with which a batch's record starts. A route that has a
# source prefix as well has that prefix's text after them.
Tables: TypeAlias = dict[int, dict[bytes, Action]]
KEY_SIZE = 18

_PATIENCE = 600  # seconds
_HEADING = re.compile(r"^(?:IPv[46] unicast )?(?:VRF (\S+))? ?(?:table (\d+))?(?<=\S):$", re.M)
_VRF = re.compile(r"^vrf (\S+) id \d+ table (\d+)", re.M)
_AGE = re.compile(r", \d\d[\d:wdhm]{5,}$", re.M)
# Kernel, connected and local routes do not come by FPM. Each next hop after the first has an indented line.
_SELECTED = re.compile(
    r"^[^KCL\s](?:\[\d+\])?>(.) ([\da-f.:]+)/(\d+)(?: from (\S+))? (?:\[\d+/\d+\] )?(.*(?:\n .*)*)", re.M
)
_HOP = re.compile(r"(?:via ([\da-f.:]+)|is directly connected)(?: \([^)]*\))?, ([^\s,]+)")
_WEIGHT = re.compile(r", weight (\d+)")
_IN_USE = "*qrot"  # installed, queued, rejected, not offloaded, trapped; a duplicate or a backup has none
_REJECTS = {
    "(ICMP unreachable)": "unreachable",
    "(ICMP admin-prohibited)": "prohibit",
    "unreachable": "blackhole",
}
_TUNNELS = {"mpls": re.compile(r", label (?!implicit-null(,|$))"), "srv6": re.compile(r", seg6")}
_PADDING = {4: bytes(12) + b"\4", 6: b"\6"}


class ZebraError(RouterError):
    """zebra could not be asked."""


class Zebra:
    """The one in the namespace of `vrf`, or the main one. `selected` counts what it last listed."""

    def __init__(self, backend: Backend, vrf: str | None, directory: str | None) -> None:
        self.vrf = cast(Vrf, next(iter(backend.select("vrfs", {"name": vrf})))) if vrf else None
        self.selected = 0
        self._options = ["--pathspace", str(self.vrf.netns)] if self.vrf else []
        if directory:
            self._options = ["--vty_socket", directory]

    def routes(self, interfaces: Collection[str], down: Collection[str]) -> Tables:
        vrfs = {name: int(table) for name, table in _VRF.findall(self._ask("show vrf"))}
        scopes = ["table all", *(f"vrf {name}" for name in vrfs)]
        action = functools.cache(lambda flag, lines: _action(flag + lines, interfaces, down))
        tables: Tables = defaultdict(dict)
        for version, word in ((4, "ip"), (6, "ipv6")):
            listing = self._ask(*(f"show {word} route {scope}" for scope in scopes))
            _, *parts = _HEADING.split(_AGE.sub("", listing))
            for vrf, table, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
                tables[int(table) if table else vrfs[vrf]].update(_selected(text, version, action))
        self.selected = sum(map(len, tables.values()))
        return tables

    def _ask(self, *commands: str) -> str:
        words = ["vtysh", *self._options, "--daemon", "zebra", *(f"--command={each}" for each in commands)]
        variables = os.environ | {"VTYSH_HISTFILE": os.devnull}
        try:
            done = subprocess.run(
                words,
                input="",
                capture_output=True,
                errors="replace",
                env=variables,
                timeout=_PATIENCE,
            )
        except OSError as error:
            cause = f"cannot run vtysh: {error.strerror}"
        except subprocess.TimeoutExpired:
            cause = f"zebra did not answer in {_PATIENCE} seconds"
        else:
            if not done.returncode:
                return done.stdout
            cause = "vtysh: " + (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2].rstrip(".")
        whose, scope = (f" in VRF {self.vrf.name}", f"vrf {self.vrf.name} ") if self.vrf else ("", "")
        raise ZebraError(
            f"FRR's routes{whose} were not compared ({cause}); if zebra is running, be root or in the group "
            f"frrvty, and name the place of its socket with `{scope}vty DIRECTORY`"
        )


def _selected(
    text: str, version: int, action: Callable[[str, str], Action]
) -> Iterator[tuple[bytes, Action]]:
    family = AF_INET if version == 4 else AF_INET6
    endings = {str(length): _PADDING[version] + bytes([length]) for length in range(129)}
    for flag, address, length, source, lines in map(re.Match.groups, _SELECTED.finditer(text)):
        key = inet_pton(family, address) + endings[length]
        if source:
            yield key + source.encode(), action(flag, lines)._replace(refusal="source_specific")
        else:
            yield key, action(flag, lines)


def _action(text: str, interfaces: Collection[str], down: Collection[str]) -> Action:
    """Each line is a next hop behind its flag."""
    first, *others = text.split("\n")
    lines = [
        line
        for line in (first, *(other[2:] for other in others))
        if line[:1] in _IN_USE and "(recursive)" not in line and " inactive" not in line
    ]
    hops = []
    for line in lines:
        if hop := _HOP.search(line):
            via, weight = str(ip_address(hop[1])) if hop[1] else "", _WEIGHT.search(line)
            hops.append(Hop(via, hop[2], int(weight[1]) if weight else 1))
    if not hops:
        types = (type for words, type in _REJECTS.items() if any(words in line for line in lines))
        return Action(next(types, "unresolved"))
    refusals = [name for name, mark in _TUNNELS.items() if any(map(mark.search, lines))]
    refusals += ["unknown_interface"] * any(hop.dev not in interfaces for hop in hops)
    return Action.unicast(hops, down)._replace(refusal=next(iter(refusals), ""))
