"""The testbed's namespaces work, and nothing of them outlives it."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from routelet._testbed import TestbedError, wait_until
from support.processes import running
from support.tcp import transfer
from support.testbed import Testbed

pytestmark = pytest.mark.root

HOLDER = """
import contextlib, signal
from support.testbed import Testbed
with contextlib.suppress(KeyboardInterrupt), Testbed() as bed:
    host = bed.namespace("a")
    sleeper = host.spawn("sh", "-c", "echo started; exec sleep 120")
    sleeper.wait_ready(sleeper.log, "sleep")
    print(host.name, sleeper.pid, bed.directory, flush=True)
    signal.pause()
"""


@pytest.mark.parametrize("address", ["10.0.0.2", "2001:db8::2"])
def test_linked_namespaces_reach_each_other(testbed, address):
    a, b = testbed.namespace("a"), testbed.namespace("b")
    testbed.link(a.at("eth0", "10.0.0.1/24", "2001:db8::1/64"), b.at("eth0", "10.0.0.2/24", "2001:db8::2/64"))
    assert a.ping(address, "-W30")
    assert a.traceroute(address) == [address]
    assert transfer(a, b, address, b"hello" * 100_000) == b"hello" * 100_000


def test_a_failed_command_is_reported_with_its_own_words(testbed):
    with pytest.raises(TestbedError, match='Cannot find device "eth9"'):
        testbed.namespace("a").ip("link set eth9 up")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_left_after_a_signal(ending):
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER], cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True
    ) as holder:
        name, pid, directory = holder.stdout.readline().split()
        with Testbed():
            assert running(pid), "a testbed that is in use must be left alone"
        holder.send_signal(ending)
    if ending == signal.SIGKILL:
        with Testbed():
            pass
    wait_until(lambda: not running(pid), "its program to end")
    assert not Path("/run/netns", name).exists()
    assert not Path(directory).exists()


@pytest.mark.frr
def test_frr_starts_the_daemons_that_its_configuration_needs(testbed):
    box = testbed.namespace("r")
    with box.socket() as listener:
        listener.bind(("127.0.0.1", 2620))
        listener.listen()
        frr = testbed.frr(box, "ip route 192.0.2.0/24 blackhole\nrouter bgp 65001", fpm=2620)
        assert set(frr.processes) - {"mgmtd"} == {"zebra", "staticd", "bgpd"}
        wait_until(lambda: "192.0.2.0/24" in box.ip("route"), "the static route")
        listener.settimeout(30)
        listener.accept()[0].close()
    frr.stop()
    frr.start()
    wait_until(lambda: "192.0.2.0/24" in frr.json("show ip route"), "the static route again")
