"""Runs the Python in docs/reference/policy.md."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/reference/policy.md").read_text()
EXAMPLES = {
    section.partition("\n")[0]: code
    for section in re.split(r"^#+ ", PAGE, flags=re.MULTILINE)
    for code in re.findall(r"^```python\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
}


def test_no_example_is_passed_over():
    assert len(EXAMPLES) == PAGE.count("```python") > 0


@pytest.mark.parametrize("heading", EXAMPLES)
def test_an_example_runs_and_prints_what_the_page_shows(heading, capsys):
    exec(compile(EXAMPLES[heading], heading, "exec"), {})

    printed = capsys.readouterr().out
    assert not printed or f"```text\n{printed}```" in PAGE
