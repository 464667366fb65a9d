"""Fixtures and markers for testing networks. pytest loads this in every project, so it imports on demand."""

from __future__ import annotations

import functools
import re
import sys
import traceback
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from routelet.lab import Lab
    from routelet.traffic import Traffic

_MARKERS = (
    "lab(clock='virtual', seed=0) or lab(file=PATH): how the lab fixture's Lab is made",
    "root: makes network namespaces, so it needs root",
    "frr: starts FRR's daemons, so it needs root and FRR; its lab has the real clock",
)
_LAB = pytest.StashKey["Lab"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    meaning = "fail, and do not skip, a test marked root or frr when the machine lacks what it needs"
    parser.getgroup("routelet").addoption("--routelet-no-skip", action="store_true", help=meaning)
    parser.addini("routelet_no_skip", meaning, type="bool", default=False)


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)


@functools.cache
def _lacking(*, frr: bool) -> str | None:
    from routelet._testbed import lacking

    return lacking(frr=frr)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    # A marker, unlike pytest.skip(), is reported at the test and not at this file.
    if not _must_not_skip(config):
        for item in items:
            if need := _unmet_need(item):
                item.add_marker(pytest.mark.skip(reason=need))


def pytest_runtest_setup(item: pytest.Item) -> None:
    if need := _unmet_need(item):
        (pytest.fail if _must_not_skip(item.config) else pytest.skip)(need)


def _must_not_skip(config: pytest.Config) -> bool:
    return bool(config.getoption("routelet_no_skip") or config.getini("routelet_no_skip"))


def _unmet_need(item: pytest.Item) -> str | None:
    frr = item.get_closest_marker("frr") is not None
    missing = (frr or item.get_closest_marker("root")) and _lacking(frr=frr)
    return f"needs {missing}" if missing else None


@pytest.fixture
def lab(request: pytest.FixtureRequest) -> Iterator[Lab]:
    """An empty routelet Lab. `@pytest.mark.lab(clock="real", seed=1)` gives it arguments.

    With `lab(file=PATH)` it is loaded from a topology file or a script, relative to the test's own.
    """
    from routelet.lab import Lab

    arguments: dict[str, Any] = {"clock": "real"} if request.node.get_closest_marker("frr") else {}
    for marker in reversed([*request.node.iter_markers("lab")]):  # the closest has the last word
        if marker.args:
            pytest.fail("the lab marker takes keywords, as in lab(clock='real', seed=1)", pytrace=False)
        if unknown := marker.kwargs.keys() - {"clock", "seed", "file"}:
            pytest.fail(f"the lab marker takes clock, seed and file, and not {min(unknown)!r}", pytrace=False)
        arguments |= marker.kwargs
    if (file := arguments.get("file")) and "seed" in arguments:
        pytest.fail("the lab marker takes no seed with a file", pytrace=False)
    with Lab.load(request.path.parent / file) if file else Lab(**arguments) as made:
        request.node.stash[_LAB] = made
        yield made
        del request.node.stash[_LAB]


@pytest.fixture
def traffic(lab: Lab) -> Traffic:
    """A routelet traffic generator on the `lab` fixture's hosts. Its runs end with the test."""
    from routelet.traffic import Traffic

    return Traffic(lab)


def _lab_of(item: pytest.Item) -> Lab | None:
    """The `lab` fixture's, or one that a fixture of the project's own gives."""
    if _LAB in item.stash:
        return item.stash[_LAB]
    kind = getattr(sys.modules.get("routelet.lab"), "Lab", ())
    values = (getattr(item, "funcargs", None) or {}).values()
    return next((value for value in values if isinstance(value, kind)), None)


@pytest.hookimpl(hookwrapper=True)  # the old style, which projects on pytest 7 can load too
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    lab = _lab_of(item) if call.excinfo else None
    if call.excinfo and lab and not item.config.getoption("fulltrace"):
        from routelet.pytest_plugin._report import hide_internals

        hide_internals(call.excinfo.value, call.excinfo.tb)
    report = (yield).get_result()
    if report.failed and call.excinfo and lab:
        from routelet.pytest_plugin._report import sections

        paths: pytest.TempPathFactory = item.config._tmp_path_factory  # type: ignore[attr-defined]
        frames = (frame for frame, _ in traceback.walk_tb(call.excinfo.tb))
        name = re.sub(r"\W", "_", item.name)[:40]
        report.sections += sections(lab, frames, lambda: paths.mktemp(f"{name}-lab"))
