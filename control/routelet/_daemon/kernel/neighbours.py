"""Exports permanent neighbours to the twins, and finds those that other programs put there."""

from collections.abc import Iterable

from pyroute2.netlink import NLM_F_CREATE, NLM_F_REPLACE
from pyroute2.netlink.rtnl import RTM_DELNEIGH, RTM_GETNEIGH, RTM_NEWNEIGH
from pyroute2.netlink.rtnl.ndmsg import NUD_PERMANENT, ndmsg

from routelet._daemon.kernel.links import Links
from routelet._daemon.kernel.netlink import FAMILIES, PROTOCOL, Message, Netlink, Request, message, refusals
from routelet.model import Neighbour
from routelet.model._convert import IPAddress


def reconcile(
    netlink: Netlink, links: Links, model: Iterable[Neighbour], warnings: list[str]
) -> list[Neighbour]:
    """Gives the other programs' permanent neighbours that `model` lacks."""
    wanted = {
        (each.dst, each.dev): Neighbour(dst=each.dst, dev=each.dev, lladdr=each.lladdr)
        for each in model
        if each.dev in links.interfaces
    }
    ours: dict[tuple[IPAddress, str], Neighbour] = {}
    theirs: dict[tuple[IPAddress, str], Neighbour] = {}
    for entry in netlink.dump(RTM_GETNEIGH, ndmsg()):
        dev, lladdr = links.names.get(entry["ifindex"]), entry.get_attr("NDA_LLADDR")
        if dev and lladdr and entry["state"] & NUD_PERMANENT and entry["family"] in FAMILIES.values():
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


def _encode(neighbour: Neighbour, links: Links) -> Message:
    return message(
        ndmsg,
        {"NDA_DST": str(neighbour.dst), "NDA_LLADDR": neighbour.lladdr, "NDA_PROTOCOL": PROTOCOL},
        family=FAMILIES[neighbour.dst.version],
        ifindex=links.index(neighbour.dev),
        state=NUD_PERMANENT,
    )
