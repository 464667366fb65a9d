"""docs/reference/names.md is the record of what is public. The code keeps to it, and the manual explains it.

A name that is not recorded yet fails nothing. `./dev reference` records it, by running this file.
"""

import os
import re
import tomllib
from pathlib import Path

import pytest

from routelet._engine import _native
from surface import listing
from surface.listing import Row
from surface.reference import broken, read, write

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGE = DOCS / "reference/names.md"
SECTIONS = [DOCS / page for page in ("reference/configuration.md", "tasks/controllers.md", "tasks/sflow.md")]
REFRESH = os.environ.get("ROUTELET_REFRESH")


def recorded(title):
    return read(PAGE.read_text())[title]


def spans(*pages):
    """Each word that these pages have as code."""
    text = "\n".join(page.read_text() for page in pages if page != PAGE)
    return {*re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL)))}


def test_the_code_keeps_every_name_that_is_recorded(cli, router):
    seen = set()
    actual = {
        **{module.__name__: [*listing.python(module, router, seen)] for module in listing.MODULES},
        "pytest": [*listing.plugin()],
        "Configuration": [*listing.configuration()],
        "Values": [*listing.values()],
        "Other settings": [*listing.machine()],
        "Command line": [*listing.command_line()],
        "JSON": [*listing.json_output(cli, router)],
        "Metrics and their labels": [*listing.metrics(router)],
    }
    if REFRESH != "--break":
        assert broken(read(PAGE.read_text()), actual) == [], "if that is meant, run `./dev reference --break`"
    if REFRESH:
        PAGE.write_text(write(actual))


def test_the_manual_lists_every_drop_as_the_data_plane_words_it():
    page = DOCS / "reference/drops.md"
    head, rule, table = page.read_text().partition("|---|---|\n")
    rows = "".join(f"| `{name}` | {meaning} |\n" for name, meaning in _native.DROPS[1:])
    if REFRESH:
        page.write_text(head + rule + rows)
    else:
        assert table == rows, "run `./dev reference`"


def keys(row):
    return {member.partition("=")[0] for member in row.members}


def test_the_version_1_file_has_every_key():
    document = tomllib.loads((ROOT / "tests/config/version-1.toml").read_text())
    for row in recorded("Configuration"):
        section, _, inner = row.name.strip("[]").partition(".")
        tables = document[section]
        tables = [*tables.values()] if inner == "NAME" else tables if row.name.endswith("]]") else [tables]
        if inner == "nexthops":
            tables = [hop for route in tables for hop in route.get(inner, ())]
        given = {key for table in tables for key in table} | {"ruleset"}  # which stands in place of `text`
        assert keys(row) - given == set(), row.name


def test_the_manual_explains_every_key():
    explained = spans(*SECTIONS, DOCS / "reference/policy.md", DOCS / "tasks/protection.md")
    assert {key for row in recorded("Configuration") for key in keys(row)} - explained == set()


def test_the_manual_gives_the_settings_defaults():
    text = "".join(page.read_text() for page in SECTIONS)
    rows = re.findall(r"^\| `(\w+)\.(\w+)` \| `?(.*?)`? \|", text, re.MULTILINE)
    given = {(f"[{section}]", key): default for section, key, default in rows}
    for row in recorded("Configuration"):
        for key, _, default in (member.partition("=") for member in row.members):
            assert default == "..." or given.get((row.name, key), default) == default, key


def test_help_and_the_manual_give_every_command(cli):
    commands = next(row for row in recorded("Command line") if row.name == "routelet").members
    for text in ("\n".join(cli("help")), (DOCS / "reference/cli.md").read_text()):
        stems = (word.partition("[")[0] for word in commands)
        assert [stem for stem in stems if not re.search(rf"\b{stem}", text) and stem != "neighbor"] == []


def test_the_manual_mentions_every_python_name():
    names = {
        name
        for module in listing.MODULES
        for row in recorded(module.__name__)
        if row.name.isidentifier()
        for name in row.members
        if not name.startswith("_")
    }
    assert " ".join(sorted(names - spans(*DOCS.rglob("*.md")))) == ""


@pytest.mark.parametrize(
    ("name", "old", "new", "complaint"),
    [
        ("f()", "a b=1", "a b=1 c=2 * d=3", None),
        ("f()", "a / * b", "renamed / b=1", None),
        ("f()", "a b=1", "a", "has lost b"),
        ("f()", "a b=1", "a b=2", "has lost b=1"),
        ("f()", "a b", "b a", "has lost a in position 0"),
        ("f()", "a b=1", "a * b=1", "has lost b in position 1"),
        ("f()", "a", "a * b", "now requires b"),
        ("f()", "*values", "a=1 *values", "has lost *values from 0"),
        ("[api]", "group=...", "user=... group=...", None),
        ("[api]", "group=...", "group=... user", "now requires user"),
        ("routelet", "status ru[le]", "st[atus] ru[le] system", None),
        ("routelet", "r[oute]", "r[ule] ro[ute]", "has lost r for route"),
        ("top", ".fpm", ".fpm[].vrf", None),
        ("top", ".fpm[].vrf", ".fpm.NAME.vrf", "has lost .fpm[].vrf"),
    ],
)
def test_only_a_change_that_breaks_a_user_is_refused(name, old, new, complaint):
    promised, actual = ({"S": [Row(name, members.split())]} for members in (old, new))
    complaints = broken(read(write(promised)), actual)
    assert f"S: {name} {complaint}" in complaints if complaint else complaints == []
    assert broken(promised, {}) == [f"S: {name} is gone"]
