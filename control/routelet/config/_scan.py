"""What tomllib does not tell of a text: whether it is safe to parse, and which line each key is on."""

import re
import tomllib
from collections import Counter
from typing import TypeAlias

import tree_sitter_toml
from tree_sitter import Language, Node, Parser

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


def first_excess(text: str) -> int | None:
    """The line of the first key or word that is beyond the limits."""
    end = next(_WITHIN_LIMITS.finditer(text)).end()
    return text.count("\n", 0, end) + 1 if end < len(text) else None


def lines_of_places(text: str) -> dict[Place, int]:
    """The line on which each table, key and array item of valid TOML first appears."""
    lines: dict[Place, int] = {}
    entries = Counter[Place]()  # the length so far of each array of tables

    def visit(node: Node, place: Place) -> None:
        children = [child for child in node.named_children if child.type != "comment"]
        if node.type == "pair":
            place += _parts(children.pop(0))
        elif node.type in ("table", "table_array_element"):
            place = _heading(_parts(children.pop(0)), entries, is_entry=node.type != "table")
        for depth in range(len(place)):
            lines.setdefault(place[: depth + 1], node.start_point[0] + 1)
        for index, child in enumerate(children):
            visit(child, (*place, index) if node.type == "array" else place)

    visit(Parser(Language(tree_sitter_toml.language())).parse(text.encode(errors="replace")).root_node, ())
    return lines


def _heading(parts: tuple[str, ...], entries: Counter[Place], *, is_entry: bool) -> Place:
    """A heading under an array of tables belongs to its last entry."""
    place: Place = ()
    for number, part in enumerate(parts, 1):
        place += (part,)
        if is_entry and number == len(parts):
            entries[place] += 1
        if place in entries:
            place += (entries[place] - 1,)
    return place


def _parts(key: Node) -> tuple[str, ...]:
    if key.type == "dotted_key":
        return tuple(part for child in key.named_children for part in _parts(child))
    text = (key.text or b"").decode()
    return (*tomllib.loads(f"{text} = 0"),) if key.type == "quoted_key" else (text,)
