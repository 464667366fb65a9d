"""The direction of the data plane's includes. pyproject.toml has the same contract for Python."""

import re
from pathlib import Path

import pytest

DATAPLANE = Path(__file__).parents[1] / "dataplane"
MAY_INCLUDE = {
    "runtime": {"pipeline", "state", "port", "lookup", "base"},
    "pipeline": {"state", "port", "lookup", "base"},
    "state": {"lookup", "base"},
    "port": {"base"},
    "lookup": {"base"},
    "traffic": {"port", "base"},
    "bench": {"state", "lookup", "base"},
    "base": set(),
}


@pytest.mark.parametrize("folder", sorted(path.name for path in DATAPLANE.iterdir() if path.is_dir()))
def test_includes_point_down_and_never_at_python(folder):
    text = "".join(path.read_text() for path in (DATAPLANE / folder).glob("*.[ch]"))
    assert set(re.findall(r'#include "(\w+)/', text)) <= MAY_INCLUDE[folder] | {folder}
    assert "Python.h" not in text
