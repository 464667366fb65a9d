"""Divides an frr.conf among several FRRs, for a kernel on which each VRF must have a namespace.

There a VRF's FRR knows it as the default one. So it gets the VRF's lines with `vrf NAME` taken out, and those
that any VRF may use, such as route maps.
"""

import re
from collections.abc import Collection, Sequence

from routelet.model import ConfigError

_EVERY = object()
_NAMED = re.compile(r"(?:^|\s)vrf\s+(\S+)")
_TEXT = re.compile(r"[!#]|(neighbor \S+ )?description ")
_VRF_BLOCK = re.compile(r"vrf \S+$")
_OWN_BLOCK = re.compile(r"(router|peer) |interface lo$")
_OWN_LINE = re.compile(r"(ip|ipv6) (route|protocol|router-id) ")
_COMMON = re.compile(
    r"(interface|route-map|key chain|profile|frr|hostname|log|debug|line|(ipv6 )?access-list|"
    r"(ip|ipv6) prefix-list|bgp (as-path access-list|\S*community-list|route-map)) |bfd$"
)
_LEAKS = re.compile(r"import vrf |.* nexthop-vrf |(import|export) vpn$")


def share_of(text: str, vrf: str | None, source: str) -> str:
    """The configuration for one VRF's FRR, or with None for the main one. Every line keeps its number."""
    kept = []
    block: object = None  # whose lines these are
    in_vrf_block = False
    for number, line in enumerate(text.split("\n"), 1):
        words = " ".join(line.split())
        if _TEXT.match(words):
            kept.append(line if block in (vrf, _EVERY) else "!")
            continue
        if _LEAKS.match(words):
            raise ConfigError(
                f"{source}:{number}: `{words}`: FRR can leak routes only with the kernel's vrf driver; "
                "leak them with the router's routes.add"
            )
        named = found[1] if (found := _NAMED.search(words)) and found[1] != "default" else None
        ends_vrf_block = in_vrf_block and words in ("exit", "exit-vrf")
        if _VRF_BLOCK.match(words) or _OWN_BLOCK.match(words) or ends_vrf_block:
            block, in_vrf_block = named, bool(_VRF_BLOCK.match(words))
        elif _COMMON.match(words):
            block, in_vrf_block = _EVERY, False
        elif _OWN_LINE.match(words) and not in_vrf_block:
            block = named
        is_kept = block in (vrf, _EVERY) and not ends_vrf_block
        kept.append((_NAMED.sub("", line).rstrip() or "!") if is_kept else "!")
    return "\n".join(kept)


def addressed(commands: Sequence[str], apart: Collection[str]) -> tuple[str | None, list[str]]:
    """Which of the VRFs `apart` a vtysh session is about, if any, and its commands for that one's FRR."""
    names = (found[1] for each in commands if not _TEXT.match(each) and (found := _NAMED.search(each)))
    if not (vrf := next((name for name in names if name in apart), None)):
        return None, [*commands]
    plain = (each if _TEXT.match(each) else _NAMED.sub("", each) for each in commands)
    return vrf, [each for each in plain if each not in ("", "exit-vrf")]
