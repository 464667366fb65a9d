"""What tomllib does not tell of a text: whether it is safe to parse, and which line each key is on."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from typing import TypeAlias

Place: TypeAlias = tuple[str | int, ...]

MAX_KEY_PARTS = 8  # tomllib's time and memory are quadratic in them
MAX_WORD = 255  # characters outside quotes

# A string that is never closed ends with its line or the text, so that nothing is scanned twice.
_LONG_STRING = r'''"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"{0,5}|''' + r"""'''(?:[^']++|'(?!''))*+'{0,5}"""
_STRING = r""""(?:[^"\\\n]++|\\.)*+"?+|'[^'\n]*+'?+"""
_BARE = r"""[^\s"'#.,=\[\]{}]"""
_PART = rf"(?:{_STRING}|{_BARE}{{1,{MAX_WORD}}}+(?!{_BARE}))"
_DOT = r"[ \t]*+\.[ \t]*+"
_DOTTED = rf"{_PART}(?:{_DOT}{_PART}){{0,{MAX_KEY_PARTS - 1}}}+(?!{_DOT}{_PART})"
_WITHIN_LIMITS = re.compile(rf"(?:[\s.,=\[\]{{}}]++|#.*|{_LONG_STRING}|{_DOTTED})*+")
_TOKEN = re.compile(rf"#.*|{_LONG_STRING}|{_DOTTED}|[\n,=\[\]{{}}]")


def first_excess(text: str) -> int | None:
    """The line of the first key or word that is beyond the limits."""
    end = next(_WITHIN_LIMITS.finditer(text)).end()
    return text.count("\n", 0, end) + 1 if end < len(text) else None


def lines_of_places(text: str) -> dict[Place, int]:
    """The line on which each table, key and array item of valid TOML first appears."""
    lines: dict[Place, int] = {}
    for place, line in _places(text):
        while place and place not in lines:
            lines[place], place = line, place[:-1]
    return lines


def _places(text: str) -> Iterator[tuple[Place, int]]:
    entries = Counter[Place]()  # of each array of tables
    table: Place = ()  # under whose heading we are
    value: Place = ()  # of the last key
    nest: list[
        Place
    ] = []  # what is open: an array's place and its current index, or an inline table's and ""
    line, previous, brackets = 1, "", 0  # the brackets that have opened a heading
    for token in (found[0] for found in _TOKEN.finditer(text) if found[0][0] != "#"):
        index = nest[-1][-1] if nest else None
        if isinstance(index, int) and previous in "[," and token not in "]\n":
            yield (value := nest[-1]), line
        if token == "=":
            yield (value := (*(nest[-1][:-1] if nest else table), *_parts(previous))), line
        elif token == "[" and not nest and previous != "=":
            brackets += 1
        elif brackets:
            table, brackets = _heading(_parts(token), entries, is_entry=brackets == 2), 0
            yield table, line
        elif token in "[{":
            nest.append((*value, 0 if token == "[" else ""))
        elif token in "]}" and nest:
            nest.pop()
        elif token == "," and isinstance(index, int):
            nest[-1] = (*nest[-1][:-1], index + 1)
        line += token.count("\n")
        previous = previous if token == "\n" else token


def _heading(parts: list[str], entries: Counter[Place], *, is_entry: bool) -> Place:
    """A heading under an array of tables belongs to its last entry."""
    place: Place = ()
    for number, part in enumerate(parts, 1):
        place += (part,)
        if is_entry and number == len(parts):
            entries[place] += 1
        if place in entries:
            place += (entries[place] - 1,)
    return place


def _parts(key: str) -> list[str]:
    parts = re.findall(_PART, key)
    return [tomllib.loads(f"part = {part}")["part"] if part[0] in "\"'" else part for part in parts]
