"""Writes and reads the reference's tables, and tells which of their promises the code would break."""

import re

from surface.listing import Row

Sections = dict[str, list[Row]]

_INTRODUCTION = """\
# Reference

Every name here is public, and is kept: a later release may add to this page, and takes nothing from it. All
else is private, including the modules `routelet.api` and `routelet.model`, the API socket's messages and
the command line's text. `./dev reference` writes the page from the code, and a test holds the code to it.

In Python, a class's row has its members, and a call's row its parameters. A method that several classes
share has its parameters under the first. A parameter or key with no `=` is required, and `=...` marks one
that is optional. A command's word may be shortened as far as its `[`. JSON's fields are written as for
`jq`; where one has the name of a value after it, that value's row gives the rest.
"""


def write(sections: Sections) -> str:
    lines = [_INTRODUCTION]
    for title, rows in sections.items():
        prose = any(row.summary for row in rows)
        lines += [f"## {title}", "", "| Name | Has |" + " Summary |" * prose, "|---|---|" + "---|" * prose]
        for row in rows:
            cells = [f"`{row.name}`", ", ".join(f"`{member}`" for member in row.members)]
            cells += [row.summary.replace("|", "\\|")] * prose
            lines += [f"| {' | '.join(cells)} |"] * (not row.repeated)
        lines.append("")
    return "\n".join(lines)


def read(page: str) -> Sections:
    return {
        section.partition("\n")[0]: [
            Row(name, re.findall("`(.*?)`", members))
            for name, members in re.findall(r"^\| `(.*?)` \|(.*?)\|", section, re.MULTILINE)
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
