"""The stream that serves a capture to its client."""

import time
from contextlib import suppress
from typing import Any

from routelet._engine import _native
from routelet._engine.dataplane import native_errors
from routelet._engine.listing import InterfaceNames
from routelet._engine.stream import Source, Wake
from routelet._engine.timekeeping import VirtualTime
from routelet._engine.writer import Writer
from routelet._protocol import Where
from routelet._protocol.capture import DIRECTIONS, CaptureRequest
from routelet.model import InvalidError, UnreachableError


class CaptureSource(Source):
    """Its first batch is what to add to a frame's time, the names of the drops, and those of the interfaces.

    Each later one is `rl_captured` records, the number lost so far, the interfaces' names if changed, and
    whether it is the last. Any reply stops it, and what it holds by then is still delivered.
    """

    def __init__(self, writer: Writer, arguments: Where, wake: Wake) -> None:
        self._writer, self._wake = writer, wake
        request = CaptureRequest.from_dict(arguments)
        with writer.locked() as core:
            links = [core.state.link(name, "interfaces") for name in request.interfaces]
        if tunnels := [link.value.name for link in links if link.value._type.is_tunnel]:
            raise InvalidError(f"{tunnels[0]} is a tunnel; capture on the link that carries it", "interfaces")
        with native_errors("filter"):
            self._capture = _native.Capture(
                filter=request.filter or "",
                interfaces=[link.id for link in links],
                directions=DIRECTIONS[request.direction],
                sample=request.sample,
                snaplen=min(request.snaplen or 0xFFFF, 0xFFFF),
                count=request.count or 0,
            )
        with writer.locked() as core:
            self.descriptor = core.router.start_capture(self._capture)
            self._running, self._names = True, InterfaceNames(core)
            try:
                self._cancel = request.duration is not None and writer.time.after(
                    request.duration, self._stop
                )
            except BaseException:
                self._stop()  # or the workers would go on using it once it was freed
                raise
        if request.duration is not None:  # a virtual lab's wait with no limit would give up after an hour
            self.due = writer.time.now() + request.duration + 1
        epoch = 0 if isinstance(writer.time, VirtualTime) else time.time_ns() - time.monotonic_ns()
        self._greeting: Any = (epoch, [name for name, _ in _native.DROPS], self._names.if_changed())

    def _stop(self) -> None:
        # The duration's timer may come to this after the stream, and even the router, has been closed.
        with suppress(UnreachableError), self._writer.locked() as core:
            if self._running:
                core.router.stop_capture(self._capture)
                self._running = False
                self._wake()

    def give(self, reply: Any) -> None:
        self._stop()

    def take(self) -> Any:
        if self._greeting:
            greeting, self._greeting = self._greeting, None
            return greeting
        running = self._running
        records, lost = self._capture.read()
        return (records, lost, self._names.if_changed(), not records) if records or not running else None

    def close(self) -> None:
        self._stop()
        if self._cancel:
            self._cancel()
        self._capture.close()


SOURCES = {"capture": CaptureSource}
