"""`top`: samples the router, and keeps a screen of its rates up to date."""

import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live

from routelet._cli.invocation import Invocation
from routelet._cli.top_screen import draw
from routelet._cli.top_view import Sample, view
from routelet._formats.ip.words import Keywords, Words
from routelet.model import InvalidError

_WORDS = Keywords({"i[nterval]": "interval"})
_SHORTEST, _LONGEST = 0.05, 3600


def top(words: Words, invocation: Invocation) -> None:
    invocation.allow()
    interval = _interval(words)
    console = Console(markup=False, emoji=False, highlight=False)
    before = Sample.take(invocation.router)
    if sys.stdout.isatty() and not invocation.json and not console.is_dumb_terminal:
        _watch(console, lambda: Sample.take(invocation.router), before, interval)
        return
    time.sleep(interval)
    shown = view(before, Sample.take(invocation.router))
    if invocation.json:
        invocation.print_json(shown)
    else:
        console.print(draw(shown, None))


def _interval(words: Words) -> float:
    if not words:
        return 1
    _WORDS.take(words, "word")
    word = words.take("a number of seconds")
    words.end()
    try:
        if _SHORTEST <= float(word) <= _LONGEST:
            return float(word)
    except ValueError:
        pass
    raise InvalidError(f"{word!r} is not a number of seconds from {_SHORTEST} to {_LONGEST}", "interval")


def _watch(console: Console, take: Callable[[], Sample], before: Sample, interval: float) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the terminal is put back
    with _keyboard() as keys, Live(console=console, screen=True, auto_refresh=False) as live:
        pause = min(interval, 0.25)  # the first screen should not keep anyone waiting
        while not _quits_within(keys, pause):
            now = take()
            live.update(draw(view(before, now), console.height), refresh=True)
            before, pause = now, interval


def _quits_within(keys: list[int], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while select.select(keys, [], [], max(deadline - time.monotonic(), 0))[0]:
        typed = os.read(keys[0], 64)
        if not typed or b"q" in typed.lower():
            return True
    return False


@contextmanager
def _keyboard() -> Iterator[list[int]]:
    """The descriptor that gives each key as it is pressed, if there is one."""
    if not sys.stdin.isatty():
        yield []
        return
    descriptor = sys.stdin.fileno()
    settings = termios.tcgetattr(descriptor)
    try:
        tty.setcbreak(descriptor, termios.TCSANOW)
        yield [descriptor]
    finally:
        termios.tcsetattr(descriptor, termios.TCSAFLUSH, settings)
