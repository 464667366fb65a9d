"""Answers the API socket. Each connection has a thread, and no lock is held while it is read or written."""

import logging
import os
import socket
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial

from routelet._daemon.api_socket import uid_of, user_name
from routelet._daemon.owners import reserving
from routelet._engine import privilege
from routelet._engine.engine import Engine
from routelet._protocol import Change, Where, wire
from routelet._protocol.limits import check_request
from routelet.model import InvalidError, LimitError, RouterError, Status

MAX_CLIENTS = 128
_MAX_TURNED_AWAY = 16

Methods = Mapping[str, Callable[..., object]]

_log = logging.getLogger(__name__)


class ApiServer:
    def __init__(
        self,
        listener: socket.socket,
        engine: Engine,
        status: Callable[[], Status],
        reserved: Mapping[str, str] = {},
        restart: Callable[[], None] | None = None,
    ) -> None:
        self._listener = listener
        self._engine = engine
        self._methods = {method: getattr(engine, method) for method in wire.METHODS} | {"status": status}
        self._methods["restart"] = restart or engine.restart
        self._methods["commit"] = reserving(reserved, self._commit)
        self._clients: dict[socket.socket, threading.Thread] = {}  # each thread removes its own
        self._turned_away: deque[socket.socket] = deque()
        self._closing = threading.Event()
        self._acceptor = threading.Thread(target=self._accept, name="api")
        self._acceptor.start()

    def close(self) -> None:
        """Disconnects every client, and waits for the calls in progress."""
        self._closing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        for client in self._turned_away:
            client.close()
        for client, thread in self._clients.copy().items():
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
            thread.join()

    def _commit(self, changes: Sequence[Change], owner: str, confirm_within: float | None = None) -> object:
        adding = (each for each in changes if isinstance(each, Change) and each.kind == "interfaces")
        with self._engine.opening_ahead(value for each in adding for value in each.values):
            return self._engine.commit(changes, owner, confirm_within)

    def _accept(self) -> None:
        while not self._closing.is_set():
            try:
                client, _ = self._listener.accept()
            except OSError as error:
                if not self._closing.wait(1):
                    _log.warning("api: cannot accept a client: %s", error.strerror)
                continue
            if len(self._clients) >= MAX_CLIENTS:
                self._turn_away(
                    client, f"the router serves at most {MAX_CLIENTS} clients at once; close some"
                )
                continue
            thread = self._clients[client] = threading.Thread(
                target=self._serve, args=[client], name="client"
            )
            try:
                thread.start()
            except RuntimeError:
                del self._clients[client]
                self._turn_away(client, "the router has no memory or thread left for another client")

    def _turn_away(self, client: socket.socket, why: str) -> None:
        # The connection lingers, because a client reads no reply until it has managed to send its request.
        with suppress(OSError):
            client.send(_failure(LimitError(why)), socket.MSG_DONTWAIT)
            client.shutdown(socket.SHUT_WR)
        self._turned_away.append(client)
        if len(self._turned_away) > _MAX_TURNED_AWAY:
            self._turned_away.popleft().close()

    def _serve(self, client: socket.socket) -> None:
        def open_stream(kind: str, arguments: Where) -> None:
            stream = streams.enter_context(closing(self._engine.open(kind, arguments)))
            methods.clear()
            methods["exchange"] = partial(stream.exchange, client=client.fileno())

        def configure(verb: str, arguments: Where) -> object:
            return self._engine.configure(verb, arguments, user_name(uid_of(client)))

        methods = self._methods | {"open": open_stream, "configure": configure}
        try:
            # The stream closes before the socket, whose end tells the client that it has.
            with client, ExitStack() as streams, suppress(OSError, MemoryError):
                if uid_of(client) not in (0, os.geteuid()):
                    privilege.renounce()
                while True:
                    client.sendall(_answer(methods, wire.receive(client)))
        finally:
            del self._clients[client]


def _answer(methods: Methods, request: bytearray) -> bytes:
    try:
        check_request(request)
        return wire.encode([None, _call(methods, wire.decode(request))])
    except RouterError as error:
        return _failure(error)
    except MemoryError:
        return _failure(LimitError("the router has no memory for this request"))
    except Exception as error:  # arguments of the wrong shape can fail anywhere
        _log.warning("api: a request failed: %r", error)
        return _failure(RouterError(f"the router could not carry out the request: {error!r}"))


def _call(methods: Methods, request: object) -> object:
    match request:
        case (wire.VERSION, str(method), tuple(arguments)) if method in methods:
            return methods[method](*arguments)
        case (int(version), *_) if version != wire.VERSION:
            raise InvalidError(
                f"the router speaks API version {wire.VERSION}, not {version}; use the same release"
            )
    raise InvalidError(f"malformed message: not a call of one of {', '.join(methods)}")


def _failure(error: RouterError) -> bytes:
    return wire.encode([type(error).__name__, error.args])
