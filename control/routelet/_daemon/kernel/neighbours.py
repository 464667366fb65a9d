"""Exports permanent neighbours to the twins, and finds those that other programs put there."""

import socket
import struct
from collections.abc import Iterable

from pyroute2.netlink import NLM_F_CREATE, NLM_F_REPLACE
from pyroute2.netlink.rtnl import RTM_DELNEIGH, RTM_GETNEIGH, RTM_NEWNEIGH
from pyroute2.netlink.rtnl.ndmsg import NTF_EXT_LEARNED, NTF_PROXY, NUD_NOARP, NUD_PERMANENT, ndmsg

from routelet._daemon.kernel.findings import Findings
from routelet._daemon.kernel.links import Links
from routelet._daemon.kernel.netlink import (
    FAMILIES,
    HEADER,
    PROTOCOL,
    Message,
    Netlink,
    Request,
    decode,
    message,
    refusals,
)
from routelet.model import Interface, Neighbour
from routelet.model._convert import IPAddress

_STATE = struct.Struct("8xHBB")  # struct ndmsg: state, flags and type
_RTN_MULTICAST = 5


def reconcile(
    netlink: Netlink, links: Links, model: Iterable[Neighbour], warnings: list[str]
) -> list[Neighbour]:
    """Gives the other programs' static neighbours that `model` lacks."""
    wanted = {
        (each.dst, each.dev): Neighbour(dst=each.dst, dev=each.dev, lladdr=each.lladdr)
        for each in model
        if each.dev in links.interfaces
    }
    ours: dict[tuple[IPAddress, str], Neighbour] = {}
    theirs: dict[tuple[IPAddress, str], Neighbour] = {}
    for raw in filter(_may_be_static, netlink.dump_raw(RTM_GETNEIGH, ndmsg())):
        entry = decode(ndmsg, raw)
        dev, lladdr = links.names.get(entry["ifindex"]), entry.get_attr("NDA_LLADDR")
        if (
            dev
            and lladdr
            and entry["family"] in FAMILIES.values()
            and _is_static(entry, links.interfaces.get(dev))
        ):
            found = Neighbour(dst=entry.get_attr("NDA_DST"), dev=dev, lladdr=lladdr)
            (ours if entry.get_attr("NDA_PROTOCOL") == PROTOCOL else theirs)[found.dst, dev] = found

    netlink.send([Request(RTM_DELNEIGH, _encode(ours[key], links)) for key in ours.keys() - wanted.keys()])
    additions = [
        Request(
            RTM_NEWNEIGH,
            _encode(each, links),
            NLM_F_CREATE | NLM_F_REPLACE,
            f"the neighbour {each.dst} on {each.dev}",
        )
        for key, each in wanted.items()
        if each not in (ours.get(key), theirs.get(key))
    ]
    warnings += refusals(additions, netlink.send(additions))
    return [neighbour for key, neighbour in theirs.items() if key not in wanted]


def _may_be_static(raw: bytes) -> bool:
    """It spares the decoding of what the kernel learns, and of the multicast entries that each twin has."""
    state, flags, kind = _STATE.unpack_from(raw, HEADER.size)
    return bool(
        state & NUD_PERMANENT or flags & NTF_EXT_LEARNED or (state & NUD_NOARP and kind != _RTN_MULTICAST)
    )


def _is_static(entry: Message, twin: Interface | None) -> bool:
    """Whether a program made it, and the kernel never asks whether it still holds."""
    if entry["state"] & NUD_PERMANENT:
        return True
    if not twin or not twin._type.is_ethernet:
        return False
    # The kernel makes `noarp` entries itself, for groups and broadcasts, and on a device with ARP off.
    lladdr = entry.get_attr("NDA_LLADDR")
    automatic = int(lladdr[:2], 16) & 1 or lladdr == twin.mac
    return bool(entry["state"] & NUD_NOARP or entry["flags"] & NTF_EXT_LEARNED) and not automatic


def find_proxies(netlink: Netlink, links: Links, findings: Findings) -> None:
    """A host confirms an IPv6 neighbour by unicast, which for a proxied address looks like transit."""
    for entry in netlink.dump(RTM_GETNEIGH, message(ndmsg, family=FAMILIES[6], flags=NTF_PROXY)):
        if dev := links.names.get(entry["ifindex"]):
            findings.divert(None, iif=dev, dst=entry.get_attr("NDA_DST"), ipproto=socket.IPPROTO_ICMPV6)


def _encode(neighbour: Neighbour, links: Links) -> Message:
    return message(
        ndmsg,
        {"NDA_DST": str(neighbour.dst), "NDA_LLADDR": neighbour.lladdr, "NDA_PROTOCOL": PROTOCOL},
        family=FAMILIES[neighbour.dst.version],
        ifindex=links.index(neighbour.dev),
        state=NUD_PERMANENT,
    )
