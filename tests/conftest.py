"""What every suite shares, besides the fixtures and markers of routelet's own plugin."""

import gc
import signal

import pytest
from scapy.config import conf
from scapy.layers.l2 import Neighbor

# Unless named: they take many minutes, and the first two need images.
collect_ignore = ["appliance", "install", "ike/test_at_length.py"]
pytest_plugins = ["pytester"]
pytest.register_assert_rewrite("support", "linux.bed")


class NoNeighbours(Neighbor):
    """Scapy would look for a missing destination by sending on the machine's own interfaces."""

    def resolve(self, frame, payload):
        pytest.fail("give this Scapy frame a destination address")


conf.neighbor = NoNeighbours()

# A shell's background job ignores SIGINT, and so would the programs to which tests send Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)

gc.set_threshold(50_000)  # as the command does, which tests run in this process


def pytest_collection_finish():
    gc.freeze()  # the collector need never search the modules and the tests


@pytest.fixture
def testbed():
    """A Testbed. A failed test shows its programs' logs, and a router that crashes fails the test."""
    from support.testbed import Testbed  # not before its assertions can be rewritten

    with Testbed() as bed:
        yield bed
        statuses = [daemon.stop() for daemon in bed.daemons if daemon.process.returncode is None]
        for namespace in bed.namespaces:
            for process in namespace.processes:
                print(f"--- {namespace.label}: {process.log_path.name}\n{process.log()[-8000:]}")
        assert not any(statuses), "a router did not exit cleanly"
