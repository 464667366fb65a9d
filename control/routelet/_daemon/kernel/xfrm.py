"""Finds the traffic that IPsec policies select."""

import socket
import struct
from ipaddress import ip_network
from typing import Any

from routelet._daemon.kernel.findings import Findings
from routelet._daemon.kernel.netlink import HEADER, Netlink, Request, attributes

NETLINK_XFRM, XFRMNLGRP_EXPIRE, XFRMNLGRP_POLICY = 6, 2, 4

_GET_POLICY, _GET_DEFAULT = 0x15, 0x28
# struct xfrm_userpolicy_info: the selector's addresses, family, lengths and protocol; direction and action.
_POLICY = struct.Struct("16s16s8xHBBB115xBB6x")
_IN, _OUT, _FORWARD = range(3)  # those of single sockets come after these
_BLOCK = 1
_TEMPLATE, _INTERFACE_ID = 5, 31


def find(netlink: Netlink, findings: Findings) -> None:
    defaults = netlink.ask(Request(_GET_DEFAULT, bytes(4)))[HEADER.size :]  # for in, fwd and out
    if _BLOCK in defaults[:3]:
        findings.divert("XFRM blocks what no policy allows", own=defaults[2] == _BLOCK)
    if defaults[0] == _BLOCK:
        findings.forbid_unwrapping()
    for raw in netlink.dump_raw(_GET_POLICY, b""):
        dst, src, family, dst_length, src_length, protocol, direction, action = _POLICY.unpack_from(
            raw, HEADER.size
        )
        found = dict(attributes(raw[HEADER.size + _POLICY.size :]))
        if direction > _FORWARD or _INTERFACE_ID in found or not (action == _BLOCK or _TEMPLATE in found):
            continue
        size = 4 if family == socket.AF_INET else 16
        selectors: dict[str, Any] = {
            key: ip_network((address[:size], length), strict=False)
            for key, address, length in (("src", src, src_length), ("dst", dst, dst_length))
        }
        # XFRM and rules skip different extension headers, so in IPv6 the protocol is not compared.
        selectors["ipproto"] = protocol if size == 4 else None
        findings.divert(None, own=direction == _OUT, **selectors)
        if direction == _IN:
            findings.forbid_unwrapping(**selectors)
