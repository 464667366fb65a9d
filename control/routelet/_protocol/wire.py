"""The API socket's messages: a four-byte length, then MessagePack.

A request is `[VERSION, method, arguments]`. Its reply is `[None, result]` or `[error, arguments]`.
A value travels as a map whose empty key names its class, and is rebuilt by that class's own checks.
After the request `open` a connection belongs to that stream, whose one method is `exchange`, until it ends.
"""

import socket
import struct
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from routelet import model
from routelet._protocol.backend import Change
from routelet._protocol.batch import RouteBatch
from routelet._protocol.kinds import KINDS
from routelet.model import InvalidError, LimitError, RouterError
from routelet.model._convert import IPNetwork
from routelet.model._value import Value

VERSION = 1
DEFAULT_SOCKET = "/run/routelet/api.sock"
MAX_MESSAGE = 512 << 20
METHODS = (
    "commit", "conclude", "page", "select", "count", "lookup", "trace", "ask", "audit", "status", "stats",
)  # fmt: skip

_LENGTH = struct.Struct("!I")
_CLASSES = [Change, RouteBatch, *(getattr(model, name) for name in model.__all__)]
_CLASSES += [kind.cls for kind in KINDS.values()]
_VALUES: dict[str, type[Value]] = {cls.__name__: cls for cls in _CLASSES if issubclass(cls, Value)}
ERRORS: dict[str, type[RouterError]] = {c.__name__: c for c in _CLASSES if issubclass(c, RouterError)}
_PLAIN = (str, int, float, bytes, bytearray, type(None))


def _flatten(item: object) -> Any:
    if isinstance(item, _PLAIN):
        return item
    if isinstance(item, Value):
        return {"": type(item).__name__} | _flatten_values(item._sent())
    if hasattr(item, "__bytes__"):
        return item.__bytes__()
    if isinstance(item, Mapping):
        return _flatten_values(item)
    if isinstance(item, Iterable) and not isinstance(item, IPNetwork):  # which would yield its addresses
        return [_flatten(value) for value in item]
    return str(item)


def _flatten_values(items: Mapping[Any, object]) -> dict[Any, Any]:
    return {key: value if isinstance(value, _PLAIN) else _flatten(value) for key, value in items.items()}


def _rebuild(item: Any) -> Any:
    if isinstance(item, list):
        return tuple(map(_rebuild, item))
    if not isinstance(item, dict):
        return item
    for key, value in item.items():
        if not isinstance(value, _PLAIN):
            item[key] = _rebuild(value)
    return _VALUES[item.pop("")].from_dict(item) if "" in item else item


def encode(message: object) -> bytes:
    try:
        body = msgspec.msgpack.encode(_flatten(message))
    except (OverflowError, UnicodeError) as error:
        raise InvalidError(f"cannot be sent to the router: {error}") from None
    if len(body) > MAX_MESSAGE:
        raise LimitError(f"a message holds at most {MAX_MESSAGE >> 20} MiB; split the transaction")
    return _LENGTH.pack(len(body)) + body


def decode(body: bytes | bytearray) -> Any:
    try:
        return _rebuild(msgspec.msgpack.decode(body))
    except (msgspec.DecodeError, UnicodeError, KeyError, TypeError, RecursionError) as error:
        raise InvalidError(f"malformed message: {error}") from None


def receive(connection: socket.socket) -> bytearray:
    """The next message's body. Raises `ConnectionError` if the peer has gone or is not speaking this."""
    (length,) = _LENGTH.unpack(_read(connection, _LENGTH.size))
    if length > MAX_MESSAGE:
        raise ConnectionError("the peer announced an oversized message")
    return _read(connection, length)


def _read(connection: socket.socket, length: int) -> bytearray:
    data = bytearray()
    while len(data) < length:
        if not (chunk := connection.recv(min(length - len(data), 1 << 20))):
            raise ConnectionError("the connection was closed")
        data += chunk
    return data
