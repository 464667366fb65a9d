"""The kernel's macvlans on twins. VRRP's daemons need real ones, which have parents and protodown.

A macvlan has no descriptor: its frames pass through its parent's TAP.
"""

from pyroute2.netlink import NLM_F_CREATE, NLM_F_EXCL
from pyroute2.netlink.rtnl import RTM_NEWLINK
from pyroute2.netlink.rtnl.ifinfmsg import ifinfmsg

from routelet._daemon.kernel.devices import kind_of
from routelet._daemon.kernel.netlink import PROTOCOL, Message, Request, message
from routelet.model import Interface
from routelet.model._link_type import MACVLAN_MODES


def lower_of(link: Message) -> int:
    """The index of the device that it is stacked on, or 0 if there is none in this namespace."""
    return 0 if link.get_attr("IFLA_LINK_NETNSID") is not None else int(link.get_attr("IFLA_LINK", 0))


def parent_of(link: Message | None) -> int:
    """The same for a macvlan that the data plane can follow, and 0 for any other device."""
    if not link or kind_of(link) != "macvlan":
        return 0
    return lower_of(link) if link.get(("linkinfo", "data", "macvlan_mode")) in MACVLAN_MODES else 0


def is_ours(link: Message) -> bool:
    """Ours outlive a restart, so their group marks them."""
    return kind_of(link) == "macvlan" and link.get_attr("IFLA_GROUP") == PROTOCOL


def creation(macvlan: Interface, parent: int) -> Request:
    """In any other mode, it would take the other routers' advertisements away from its parent."""
    data = {"attrs": [["IFLA_MACVLAN_MODE", "bridge"]]}
    attributes = {
        "IFLA_IFNAME": macvlan.name,
        "IFLA_LINK": parent,
        "IFLA_ADDRESS": macvlan.mac,
        "IFLA_GROUP": PROTOCOL,
        "IFLA_LINKINFO": {"attrs": [["IFLA_INFO_KIND", "macvlan"], ["IFLA_INFO_DATA", data]]},
    }
    return Request(RTM_NEWLINK, message(ifinfmsg, attributes), NLM_F_CREATE | NLM_F_EXCL)
