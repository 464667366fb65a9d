"""`capture`, with tcpdump's options."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

from routelet._cli.invocation import CAPTURE_OPTIONS, Invocation, to_json
from routelet._formats.ip.words import Fields, UsageError, Words
from routelet._protocol.capture import CaptureRequest
from routelet.api import Capture
from routelet.model import InvalidError

# A signal is noted and not raised, which could cut a block of the file short. This is how soon it is seen.
_PATIENCE = 0.1


def _read(words: Words) -> Fields:
    options: Fields = {"interfaces": []}
    expression = []
    while words:
        word = words.take("a filter")
        name, equals, value = word.partition("=")
        if name not in CAPTURE_OPTIONS:
            expression.append(word)
        elif name == "--drops":
            options["direction"] = "drop"
        elif key := CAPTURE_OPTIONS[name]:
            if not equals and not words:
                raise UsageError(f"{name} needs a value")
            value = value if equals else words.take(key)
            options[key] = [*options[key], value] if key == "interfaces" else value
    if "any" in options["interfaces"]:
        options["interfaces"] = []
    return options | {"filter": " ".join(expression)}


@contextmanager
def _interruption() -> Iterator[Event]:
    stop = Event()
    before = {each: signal.signal(each, lambda *_: stop.set()) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


def capture(words: Words, invocation: Invocation) -> None:
    invocation.allow()
    options = _read(words)
    file = options.pop("file", None)
    if file is not None and invocation.json:
        raise UsageError("--json prints frames and -w writes them; choose one")
    if file == "-" and sys.stdout.isatty():
        raise UsageError("-w - writes pcapng, so send it to a file or a pipe")
    try:
        request = CaptureRequest.from_dict(options)
    except InvalidError as error:
        raise UsageError(str(error)) from None

    def show(timeout: float) -> None:
        frames = running.read(timeout)
        if frames and file is None:
            print(*map(to_json if invocation.json else str, frames), sep="\n", flush=True)

    running = Capture(invocation.backend, request, sys.stdout.buffer if file == "-" else file)
    with running, _interruption() as stop:
        print(f"capturing on {', '.join(request.interfaces) or 'every interface'}", file=sys.stderr)
        while not stop.is_set() and not running.ended:
            show(_PATIENCE)
    show(0)
    print(f"{running.captured:,} captured, {running.lost:,} lost", file=sys.stderr)
