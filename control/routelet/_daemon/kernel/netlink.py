"""An rtnetlink socket for pyroute2's messages.

pyroute2's own sockets decode all of a dump and await each answer in turn. This one hands over raw messages,
so that FRR's million routes can be passed by unread, and sends changes in batches.
"""

import errno
import os
import socket
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pyroute2.netlink import (
    NETLINK_EXT_ACK,
    NETLINK_GET_STRICT_CHK,
    NLM_F_DUMP,
    NLM_F_DUMP_INTR,
    NLM_F_REQUEST,
    NLMSG_DONE,
    NLMSG_ERROR,
    SOL_NETLINK,
)

PROTOCOL = 82  # marks all that we export; iproute2 has no name for it
FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
HEADER = struct.Struct("=IHHII")  # length, type, flags, sequence number, port

_NETLINK_CAP_ACK = 10
_NLMSGERR_ATTR_MSG = 1
_ERROR = struct.Struct("=i")
_ATTRIBUTE = struct.Struct("=HH")
_BATCH = 64  # as many refusals as surely fit in the receive buffer
_READ_BYTES = 1 << 16

Message = Any  # one of pyroute2's, which are untyped


class Request(NamedTuple):
    kind: int
    message: Message
    flags: int = 0
    subject: str = ""  # what a warning calls it


def message(cls: type, attributes: Mapping[str, object] | None = None, **fields: int) -> Message:
    """A message with these fields, and with those of the attributes that are not None."""
    made = cls()
    made.update(fields)
    made["attrs"] = [[name, value] for name, value in (attributes or {}).items() if value is not None]
    return made


def decode(cls: type, raw: bytes) -> Message:
    decoded = cls(raw)
    decoded.decode()
    return decoded


def split(data: bytes) -> Iterator[bytes]:
    """The messages of one datagram."""
    offset = 0
    while offset < len(data):
        length = HEADER.unpack_from(data, offset)[0]
        yield data[offset : offset + length]
        offset += (length + 3) & ~3


def refusals(requests: Sequence[Request], errors: dict[int, OSError]) -> list[str]:
    return [f"the kernel refused {requests[at].subject}: {error.strerror}" for at, error in errors.items()]


class Netlink:
    """Belongs to the namespace that it is made in, and to one thread at a time."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
        for option in (NETLINK_GET_STRICT_CHK, NETLINK_EXT_ACK, _NETLINK_CAP_ACK):
            self._socket.setsockopt(SOL_NETLINK, option, 1)
        self._socket.bind((0, 0))
        self.port: int = self._socket.getsockname()[0]

    def close(self) -> None:
        self._socket.close()

    def send(self, requests: Sequence[Request]) -> dict[int, OSError]:
        """Makes the changes in order. Gives the error of each that is refused, by its position."""
        errors = {}
        for start in range(0, len(requests), _BATCH):
            batch = enumerate(requests[start : start + _BATCH], start)
            self._socket.send(b"".join(_encode(request, at) for at, request in batch))
            # The kernel does the work inside send(), so every refusal is waiting by now.
            while raw := self._read_waiting():
                errors[HEADER.unpack_from(raw)[3]] = _refusal(raw)
        return errors

    def require(self, request: Request) -> None:
        for error in self.send([request]).values():
            raise error

    def prod(self, request: Request) -> None:
        """Makes a query for its side effect, and drops the answer."""
        self._socket.send(_encode(request, 0))
        self._read_waiting()

    def _read_waiting(self) -> bytes:
        try:
            return self._socket.recv(_READ_BYTES, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return b""

    def stream(self, kind: int, wanted: Message) -> Iterator[bytes]:
        """The raw messages of a dump, which the kernel filters by the fields of `wanted`. Read them all."""
        self._socket.send(_encode(Request(kind, wanted, NLM_F_DUMP), 0))
        while True:
            for raw in split(self._socket.recv(_READ_BYTES)):
                if HEADER.unpack_from(raw)[1] not in (NLMSG_DONE, NLMSG_ERROR):
                    yield raw
                    continue
                code = -_ERROR.unpack_from(raw, HEADER.size)[0]
                if code in (0, errno.EAFNOSUPPORT):  # a kernel without IPv6 has nothing to list
                    return
                raise OSError(code, os.strerror(code))

    def dump(self, kind: int, wanted: Message) -> list[Message]:
        """A consistent dump, decoded as `wanted`'s class."""
        while True:
            raws = [*self.stream(kind, wanted)]
            if not any(HEADER.unpack_from(raw)[2] & NLM_F_DUMP_INTR for raw in raws):
                return [decode(type(wanted), raw) for raw in raws]


def _encode(request: Request, sequence: int) -> bytes:
    request.message.reset()
    request.message["header"].update(
        type=request.kind, flags=request.flags | NLM_F_REQUEST, sequence_number=sequence
    )
    request.message.encode()
    return bytes(request.message.data)


def _refusal(raw: bytes) -> OSError:
    """After the code come the request's header and, often, the kernel's own sentence."""
    code = -_ERROR.unpack_from(raw, HEADER.size)[0]
    attribute = raw[2 * HEADER.size + _ERROR.size :]
    length, kind = _ATTRIBUTE.unpack_from(attribute) if attribute else (0, 0)
    sentence = attribute[_ATTRIBUTE.size : length - 1].decode() if kind == _NLMSGERR_ATTR_MSG else ""
    return OSError(code, sentence or os.strerror(code))
