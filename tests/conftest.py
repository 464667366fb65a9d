"""The fixtures that every suite shares, and what the `root` and `frr` markers mean."""

import functools
import os
import shutil

import pytest

from routelet._testbed import Testbed, can_make_namespaces, frr_installed


@functools.cache
def lacking(marker):
    if not can_make_namespaces():
        return "the privilege to make network namespaces"
    if marker == "frr" and not frr_installed():
        return "FRR"
    path = f"{os.environ['PATH']}:/usr/sbin"
    return next((tool for tool in ("ping", "traceroute") if not shutil.which(tool, path=path)), None)


def pytest_runtest_setup(item):
    for marker in ("root", "frr"):
        if item.get_closest_marker(marker) and (missing := lacking(marker)):
            # A skip in CI would hide that nothing was tested.
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {missing}")


@pytest.fixture
def testbed():
    """A Testbed. A failed test shows its programs' logs, and a router that crashes fails the test."""
    with Testbed() as bed:
        yield bed
        statuses = [daemon.stop() for daemon in bed.daemons if daemon.process.returncode is None]
        for namespace in bed.namespaces:
            for process in namespace.processes:
                print(f"--- {namespace.label}: {process.log_path.name}\n{process.log()[-8000:]}")
        assert not any(statuses), "a router did not exit cleanly"
