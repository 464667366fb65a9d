"""What FRR has put in the kernel, in the form in which FPM would carry it.

zebra programs the kernel first, and sends only what the kernel took. So the kernel has the table that zebra
is replaying, or would replay.
"""

import socket
import struct
from collections.abc import Container, Iterator
from pathlib import Path

from pyroute2.netlink import NETLINK_GET_STRICT_CHK, SOL_NETLINK

from routelet import _netns
from routelet._engine.fpm_decoder import split_except

_REQUEST = struct.Struct("=IHH8xB")  # a netlink header, and the family that begins the message
_FRAME = struct.Struct("!BBH")  # version, type and length
_DUMP = 0x301  # NLM_F_REQUEST | NLM_F_DUMP
_RTM_NEWROUTE, _RTM_GETROUTE, _RTM_GETNEXTHOP = 24, 26, 106
_ROUTE_SIZE, _NEXTHOP_SIZE = 28, 24


def frames(netns: str | None) -> bytes:
    """All next-hop objects and routes, of any protocol."""
    with (
        _netns.entered(netns),
        socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK) as netlink,
    ):
        netlink.setsockopt(SOL_NETLINK, NETLINK_GET_STRICT_CHK, 1)  # or cached path MTUs would come as routes
        return b"".join(
            (
                *_dump(netlink, _RTM_GETNEXTHOP, _NEXTHOP_SIZE, socket.AF_UNSPEC),
                *_dump(netlink, _RTM_GETROUTE, _ROUTE_SIZE, socket.AF_INET),
                *_dump(netlink, _RTM_GETROUTE, _ROUTE_SIZE, socket.AF_INET6),
            )
        )


def _dump(netlink: socket.socket, kind: int, size: int, family: int) -> Iterator[bytes]:
    """The kernel fills each datagram inside recv(), so the dump is over when none is waiting."""
    netlink.send(_REQUEST.pack(size, kind, _DUMP, family).ljust(size, b"\0"))
    while True:
        try:
            messages = netlink.recv(1 << 15)
        except BlockingIOError:
            return
        yield _FRAME.pack(1, 1, _FRAME.size + len(messages)) + messages


def routes(frames: bytes, ignored: Container[int]) -> Iterator[bytes]:
    """The route messages in them, but for those of the `ignored` protocols."""
    at = 0
    while at < len(frames):
        start, at = at + _FRAME.size, at + _FRAME.unpack_from(frames, at)[2]
        messages = split_except(frames[start:at], ignored)
        yield from (raw for raw in messages if _REQUEST.unpack_from(raw)[1] == _RTM_NEWROUTE)


def netlink_ports(netns: str | None) -> set[int]:
    """Those that are open. Each of zebra's messages has its port, by which a new zebra is known."""
    with _netns.entered(netns):
        rows = (line.split() for line in Path("/proc/thread-self/net/netlink").read_text().splitlines()[1:])
    return {int(port) for _, protocol, port, *_ in rows if int(protocol) == socket.NETLINK_ROUTE} - {0}
