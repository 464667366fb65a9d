"""Lets a program clean up when a signal ends it. Only the main thread can set the handlers."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

_ABRUPT = (signal.SIGTERM, signal.SIGHUP)
_holders: set[object] = set()  # testbeds close in any order, and the last restores the defaults


def _settable(*numbers: signal.Signals) -> tuple[signal.Signals, ...]:
    return numbers if threading.current_thread() is threading.main_thread() else ()


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt


@contextlib.contextmanager
def unwinding() -> Iterator[None]:
    """SIGTERM and SIGHUP act as Ctrl-C does, unless the program handles or ignores them itself."""
    _holders.add(holder := object())
    for number in _settable(*_ABRUPT):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _interrupt)
    try:
        yield
    finally:
        _holders.remove(holder)
        for number in _settable(*_ABRUPT):
            if not _holders and signal.getsignal(number) is _interrupt:
                signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def ignored() -> Iterator[None]:
    """A second Ctrl-C cannot cut short the cleaning up after the first."""
    before = {number: signal.signal(number, signal.SIG_IGN) for number in _settable(signal.SIGINT, *_ABRUPT)}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
