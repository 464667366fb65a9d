"""Finds the filters and shapers that `tc` has put on the twins."""

import struct
from collections.abc import Mapping

from pyroute2.netlink.rtnl import RTM_GETQDISC, RTM_GETTFILTER

from routelet._daemon.kernel.findings import Findings
from routelet._daemon.kernel.netlink import HEADER, Netlink, attributes, text

_MESSAGE = struct.Struct("4xiII4x")  # struct tcmsg: device, handle and parent
_KIND = 1
_ROOT, _INGRESS, _EGRESS = 0xFFFF_FFFF, 0xFFFF_FFF2, 0xFFFF_FFF3
# The qdiscs that only hold filters: where those hang, and the selector for the packets that pass there.
_HOLDERS = {"ingress": {_INGRESS: "iif"}, "clsact": {_INGRESS: "iif", _EGRESS: "oif"}}


def find(netlink: Netlink, names: Mapping[int, str], findings: Findings) -> None:
    for raw in netlink.dump_raw(RTM_GETQDISC, _MESSAGE.pack(0, 0, 0)):
        index, handle, parent = _MESSAGE.unpack_from(raw, HEADER.size)
        twin = names.get(index)
        if not handle or twin not in findings.twins:  # a device's default qdisc has no handle
            continue
        kind = text(dict(attributes(raw[HEADER.size + _MESSAGE.size :]))[_KIND])
        places = _HOLDERS.get(kind, {handle: "oif"}).items()
        sides = [side for at, side in places if netlink.dump_raw(RTM_GETTFILTER, _MESSAGE.pack(index, 0, at))]
        for side in sides:
            findings.divert(f"its {kind} qdisc has a tc filter", own=False, **{side: twin})
        if parent == _ROOT and not sides:
            findings.warnings.append(
                f"the {kind} qdisc on {twin} shapes only what the kernel sends, since the data plane "
                "bypasses it; shape transit on the device under an af_packet port"
            )
