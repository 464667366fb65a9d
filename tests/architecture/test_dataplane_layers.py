"""The data plane's includes point down, make no circle, and keep its features apart."""

import graphlib
import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2] / "dataplane"
# Each folder may include its own headers, and those of the folders that these may include.
BELOW = {
    "base": [],
    "lookup": ["base"],
    "port": ["base"],
    "state": ["lookup"],
    "pipeline": ["state", "port"],
    "service": ["pipeline"],
    "runtime": ["service"],
    "features": ["runtime"],
    "testing": ["state", "port"],
}
SOURCES = {path.relative_to(ROOT): path.read_text() for path in ROOT.rglob("*.[ch]")}
INCLUDES = [
    (path, Path(name)) for path, text in SOURCES.items() for name in re.findall(r'#include "(.+)"', text)
]
FEATURES = [path.name for path in (ROOT / "features").iterdir() if path.is_dir()]


def usable_from(folder):
    return {folder}.union(*map(usable_from, BELOW[folder]))


def feature_of(path):
    return path.parts[1] if path.parts[0] == "features" else None


def test_includes_point_down():
    assert [(a, b) for a, b in INCLUDES if b.parts[0] not in usable_from(a.parts[0])] == []


def test_modules_make_no_circle():
    """A module is a header together with the source file of its name."""
    graph = defaultdict(set)
    for path, header in INCLUDES:
        graph[path.with_suffix("")] |= {header.with_suffix("")} - {path.with_suffix("")}
    assert len([*graphlib.TopologicalSorter(graph).static_order()]) > 50


def test_features_do_not_include_each_other():
    assert [(a, b) for a, b in INCLUDES if feature_of(b) not in (None, feature_of(a))] == []


def test_only_the_list_names_a_feature():
    named = {
        (str(path), name)
        for path, text in SOURCES.items()
        for name in re.findall(r"\brl_(\w+)_feature\b", text)
        if name != feature_of(path)
    }
    assert named == {("features/list.c", name) for name in FEATURES}


def test_nothing_includes_python():
    assert [path for path, text in SOURCES.items() if "Python.h" in text] == []
