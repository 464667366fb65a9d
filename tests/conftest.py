"""The fixtures that every suite shares, and what the `root` and `frr` markers mean."""

import os

import pytest

from routelet._testbed import Testbed, lacking
from routelet.lab import Lab

pytest.register_assert_rewrite("support")


def pytest_runtest_setup(item):
    for marker in ("root", "frr"):
        if item.get_closest_marker(marker) and (missing := lacking(frr=marker == "frr")):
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


@pytest.fixture
def lab():
    with Lab() as made:
        yield made
