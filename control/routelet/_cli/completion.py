"""`completion`. A command's own reader is run up to the cursor, and tells what it would take there."""

import os
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from routelet._cli.invocation import OPTIONS, Invocation, parse
from routelet._formats.ip.context import Context
from routelet._formats.ip.words import CURSOR, Expected, Keywords, Words
from routelet.api import Router
from routelet.model import Interface, Neighbour, Route, RouterError, Rule, _convert

_FILES = 4  # the exit status that asks the shell for files' names
_PATIENCE = 1  # seconds, for a router to give its names
_SCRIPTS = Keywords(
    {
        "bash": f"""\
# Completes routelet's commands, and the names of a running router's interfaces, VRFs and tables.
_routelet() {{
	local found
	found=$(_ROUTELET_LINE=${{COMP_LINE:0:COMP_POINT}} "${{1/#\\~/$HOME}}" completion bash 2>/dev/null)
	[[ $? != {_FILES} ]] || compopt -o default
	COMPREPLY=()
	[[ -z $found ]] || mapfile -t COMPREPLY <<<"$found"
}}
complete -F _routelet routelet"""
    }
)
# The collections whose names each of these values may be.
_NAMES = {
    **dict.fromkeys(("name", "iif", "oif", "master"), ("interfaces", "vrfs")),
    **dict.fromkeys(("dev", "parent", "interfaces"), ("interfaces",)),
    "vrf": ("vrfs",),
    "a table": ("tables", "vrfs"),
}
_PATHS = ("file", "director", "bundle", "socket", "state")  # what the description of a path has


def completion(commands: Keywords[Any], words: Words, invocation: Invocation) -> int:
    invocation.allow()
    script = _SCRIPTS.take(words, "shell")
    words.end()
    if (line := os.environ.get("_ROUTELET_LINE")) is None:
        print(script)
        return 0
    try:
        _, *before, begun = shlex.split(f"{line}?")  # the mark makes a word of one that is not begun
    except ValueError:  # inside quotes
        return _FILES
    found, files = _complete(commands, before, begun[:-1])
    print(*found, sep="\n")
    return _FILES if files else 0


def expected(commands: Keywords[Any], arguments: Sequence[str]) -> Expected:
    """What may follow these arguments. After a mistake, nothing may."""
    try:
        if arguments and (option := OPTIONS.get(arguments[-1])):
            option(Words([CURSOR], Context()))
        invocation, words = parse(arguments)
        command = [word for word in words.rest() if word != "help"]
        reading = Words([*command, CURSOR], Context(invocation.family))
        commands.take(reading, "command")(reading, invocation)
    except Expected as expectation:
        return expectation
    except RouterError:
        pass
    return Expected()


def _complete(commands: Keywords[Any], before: list[str], begun: str) -> tuple[list[str], bool]:
    """The words that `begun` may become, and whether it may be a file's name."""
    if begun.startswith("-"):
        return [*_keywords(OPTIONS, begun)], False
    next_word = expected(commands, before)
    found = [*_keywords(next_word.keywords, begun)] if next_word.keywords else []
    values = _names(before, next_word.what) if next_word.what in _NAMES else _choices(next_word)
    found += [value for value in [*values, *["help"] * (not before)] if value.startswith(begun)]
    return found, not values and any(part in next_word.what for part in _PATHS)


def _keywords(keywords: Keywords[Any], begun: str) -> Iterator[str]:
    """One spelling of each, so that synonyms do not stand in each other's way."""
    for synonyms in keywords.synonyms:
        yield from [word for word in synonyms if word.startswith(begun)][:1]


def _choices(value: Expected) -> list[str]:
    """Most words are left for the model to convert, in the field of the same name."""
    fields = (cls._converters().get(value.what) for cls in (Route, Rule, Interface, Neighbour))
    converter = next(filter(None, fields), str) if value.converter in (str, str.lower) else value.converter
    wanted = _convert.wanted(lambda nonsense: converter(str(nonsense)))
    return [*wanted.get("enum", ()), *wanted.get("examples", ())]


def _names(before: list[str], what: str) -> list[str]:
    try:
        with Router.connect(parse(before)[0].socket, timeout=_PATIENCE) as router:
            return [each.name for kind in _NAMES[what] for each in getattr(router, kind) if each.name]
    except RouterError:
        return []
