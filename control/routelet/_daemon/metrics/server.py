"""Serves /metrics with waitress, and bounds what clients can cost the router.

prometheus_client's own server has no limit on connections and no timeout, and collects for every request.
"""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from waitress import wasyncore
from waitress.server import create_server

from routelet import _netns
from routelet.config._sections import split_listen
from routelet.model import MachineError

MOST_CLIENTS = 32  # another one displaces the oldest, so that idle ones cannot shut Prometheus out
IDLE_SECONDS = 10
FRESH_SECONDS = 1.0  # an answer is used again for at least this long
_CPU_SHARE = 0.05  # and for longer, if collecting would take more than this of a CPU
_PAUSE = 0.005  # seconds between polls, so that a flood of clients cannot keep the interpreter busy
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


class _Application:
    def __init__(self, collect: Callable[[], bytes]) -> None:
        self._collect = collect
        self._cached, self._stale_at = b"", 0.0

    def __call__(self, request: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        status, body = self._respond(request["REQUEST_METHOD"], request["PATH_INFO"])
        headers = {"Content-Type": _TYPE, "Content-Length": str(len(body)), "Allow": "GET, HEAD"}
        start_response(status, [*headers.items()])
        return [] if request["REQUEST_METHOD"] == "HEAD" else [body]

    def _respond(self, method: str, path: str) -> tuple[str, bytes]:
        if method not in ("GET", "HEAD"):
            return "405 Method Not Allowed", b"use GET\n"
        if path != "/metrics":
            return "404 Not Found", b"the metrics are at /metrics\n"
        if time.monotonic() >= self._stale_at:
            started = time.thread_time()
            try:
                self._cached = self._collect()
            except Exception:
                _log.exception("metrics: cannot collect them")
                self._cached = b""
            cost = time.thread_time() - started
            self._stale_at = time.monotonic() + max(FRESH_SECONDS, cost / _CPU_SHARE)
        if not self._cached:
            return "500 Internal Server Error", b"the router's log says what failed\n"
        return "200 OK", self._cached


@contextmanager
def serve(listener: socket.socket, collect: Callable[[], bytes]) -> Iterator[None]:
    """Serves in the background, and closes `listener` at the end."""
    logging.getLogger("waitress").setLevel(logging.CRITICAL)  # or any client could fill the router's log
    sockets: dict[int, Any] = {}
    server: Any = create_server(
        _Application(collect),
        sockets,
        sockets=[listener],
        threads=1,
        channel_timeout=IDLE_SECONDS,
        cleanup_interval=1,
        max_request_header_size=_LONGEST_REQUEST,
        max_request_body_size=_LONGEST_REQUEST,
    )
    closing = threading.Event()

    def run() -> None:
        while not closing.wait(_PAUSE):
            wasyncore.loop(timeout=1, use_poll=True, map=sockets, count=1)
            for oldest in [*server.active_channels.values()][:-MOST_CLIENTS]:
                oldest.handle_close()

    (thread := threading.Thread(target=run, name="metrics", daemon=True)).start()
    host, port = listener.getsockname()[:2]
    _log.info("metrics at http://%s:%d/metrics", f"[{host}]" if ":" in host else host, port)
    try:
        yield
    finally:
        closing.set()
        server.pull_trigger()
        thread.join()
        server.task_dispatcher.shutdown()
        wasyncore.close_all(sockets)
