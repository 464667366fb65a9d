"""Every kind of stream that a client may open."""

from collections.abc import Callable

from routelet._engine.capture import CaptureSource
from routelet._engine.engine import Engine
from routelet._engine.events import Listener
from routelet._engine.hooks import HookSource
from routelet._engine.ping import Pinger
from routelet._engine.stream import Source, Wake
from routelet._protocol import Where

SOURCES: dict[str, Callable[[Engine, Where, Wake], Source]] = {
    "capture": CaptureSource,
    "hook": HookSource,
    "events": Listener,
    "ping": Pinger,
}
