"""The router's end of an event stream: a bounded queue that counts what it cannot hold."""

import select
import threading
from collections import Counter

from routelet._engine.stream import Source, Wake
from routelet._engine.writer import Writer
from routelet._protocol import Where
from routelet._protocol.kinds import EVENT_KINDS
from routelet.model import Event, _convert
from routelet.model._value import convert

_MAX_LIMIT = 1_000_000


class EventQueue(Source):
    """A batch holds events and, for routes, `(time, batches taken out, batches put in)`."""

    def __init__(self, writer: Writer, arguments: Where, wake: Wake) -> None:
        self.kinds = {
            convert("kinds", lambda kind: _convert.choice(kind, EVENT_KINDS), kind)
            for kind in arguments["kinds"] or EVENT_KINDS
        }
        self._limit: int = convert("limit", lambda n: _convert.integer(n, 1, _MAX_LIMIT), arguments["limit"])
        self._writer, self._wake = writer, wake
        self._lock = threading.Lock()
        self._queue: list[object] = []
        self._held = 0
        self._lost = Counter[str]()
        with writer.locked() as core:
            self.descriptor = core.events.add(self)
        self._notices = select.poll()
        self._notices.register(self.descriptor, select.POLLIN)

    def room(self, kind: str) -> int:
        """Nothing of a kind follows its lost events until the client has heard of them."""
        return 0 if kind in self._lost else self._limit - self._held

    def offer(self, kind: str, item: object, count: int) -> None:
        """Queues an item that stands for `count` events. With no item they are lost already."""
        with self._lock:
            if not self._queue and not self._lost:
                self._wake()
            if item is None or count > self.room(kind):
                self._lost[kind] += count
            else:
                self._queue.append(item)
                self._held += count

    def take(self) -> tuple[object, ...] | None:
        if self._notices.poll(0):
            with self._writer.locked() as core:
                core.events.catch_up()
        with self._lock:
            queue, lost = self._queue, self._lost
            self._queue, self._held, self._lost = [], 0, Counter()
        time = self._writer.time.stamp()
        overflows = (Event(kind=kind, action="overflow", time=time, lost=n) for kind, n in lost.items())
        return (*queue, *overflows) or None

    def close(self) -> None:
        with self._writer.locked() as core:
            core.events.remove(self)
