"""Hearing that the kernel has changed, without hearing FRR fill its tables."""

import ctypes
import errno
import socket
import struct
from collections.abc import Iterable, Iterator

from pyroute2.netlink import NLM_F_REPLACE, rtnl

from routelet._daemon.kernel.foreign_routes import PROTOCOL_AT
from routelet._daemon.kernel.netlink import HEADER, PROTOCOL, attributes
from routelet._daemon.kernel.route_message import KERNEL_PROTOCOL
from routelet._daemon.kernel.routes import IGNORED_PROTOCOLS
from routelet._engine.fpm_decoder import split_except

_RTM_NEWNEXTHOP, _RTM_DELNEXTHOP = 104, 105
_INDEX = struct.Struct("i")
_NETCONFA_IFINDEX, _RTA_OIF = 1, 4
_NEXTHOP_PROTOCOL_AT = HEADER.size + 2
# Links, neighbours and tc; addresses, routes, rules and sysctls of IPv4, and of IPv6; next-hop objects.
ROUTE_GROUPS = (1, 3, 4, 5, 7, 8, 24, 9, 11, 19, 25, 32)
_KINDS = {
    **dict.fromkeys((rtnl.RTM_NEWLINK, rtnl.RTM_DELLINK), "links"),
    **dict.fromkeys((rtnl.RTM_NEWADDR, rtnl.RTM_DELADDR), "addresses"),
    **dict.fromkeys((rtnl.RTM_NEWNEIGH, rtnl.RTM_DELNEIGH), "neighbours"),
    **dict.fromkeys((rtnl.RTM_NEWROUTE, rtnl.RTM_DELROUTE), "routes"),
    **dict.fromkeys((rtnl.RTM_NEWRULE, rtnl.RTM_DELRULE), "rules"),
    **dict.fromkeys((_RTM_NEWNEXTHOP, _RTM_DELNEXTHOP), "nexthops"),
    **dict.fromkeys(
        (rtnl.RTM_NEWQDISC, rtnl.RTM_DELQDISC, rtnl.RTM_NEWTFILTER, rtnl.RTM_DELTFILTER), "filters"
    ),
    rtnl.RTM_NEWNETCONF: "settings",
}
_MARKS = {rtnl.RTM_DELADDR: 11, rtnl.RTM_DELNEIGH: 12, rtnl.RTM_DELRULE: 21}  # the protocol's attribute

_SO_ATTACH_FILTER = 26
_LOAD_WORD, _LOAD_HALF, _LOAD_BYTE, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x28, 0x30, 0x15, 0x06
_TYPE_AT, _PORT_AT = 4, 12


def _filter(own_port: int) -> list[tuple[int, int, int, int]]:
    """Classic BPF that drops the echoes of our own changes, and the routes of ignored protocols.

    An instruction is a code, how many to skip if true and if false, and a constant. Loads are big-endian.
    """
    count = len(IGNORED_PROTOCOLS)
    return [
        (_LOAD_WORD, 0, 0, _PORT_AT),
        (_JUMP_IF_EQUAL, count + 5, 0, socket.htonl(own_port)),
        (_LOAD_HALF, 0, 0, _TYPE_AT),
        (_JUMP_IF_EQUAL, 1, 0, socket.htons(rtnl.RTM_NEWROUTE)),
        (_JUMP_IF_EQUAL, 0, count + 1, socket.htons(rtnl.RTM_DELROUTE)),
        (_LOAD_BYTE, 0, 0, PROTOCOL_AT),
        *((_JUMP_IF_EQUAL, count - at, 0, protocol) for at, protocol in enumerate(IGNORED_PROTOCOLS)),
        (_RETURN, 0, 0, 0xFFFF_FFFF),
        (_RETURN, 0, 0, 0),
    ]


def deletes_an_export(raw: bytes) -> bool:
    """Whether a notice says that a program has deleted something of ours."""
    _, kind, _, _, port = HEADER.unpack_from(raw)
    if kind == rtnl.RTM_DELROUTE:
        return bool(port) and raw[PROTOCOL_AT] == PROTOCOL
    return bool(port) and kind in _MARKS and struct.pack("HHB", 5, _MARKS[kind], PROTOCOL) in raw


def device_of_notice(kind: str, raw: bytes) -> int | None:
    """The index of the one device that it concerns. Of routes, only the kernel's own have such a thing."""
    if kind in ("links", "addresses"):
        return int(_INDEX.unpack_from(raw, HEADER.size + 4)[0])
    if kind == "settings":
        value = dict(attributes(raw[HEADER.size + 4 :])).get(_NETCONFA_IFINDEX)
    elif (
        kind == "routes"
        and raw[PROTOCOL_AT] == KERNEL_PROTOCOL
        and not HEADER.unpack_from(raw)[2] & NLM_F_REPLACE
    ):
        value = dict(attributes(raw[HEADER.size + 12 :])).get(_RTA_OIF)
    else:
        return None
    return int(_INDEX.unpack(value)[0]) if value else None


class Notices:
    """Belongs to the namespace that it is made in."""

    def __init__(self, protocol: int, groups: Iterable[int], own_port: int) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, protocol)
        self._routing = protocol == socket.NETLINK_ROUTE
        if self._routing:
            program = _filter(own_port)
            code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
            self._socket.setsockopt(
                socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(program), ctypes.addressof(code))
            )
        try:
            self._socket.bind((0, sum(1 << group - 1 for group in groups)))
        except OSError:
            self._socket.close()
            raise

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def read(self) -> Iterator[tuple[str, bytes]]:
        """The kind and the bytes of each waiting notice. The kind "overrun" means that some were lost."""
        while True:
            try:
                data = self._socket.recv(1 << 16)
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                yield "overrun" if self._routing else "filters", b""
                continue
            for raw in split_except(data, ()):
                kind = _KINDS.get(HEADER.unpack_from(raw)[1]) if self._routing else "filters"
                if kind and (kind != "nexthops" or raw[_NEXTHOP_PROTOCOL_AT] not in IGNORED_PROTOCOLS):
                    yield kind, raw
