"""Hearing that the kernel has changed, without hearing FRR fill its tables."""

import ctypes
import errno
import socket
import struct
from collections.abc import Iterator

from pyroute2.netlink import rtnl

from routelet._daemon.kernel.netlink import HEADER, split
from routelet._daemon.kernel.routes import IGNORED_PROTOCOLS, PROTOCOL_AT

_RTNLGRP_IPV6_RULE = 19
_GROUPS = (
    rtnl.RTMGRP_LINK
    | rtnl.RTMGRP_NEIGH
    | rtnl.RTMGRP_IPV4_IFADDR
    | rtnl.RTMGRP_IPV6_IFADDR
    | rtnl.RTMGRP_IPV4_ROUTE
    | rtnl.RTMGRP_IPV6_ROUTE
    | rtnl.RTMGRP_IPV4_RULE
    | 1 << (_RTNLGRP_IPV6_RULE - 1)
)
_KINDS = {
    **dict.fromkeys((rtnl.RTM_NEWLINK, rtnl.RTM_DELLINK), "links"),
    **dict.fromkeys((rtnl.RTM_NEWADDR, rtnl.RTM_DELADDR), "addresses"),
    **dict.fromkeys((rtnl.RTM_NEWNEIGH, rtnl.RTM_DELNEIGH), "neighbours"),
    **dict.fromkeys((rtnl.RTM_NEWROUTE, rtnl.RTM_DELROUTE), "routes"),
    **dict.fromkeys((rtnl.RTM_NEWRULE, rtnl.RTM_DELRULE), "rules"),
}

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


class Notices:
    """Belongs to the namespace that it is made in."""

    def __init__(self, own_port: int) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
        program = _filter(own_port)
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
        self._socket.setsockopt(
            socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(program), ctypes.addressof(code))
        )
        self._socket.bind((0, _GROUPS))
        self._socket.setblocking(False)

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
                yield "overrun", b""
                continue
            for raw in split(data):
                if kind := _KINDS.get(HEADER.unpack_from(raw)[1]):
                    yield kind, raw
