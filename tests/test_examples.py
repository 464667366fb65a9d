"""Every script in docs/examples runs, as its reader would run it."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

from routelet import config
from routelet.config._check import check

EXAMPLES = Path(__file__).parents[1] / "docs/examples"
SCRIPTS = sorted(EXAMPLES.glob("*.py"))
NEEDS = {"Needs root.": pytest.mark.root, "Needs root and FRR.": pytest.mark.frr}


def marked(script):
    docstring = " ".join((ast.get_docstring(ast.parse(script.read_text())) or "").split())
    return pytest.param(script, id=script.name, marks=[NEEDS[words] for words in NEEDS if words in docstring])


@pytest.mark.parametrize("script", [marked(script) for script in SCRIPTS])
def test_an_example_runs(script, tmp_path):
    under = ["-m", "pytest", f"--config-file={os.devnull}", "-pno:cacheprovider"] * script.match("test_*")
    subprocess.run([sys.executable, *under, script], cwd=tmp_path, stdin=subprocess.DEVNULL, check=True)


@pytest.mark.frr
@pytest.mark.parametrize("site", ["edge", "branch", "site-to-site"])
def test_a_whole_routers_files_pass_their_checks(site):
    assert check(config.load(EXAMPLES / site / "router.toml")) == []
    subprocess.run(["vtysh", "--dryrun", "--inputfile", EXAMPLES / site / "frr.conf"], check=True)
