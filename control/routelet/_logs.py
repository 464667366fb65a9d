"""The daemon's log: a line for each event, with a priority if the journal reads it, and no floods."""

import copy
import logging
import os
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import TextIO

from routelet.model._display import printable

BURST, WINDOW_SECONDS = 10, 30  # how many lines on one subject are written in how long
_MOST_SUBJECTS = 1000  # in a window; past this, lines that share a format count as one subject
_SYSLOG_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}
_SYSLOG_DEBUG = 7


def prefix(level: int, stream: TextIO) -> str:
    """What a line begins with. The journal adds the name and the time itself; see systemd.exec(5)."""
    try:
        file = os.fstat(stream.fileno())
    except (OSError, ValueError):
        return "routelet: "
    # A service's children inherit the variable, even if their output goes elsewhere.
    if os.environ.get("JOURNAL_STREAM") != f"{file.st_dev}:{file.st_ino}":
        return "routelet: "
    return f"<{next((n for least, n in _SYSLOG_PRIORITIES.items() if level >= least), _SYSLOG_DEBUG)}>"


class Handler(logging.StreamHandler[TextIO]):
    """A line's subject is its format and its first argument, such as an interface's name.

    Of the lines that it holds back, the last is written when the window ends. So the log always comes to
    show how a flapping link ended up.
    """

    def __init__(self, stream: TextIO, window: float = WINDOW_SECONDS) -> None:
        super().__init__(stream)
        self._window, self._window_ends = window, 0.0
        self._seen = Counter[tuple[str, ...]]()
        self._held: dict[tuple[str, ...], logging.LogRecord] = {}
        self._timer: threading.Timer | None = None

    def format(self, record: logging.LogRecord) -> str:
        return prefix(record.levelno, self.stream) + printable(super().format(record))

    def emit(self, record: logging.LogRecord) -> None:
        if time.monotonic() >= self._window_ends:
            self._end_window()
            self._window_ends = time.monotonic() + self._window
        first = record.args[:1] if isinstance(record.args, tuple) else ()
        subject = (str(record.msg), *map(str, first))
        if subject not in self._seen and len(self._seen) >= _MOST_SUBJECTS:
            subject = (record.pathname, str(record.lineno))
        self._seen[subject] += 1
        if self._seen[subject] <= BURST:
            super().emit(record)
            return
        self._held.pop(subject, None)  # so that they are written in the order of their events
        self._held[subject] = record
        if not self._timer:
            self._timer = threading.Timer(self._window_ends - time.monotonic(), self._on_timer)
            self._timer.daemon = True
            with suppress(RuntimeError):  # with no thread to be had, a later line ends the window
                self._timer.start()

    def _on_timer(self) -> None:
        self.acquire()
        try:
            if threading.current_thread() is self._timer:
                self._end_window()
        finally:
            self.release()

    def _end_window(self) -> None:
        if self._timer:
            self._timer.cancel()
        for subject, record in self._held.items():
            last = copy.copy(record)
            if skipped := self._seen[subject] - BURST - 1:
                last.msg, last.args = "%s (after %d more like it)", (record.getMessage(), skipped)
            super().emit(last)
        self._seen, self._held, self._timer, self._window_ends = Counter(), {}, None, 0.0

    def close(self) -> None:
        self._end_window()  # logging.shutdown holds the lock
        super().close()


def start() -> None:
    logging.basicConfig(handlers=[Handler(sys.stderr)], format="%(message)s")
    logging.getLogger("routelet").setLevel(logging.INFO)
    logging.captureWarnings(True)
    threading.excepthook = _log_ended_thread


def _log_ended_thread(failure: threading.ExceptHookArgs) -> None:
    name = failure.thread.name if failure.thread else "unknown"
    logging.getLogger(__name__).error("a bug has ended the thread %s", name, exc_info=failure.exc_value)
