"""Writes and reads the list of public names, and tells which of its promises the code would break."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from surface.listing import Row

Sections = dict[str, list[Row]]

_INTRODUCTION = """\
# Public names

These names are public. All else is private, including `routelet.api`, `routelet.model`, the API socket's
messages and the command line's text. `./dev reference` writes this page, and a test holds the code to it.

A line gives a class's members, a call's parameters or a command's words; `help()` describes the Python ones.
An inherited method appears once. A parameter or key with no `=` is required, and `=...` marks an optional
one. A word may be shortened as far as its `[`. JSON's fields are written as for `jq`.
"""


def write(sections: Sections) -> str:
    lines = [_INTRODUCTION]
    for title, rows in sections.items():
        lines += [f"## {title}", "", *_lines(row for row in rows if not row.repeated), ""]
    return "\n".join(lines)


def _lines(rows: Iterable[Row]) -> Iterator[str]:
    """Names with the same members share a line, except that a method stays with its class."""
    alike = defaultdict(list)
    for row in rows:
        alike[row.name.rpartition(".")[0], tuple(row.members)].append(row.name)
    for (_, members), names in alike.items():
        yield "- " + ": ".join(", ".join(f"`{word}`" for word in part) for part in (names, members) if part)


def read(page: str) -> Sections:
    return {
        section.partition("\n")[0]: [
            Row(name, re.findall("`(.*?)`", members))
            for names, members in re.findall(r"^- ((?:`[^`]*`(?:, )?)+)(.*)", section, re.MULTILINE)
            for name in re.findall("`(.*?)`", names)
        ]
        for section in re.split("^## ", page, flags=re.MULTILINE)[1:]
    }


def _uses(row: Row) -> tuple[set[str], set[str]]:
    """What a user may do by this row, and what they must."""
    if row.name.endswith(("()", "]")):
        return _calls(row.members if row.name.endswith("()") else ["*", *row.members])
    may = set()
    for member in row.members:
        if abbreviated := re.fullmatch(r"([\w-]+)\[([\w-]+)\]", member):
            stem, word = abbreviated[1], abbreviated[1] + abbreviated[2]
            may |= {word, *(f"{word[:length]} for {word}" for length in range(len(stem), len(word)))}
        else:
            may |= {member, *(member[: step.start()] for step in re.finditer(r"\b[.:\[]", member))}
    return may, set()


def _calls(parameters: list[str]) -> tuple[set[str], set[str]]:
    may, must = set(), set()
    for position, parameter in enumerate(each for each in parameters if each != "/"):
        name, optional, _ = parameter.partition("=")
        if name.startswith("*"):
            if name != "*":
                may.add("**keywords" if name.startswith("**") else f"*values from {position}")
            continue
        before = parameters[: parameters.index(parameter)]
        by_name = "/" not in parameters or "/" in before
        may |= {name} if by_name else set()
        if not any(each.startswith("*") for each in before):
            may.add(f"{name if by_name else 'an argument'} in position {position}")
        (may if optional else must).add(parameter if by_name else f"argument {position}")
    return may, must


def broken(promised: Sections, actual: Sections) -> list[str]:
    """A sentence for each thing that worked by `promised`, and no longer does."""
    sentences = []
    for title, rows in promised.items():
        now = {row.name: row for row in actual.get(title, ())}
        for row in rows:
            if row.name not in now:
                sentences.append(f"{title}: {row.name} is gone")
                continue
            (could, had_to), (may, must) = _uses(row), _uses(now[row.name])
            sentences += [f"{title}: {row.name} has lost {use}" for use in sorted(could - may)]
            sentences += [f"{title}: {row.name} now requires {use}" for use in sorted(must - had_to)]
    return sentences
