"""The manual's examples and tutorials run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "appliance/README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    ("page", "last_line"),
    [
        ("README.md", "answer with ICMP type 3 code 13"),
        ("docs/tasks/bonds.md", "p1 is no_partner. p2 is active."),
        ("docs/tasks/firewall.md", "0 connections are left"),
        ("docs/tasks/sflow.md", "about 20,000 packets"),
        (
            "docs/tasks/labs.md",
            "dropped at r, link_loss: the link from r.wan to server.eth0 loses every frame",
        ),
    ],
)
def test_the_first_python_example_runs(page, last_line, capsys):
    exec(examples(page)[0], {})
    assert capsys.readouterr().out.splitlines()[-1] == last_line


def test_the_scripting_tutorial_runs(pytester):
    script = pytester.makepyfile("".join(examples("docs/learn/scripting.md")))
    result = pytester.runpython(script)
    assert result.ret == 0
    assert "10.1.0.1 10.0.13.3 10.3.0.2" in result.outlines
    assert (pytester.path / "triangle.svg").exists()


@pytest.mark.parametrize(("page", "tests"), [("docs/learn/pytest.md", 3), ("docs/tasks/pytest.md", 10)])
def test_the_tests_of_a_page_pass(pytester, page, tests):
    pytester.makepyfile(test_page="import pytest\n" + "".join(examples(page)))
    pytester.runpytest_subprocess().assert_outcomes(passed=tests)


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {"", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_pages_and_headings_that_exist(page):
    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [
        link for link in links if link[1] not in anchors(page.parent / link[0] if link[0] else page)
    ] == []
