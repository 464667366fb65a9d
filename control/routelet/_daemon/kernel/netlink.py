"""A netlink socket for pyroute2's messages, or for plain bytes.

pyroute2's own sockets decode all of a dump and await each answer in turn. This one hands over raw messages,
so that FRR's million routes can be passed by unread, and sends changes in batches.
"""

import errno
import os
import socket
import struct
from collections.abc import Container, Iterator, Mapping, Sequence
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

from routelet._engine.fpm_decoder import split_except
from routelet.model._defaults import EXPORT_PROTOCOL

PROTOCOL = EXPORT_PROTOCOL
FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
HEADER = struct.Struct("=IHHII")  # length, type, flags, sequence number, port

_NETLINK_CAP_ACK = 10
_NLMSGERR_ATTR_MSG = 1
_ERROR = struct.Struct("=i")
_ATTRIBUTE = struct.Struct("=HH")
_BATCH = 64  # as many refusals as surely fit in the receive buffer
_READ_BYTES = 1 << 16
_TYPE_BITS = 0x3FFF  # of an attribute, less its flags
_NOT_BUILT_IN = (errno.EAFNOSUPPORT, errno.EOPNOTSUPP)  # a kernel without IPv6, say, has nothing to list

Message = Any  # one of pyroute2's, which are untyped; a request may also be the bytes after its header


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


def attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The type and value of each, for the messages that pyroute2 cannot be trusted to decode."""
    offset = 0
    while offset < len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, offset)
        yield kind & _TYPE_BITS, data[offset + _ATTRIBUTE.size : offset + length]
        offset += (max(length, _ATTRIBUTE.size) + 3) & ~3


def text(value: bytes) -> str:
    return value.rstrip(b"\0").decode(errors="replace")


def refusals(requests: Sequence[Request], errors: dict[int, OSError]) -> list[str]:
    return [f"the kernel refused {requests[at].subject}: {error.strerror}" for at, error in errors.items()]


def read_notices(notices: socket.socket) -> Iterator[bytes | None]:
    """The raw messages that wait on a non-blocking socket. None stands for some that were lost."""
    while True:
        try:
            yield from split_except(notices.recv(_READ_BYTES), ())
        except BlockingIOError:
            return
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
            yield None


class Netlink:
    """Belongs to the namespace that it is made in, and to one thread at a time."""

    def __init__(self, protocol: int = socket.NETLINK_ROUTE) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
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

    def ask(self, request: Request) -> bytes:
        """The one message that answers a query, or no bytes if the kernel refuses it."""
        self._socket.send(_encode(request, 0))
        raw = self._read_waiting()
        return raw if raw and HEADER.unpack_from(raw)[1] != NLMSG_ERROR else b""

    def _read_waiting(self) -> bytes:
        try:
            return self._socket.recv(_READ_BYTES, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return b""

    def stream(self, kind: int, wanted: Message, ignored: Container[int] = ()) -> Iterator[bytes]:
        """The raw messages of a dump, which the kernel filters by the fields of `wanted`. Read them all.

        Routes of the `ignored` protocols are passed over.
        """
        self._socket.send(_encode(Request(kind, wanted, NLM_F_DUMP), 0))
        while True:
            for raw in split_except(self._socket.recv(_READ_BYTES), ignored):
                if HEADER.unpack_from(raw)[1] not in (NLMSG_DONE, NLMSG_ERROR):
                    yield raw
                    continue
                code = -_ERROR.unpack_from(raw, HEADER.size)[0]
                if not code or code in _NOT_BUILT_IN:
                    return
                raise OSError(code, os.strerror(code))

    def dump_raw(self, kind: int, wanted: Message) -> list[bytes]:
        """A consistent dump."""
        while True:
            raws = [*self.stream(kind, wanted)]
            if not any(HEADER.unpack_from(raw)[2] & NLM_F_DUMP_INTR for raw in raws):
                return raws

    def dump(self, kind: int, wanted: Message) -> list[Message]:
        """Decoded as `wanted`'s class."""
        return [decode(type(wanted), raw) for raw in self.dump_raw(kind, wanted)]


def _encode(request: Request, sequence: int) -> bytes:
    if isinstance(body := request.message, bytes):
        return (
            HEADER.pack(HEADER.size + len(body), request.kind, request.flags | NLM_F_REQUEST, sequence, 0)
            + body
        )
    request.message.reset()
    request.message["header"].update(
        type=request.kind, flags=request.flags | NLM_F_REQUEST, sequence_number=sequence
    )
    request.message.encode()
    return bytes(request.message.data)


def _refusal(raw: bytes) -> OSError:
    """After the code come the request's header and, often, the kernel's own sentence."""
    code = -_ERROR.unpack_from(raw, HEADER.size)[0]
    sentence = text(dict(attributes(raw[2 * HEADER.size + _ERROR.size :])).get(_NLMSGERR_ATTR_MSG, b""))
    return OSError(code, sentence or os.strerror(code))
