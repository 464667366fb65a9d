"""Finds the command, runs it, and turns its failure into one line and an exit status."""

import io
import os
import pkgutil
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import TypeAlias

from routelet._cli import network, reports, usage
from routelet._cli.completion import completion
from routelet._cli.invocation import Invocation, parse
from routelet._formats.ip.commands import OBJECTS
from routelet._formats.ip.words import Keywords, UsageError, Words, refused
from routelet.model import RouterError, UnreachableError

DONE, REFUSED, BAD_USAGE, UNREACHABLE = range(4)

Handler: TypeAlias = Callable[[Words, Invocation], int | None]


def _late(name: str) -> Handler:
    """A command whose module is imported only when it runs, so that the others start quickly."""
    return lambda words, invocation: pkgutil.resolve_name(f"routelet._cli.{name}")(words, invocation)


COMMANDS: Keywords[Handler] = Keywords(
    {
        **{
            spellings: command if isinstance(command, refused) else partial(network.execute, command)
            for spellings, command in OBJECTS.items()
        },
        "run": _late("run:run"),
        "restart": _late("restart:restart"),
        "demo": _late("demo:demo"),
        "lab": _late("lab.command:lab"),
        "config": _late("configure:config"),
        **{
            verb: refused(f"use `routelet config {verb}`")
            for verb in ("check", "diff", "apply", "confirm", "rollback", "save", "history")
        },
        "firewall": _late("firewall:firewall"),
        "conntrack": _late("firewall:conntrack"),
        "status": reports.status,
        "stats": reports.stats,
        "top": _late("top:top"),
        "doctor": _late("doctor.command:doctor"),
        "audit": _late("audit.command:audit"),
        "ping": _late("ping:ping"),
        "mo[nitor]": _late("monitor:monitor"),
        "shell": _late("shell:shell"),
        "batch": network.batch,
        "capture": _late("capture:capture"),
        "bench": _late("bench:bench"),
        "system": _late("system.command:system"),
        "completion": lambda words, invocation: completion(COMMANDS, words, invocation),
    }
)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a description may be beyond the locale
    try:
        status = _dispatch(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except RouterError as error:
        _complain(error)
        return {UsageError: BAD_USAGE, UnreachableError: UNREACHABLE}.get(type(error), REFUSED)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        with suppress(OSError):  # the error may have been another file's
            sys.stdout.flush()
        # Python flushes once more on its way out, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        _complain(error)
        return REFUSED
    return status


def _complain(error: Exception) -> None:
    import logging

    from routelet import _logs

    print(f"{_logs.prefix(logging.ERROR, sys.stderr)}{error}", file=sys.stderr)


def _dispatch(arguments: Sequence[str]) -> int:
    invocation, words = parse(arguments)
    if invocation.version:
        print(usage.version())
        return DONE
    command = words.rest()
    if invocation.help or "help" in command[:2]:
        print(usage.text(next((word for word in command if word != "help"), "")))
        return DONE
    if not command:
        print(usage.text(""), file=sys.stderr)
        return BAD_USAGE
    words = Words(command, words.context)
    with closing(invocation):
        return COMMANDS.take(words, "command")(words, invocation) or DONE
