"""A backend on the other side of a Unix socket."""

import socket
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from routelet._protocol import wire
from routelet._protocol.backend import Stream, Where
from routelet.model import RouterError, UnreachableError, _convert
from routelet.model._value import convert

_PARTING_SECONDS = 5
_RESTART_SECONDS, _RETRY_SECONDS = 120, 0.1
_HINTS: dict[type[OSError], str] = {
    FileNotFoundError: "is `routelet run` running?",
    ConnectionRefusedError: "is `routelet run` running?",
    PermissionError: "run as root, or join the socket's group",
}


class _Connection:
    def __init__(self, path: str, timeout: float | None) -> None:
        self._path = path
        self._timeout = timeout
        self._lock = threading.Lock()
        self._interrupted = False  # so that the next call would take the last one's reply
        self._connect()

    def _connect(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(self._timeout)
        try:
            self._socket.connect(self._path)
        except OSError as error:
            self._socket.close()
            raise self._unreachable(error) from None

    def _unreachable(self, error: OSError) -> UnreachableError:
        hint = f"; {_HINTS[type(error)]}" if type(error) in _HINTS else ""
        return UnreachableError(f"cannot reach the router at {self._path}: {error.strerror or error}{hint}")

    def _call(self, method: str, *arguments: object, wait: float | None = 0) -> Any:
        """`wait` is how long the router has been asked to take."""
        request = wire.encode([wire.VERSION, method, arguments])
        with self._lock:
            self._check_open()
            try:
                if self._interrupted:
                    self._drain(self._timeout)  # so that calls are still carried out in their order
                    self._socket.close()
                    self._connect()
                    self._interrupted = False
                self._socket.settimeout(
                    None if wait is None or self._timeout is None else self._timeout + wait
                )
                self._socket.sendall(request)
                reply = wire.receive(self._socket)
            except OSError as error:
                self._hang_up()
                raise self._unreachable(error) from None
            except BaseException:
                self._interrupt()
                raise
        failure, result = wire.decode(reply)
        if failure:
            raise wire.ERRORS.get(failure, RouterError)(*result)
        return result

    def _check_open(self) -> None:
        if self._socket.fileno() < 0:
            raise UnreachableError(f"the connection to {self._path} is closed")

    def _drain(self, timeout: float | None) -> None:
        """Waits for the router to close its end, which it does last."""
        self._socket.shutdown(socket.SHUT_WR)
        self._socket.settimeout(timeout)
        while self._socket.recv(1 << 16):
            pass

    def _hang_up(self) -> None:
        self._socket.close()

    def _interrupt(self) -> None:
        self._interrupted = True


class _RemoteStream(_Connection):
    """It has a connection of its own, so its waits delay no other call and its death is seen at once."""

    def __init__(self, path: str, timeout: float | None, kind: str, arguments: Where) -> None:
        super().__init__(path, timeout)
        self.closed = self._parting = False
        try:
            self._call("open", kind, arguments)
        except BaseException:
            self._socket.close()
            raise

    def now(self) -> float:
        return time.monotonic()

    def exchange(self, reply: Any, timeout: float | None) -> Any:
        timeout = None if timeout is None else convert("timeout", _convert.seconds, timeout)
        try:
            batch = self._call("exchange", reply, timeout, wait=timeout)
            if batch is None and self._parting:
                raise UnreachableError(f"the connection to {self._path} is closed")
        except UnreachableError:
            if not self.closed:
                raise
            return None
        return batch

    def _hang_up(self) -> None:
        with self._socket, suppress(OSError):
            self._drain(_PARTING_SECONDS)

    def _interrupt(self) -> None:
        self._hang_up()  # since a new connection would be a new stream

    def abandon(self) -> None:
        """Ends it, as when the router has gone."""
        self._parting = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)  # which ends another thread's wait
        with self._lock:
            self._hang_up()

    def close(self) -> None:
        self.closed = True
        self.abandon()


class Client(_Connection):
    def __init__(self, path: str, timeout: float | None) -> None:
        super().__init__(path, timeout)
        self._streams: weakref.WeakSet[_RemoteStream] = weakref.WeakSet()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        """The calls of `Backend` that the router answers at once."""
        if method not in (*wire.METHODS, "configure"):
            raise AttributeError(method)
        return partial(self._call, method)

    def open(self, kind: str, arguments: Where) -> Stream:
        self._check_open()
        stream = _RemoteStream(self._path, self._timeout, kind, arguments)
        self._streams.add(stream)
        return stream

    def restart(self) -> None:
        """The connection ends with the old daemon. If the new one fails, it removes the socket."""
        self._check_open()
        with suppress(UnreachableError, OSError):
            self._call("restart")
            self._socket.settimeout(_RESTART_SECONDS)
            self._socket.recv(1)
        self._socket.close()
        deadline, absent = time.monotonic() + _RESTART_SECONDS, 0
        while True:
            time.sleep(_RETRY_SECONDS)
            try:
                self._connect()
                self._call("count", "vrfs", {})
                return
            except UnreachableError:
                absent += not Path(self._path).exists()
                if absent > 1 or time.monotonic() > deadline:
                    raise UnreachableError("the router has not come back; its log says why") from None

    def close(self) -> None:
        self._socket.close()
        for stream in [*self._streams]:
            stream.abandon()
