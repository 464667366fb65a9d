"""One run of the command: its options, and its connection to the router, made when first needed."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import attrs

from routelet._formats.ip.context import Context, rt_tables
from routelet._formats.ip.words import Fields, Keywords, Reader, UsageError, Words, refused, sets, takes
from routelet._protocol import Backend, Change
from routelet.api import Router
from routelet.model import _convert
from routelet.model._value import plain


def _path(word: str) -> str:
    # An unset shell variable must not send a command to the default router.
    if not word:
        raise ValueError("the path is empty")
    return word


OPTIONS: Keywords[Reader] = Keywords(
    {
        "--socket": takes("socket", _path),
        "--owner": takes("owner"),
        "-4": sets(family="inet"),
        "-6": sets(family="inet6"),
        "-f[amily]": takes("family", _convert.family),
        "-j[son] --json": sets(json=True),
        "-p[retty] --pretty": sets(pretty=True),
        "-b[atch] --batch": takes("batch"),
        "-br[ief] --brief": sets(brief=True),
        "-o[neline] --oneline": sets(oneline=True),
        "-s[tats] -statistics --stats": sets(stats=True),
        "-d[etails] --details": sets(),
        "-N[umeric] --numeric": sets(numeric=True),
        "-c[olor] --color": sets(colour=True),
        "--partial": sets(partial=True),
        "--field": takes("field"),
        "--export": sets(export=True),
        "--prune": sets(prune=True),
        "--confirm-within": takes("confirm_within", _convert.period),
        "--state": takes("state", _path),
        "--name": takes("name"),
        "--last-good": sets(last_good=True),
        "-V[ersion] --version": sets(version=True),
        "-h[elp] --help": sets(help=True),
        "-n[etns]": refused("choose the router with --socket"),
        "--dry-run": refused("`routelet config diff FILE` shows what an apply would change"),
        "-force": refused("a batch is applied whole or not at all"),
        "-r[esolve] -a[ll] -t[imestamp] -l[oops] -hu[man] -iec -0 -B -M": refused(),
    }
)
_PING_OPTIONS = ("-c", "-i", "-s", "-I", "-W", "-n")  # as ping(8) has them

# After `capture` these are tcpdump's, and not ip's. Each has the keyword that it sets, if any.
CAPTURE_OPTIONS = {
    **dict.fromkeys(("-i", "--interface"), "interfaces"),
    **dict.fromkeys(("-Q", "--direction", "--drops"), "direction"),
    **dict.fromkeys(("-w", "--write"), "file"),
    **dict.fromkeys(("-c", "--count"), "count"),
    **dict.fromkeys(("-s", "--snaplen"), "snaplen"),
    **dict.fromkeys(("-n", "-nn", "-l", "-U"), None),
    "--sample": "sample",
    "--duration": "duration",
}

# Both tools let a value touch its letter, and letters that take none come before it: -c1, -nni lan.
_JOINED = {
    "ping": re.compile(r"-(?=..)n*([cisIW])(.*)"),
    "capture": re.compile(r"-(?=..)[nlU]*([iQwcs])(.*)"),
}


@attrs.define(kw_only=True)
class Invocation:
    socket: str | None = attrs.field(factory=lambda: os.environ.get("ROUTELET_SOCKET") or None)
    owner: str = "api"
    family: str | None = None
    json: bool = False
    pretty: bool = False
    brief: bool = False
    oneline: bool = False
    stats: bool = False
    numeric: bool = False
    colour: bool = False
    partial: bool = False
    field: str | None = None
    export: bool = False
    prune: bool = False
    confirm_within: float | None = None
    state: str | None = None
    name: str | None = None
    last_good: bool = False
    version: bool = False
    help: bool = False
    _router: Router | None = None

    @property
    def router(self) -> Router:
        self._router = self._router or Router.connect(self.socket, owner=self.owner)
        return self._router

    @property
    def backend(self) -> Backend:
        return self.router._backend

    def select(self, kind: str, where: Fields | None = None) -> Any:
        return self.backend.select(kind, where or {})

    def commit(self, *changes: Change) -> None:
        self.backend.commit(changes, self.owner)

    def close(self) -> None:
        if self._router:
            self._router.close()

    def allow(self, *options: str) -> None:
        """Refuses those of the options for files that this command would ignore."""
        for option in ("partial", "field", "export", "prune", "confirm_within", "state", "name", "last_good"):
            if getattr(self, option) and option not in options:
                raise UsageError(f"--{option.replace('_', '-')} does not apply to this command")

    def print_json(self, document: object) -> None:
        print(to_json(document, indent=2 if self.pretty else None))


def to_json(document: object, indent: int | None = None) -> str:
    """Every value has all its fields, so that a script need not know their defaults."""
    return json.dumps(plain(document, complete=True), indent=indent)


def warn(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        print(f"routelet: warning: {sentence}", file=sys.stderr)


def parse(arguments: Sequence[str]) -> tuple[Invocation, Words]:
    """Options may come anywhere, except that `bench`, `lab exec NODE` and `ping` have their own."""
    given = Words(arguments, Context())
    options: Fields = {}
    command: list[str] = []
    while given and command != ["bench"] and command[:-1] != ["lab", "exec"]:
        word = given.take()
        name, equals, value = word.partition("=")
        pattern = _JOINED.get(command[0]) if command and not OPTIONS.get(name) else None
        if pattern and not equals and (joined := pattern.fullmatch(word)):
            command += [f"-{joined[1]}", *filter(None, [joined[2]])]
        elif (
            not word.startswith("-")
            or word == "-"
            or (command[:1] == ["capture"] and name in CAPTURE_OPTIONS)
            or (command[:1] == ["ping"] and word in _PING_OPTIONS)
        ):
            command.append(word)
        elif option := OPTIONS.get(name):
            attached = Words([value] * bool(equals), given.context)
            attached.last = name
            options |= option(attached if equals else given)
            attached.end()
        else:
            raise OPTIONS.unknown(name, "option")
    if "batch" in options:
        command = ["batch", options.pop("batch"), *command]
    invocation = Invocation(**options)
    context = Context(
        invocation.family,
        invocation.select,
        rt_tables(),
        partial(invocation.select, "routes"),
        invocation.owner,
    )
    return invocation, Words([*command, *given.rest()], context)
