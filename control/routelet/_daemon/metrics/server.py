"""Serves /metrics from one thread, within bounds that no scraper can stretch.

The library's own server gives each connection a thread and no deadline, and collects for every request.
"""

import asyncio
import logging
import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from http import HTTPStatus

from routelet import _netns
from routelet.config._sections import split_listen
from routelet.model import MachineError

MOST_CLIENTS = 32  # another one displaces the oldest, so that idle ones cannot shut Prometheus out
PATIENCE_SECONDS = 10  # for a whole exchange
FRESH_SECONDS = 1.0  # an answer is used again for at least this long
_CPU_SHARE = 0.05  # and for longer, if collecting would take more than this of a CPU
_ACCEPT_PAUSE = 0.005
_LONGEST_REQUEST = 8192
_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_IP_FREEBIND = 15

_log = logging.getLogger(__name__)


def listen(address: str, netns: str | None) -> socket.socket:
    """The address need not exist yet: a router must not wait for its management side."""
    host, port = split_listen(address)
    try:
        with _netns.entered(netns):
            listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    except FileNotFoundError:
        raise MachineError(f"there is no namespace {netns}; `ip netns` lists them", "metrics.netns") from None
    except OSError as error:
        where = f" in {netns}" if netns else ""
        raise MachineError(f"cannot open a socket{where}: {error.strerror}", "metrics") from None
    with ExitStack() as undo:
        undo.enter_context(listener)
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.setsockopt(socket.SOL_IP, _IP_FREEBIND, 1)
            listener.bind((host, port))
            listener.listen()
        except OSError as error:
            raise MachineError(f"cannot listen on {address}: {error.strerror}", "metrics.listen") from None
        undo.pop_all()
    return listener


class MetricsServer:
    """The caller closes `listener`, after this."""

    def __init__(self, listener: socket.socket, collect: Callable[[], bytes]) -> None:
        self._listener, self._collect = listener, collect
        self._answer, self._stale_at = b"", 0.0
        listener.setblocking(False)
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="metrics", daemon=True)
        self._thread.start()
        host, port = listener.getsockname()[:2]
        _log.info("metrics at http://%s:%d/metrics", f"[{host}]" if ":" in host else host, port)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _run(self) -> None:
        with self._runner:  # which cancels the tasks that are left
            self._accepting = self._loop.create_task(self._accept())
            self._runner.run(self._closing.wait())

    async def _accept(self) -> None:
        clients: list[asyncio.Task[None]] = []
        while True:
            with suppress(OSError):  # the client has gone, or we have no descriptor to spare
                client, _ = await self._loop.sock_accept(self._listener)
                clients = [each for each in clients if not each.done()]
                if len(clients) == MOST_CLIENTS:
                    clients.pop(0).cancel()
                clients.append(self._loop.create_task(self._serve(client)))
            await asyncio.sleep(_ACCEPT_PAUSE)

    async def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError):  # of which a timeout is one
            async with asyncio.timeout(PATIENCE_SECONDS):
                request = b""
                while not re.search(rb"\n\r?\n", request):
                    room = _LONGEST_REQUEST - len(request)
                    if not room or not (more := await self._loop.sock_recv(client, room)):
                        return
                    request += more
                status, body = self._respond(request)
                head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {_TYPE}\r\n"
                head += f"Content-Length: {len(body)}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n"
                await self._loop.sock_sendall(client, head.encode())
                if not request.startswith(b"HEAD "):
                    await self._loop.sock_sendall(client, body)

    def _respond(self, request: bytes) -> tuple[HTTPStatus, bytes]:
        if not (line := re.match(rb"([A-Z]+) ([^\s?]+)\S* HTTP/1\.\d\r?\n", request)):
            return HTTPStatus.BAD_REQUEST, b"this is not HTTP/1\n"
        if line[1] not in (b"GET", b"HEAD"):
            return HTTPStatus.METHOD_NOT_ALLOWED, b"use GET\n"
        if line[2] != b"/metrics":
            return HTTPStatus.NOT_FOUND, b"the metrics are at /metrics\n"
        if time.monotonic() >= self._stale_at:
            started = time.thread_time()
            try:
                self._answer = self._collect()
            except Exception:
                _log.exception("metrics: cannot collect them")
                self._answer = b""
            cost = time.thread_time() - started
            self._stale_at = time.monotonic() + max(FRESH_SECONDS, cost / _CPU_SHARE)
        if not self._answer:
            return HTTPStatus.INTERNAL_SERVER_ERROR, b"the router's log says what failed\n"
        return HTTPStatus.OK, self._answer
