"""A backend on the other side of a Unix socket."""

import socket
import threading
from collections.abc import Sequence
from typing import Any, cast

from routelet._protocol import wire
from routelet._protocol.backend import Change, Where
from routelet._protocol.batch import RouteBatch
from routelet.model import Route, RouterError, Stats, Status, Trace, UnreachableError
from routelet.model._value import Value

_HINTS: dict[type[OSError], str] = {
    FileNotFoundError: "is `routelet run` running?",
    ConnectionRefusedError: "is `routelet run` running?",
    PermissionError: "run as root, or join the socket's group",
}


class Client:
    def __init__(self, path: str, timeout: float | None) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(timeout)
        try:
            self._socket.connect(path)
        except OSError as error:
            self._socket.close()
            raise self._unreachable(error) from None

    def _unreachable(self, error: OSError) -> UnreachableError:
        hint = f"; {_HINTS[type(error)]}" if type(error) in _HINTS else ""
        return UnreachableError(f"cannot reach the router at {self._path}: {error.strerror or error}{hint}")

    def _call(self, method: str, *arguments: object) -> Any:
        request = wire.encode([wire.VERSION, method, arguments])
        with self._lock:
            if self._socket.fileno() < 0:
                raise UnreachableError(f"the connection to {self._path} is closed")
            try:
                self._socket.sendall(request)
                reply = wire.receive(self._socket)
            except BaseException as error:
                self._socket.close()  # or the next call would take this one's reply
                if isinstance(error, OSError):
                    raise self._unreachable(error) from None
                raise
        failure, result = wire.decode(reply)
        if failure:
            raise wire.ERRORS.get(failure, RouterError)(*result)
        return result

    def commit(self, changes: Sequence[Change], owner: str) -> None:
        self._call("commit", changes, owner)

    def select(self, kind: str, where: Where) -> Sequence[Value] | RouteBatch:
        return cast(Sequence[Value] | RouteBatch, self._call("select", kind, where))

    def count(self, kind: str, where: Where) -> int:
        return cast(int, self._call("count", kind, where))

    def lookup(self, addresses: Sequence[Any], where: Where) -> Sequence[Route | None]:
        return cast(Sequence[Route | None], self._call("lookup", addresses, where))

    def trace(self, packet: bytes, where: Where) -> Trace:
        return cast(Trace, self._call("trace", packet, where))

    def status(self) -> Status:
        return cast(Status, self._call("status"))

    def stats(self) -> Stats:
        return cast(Stats, self._call("stats"))

    def close(self) -> None:
        self._socket.close()
