"""Nothing of a lab with FRR and namespaces outlives it, however its program ends."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from routelet._testbed import wait_until
from routelet._testbed.process import run
from routelet.lab import Lab
from support.processes import leaking_nothing, running

pytestmark = pytest.mark.frr

# It has no `with` and no close(), which is the least that a script can do to help.
SCRIPT = """
import json, sys
from routelet.lab import Lab
lab = Lab(clock="real")
r, a = lab.router("r1", frr="router ospf"), lab.host("a", namespace=True)
lab.link(r.at("lan", "10.0.0.1/24"), a.at("eth0", "10.0.0.2/24"))
a.run("sh", "-c", "setsid sleep 120 > /dev/null 2>&1 &")
r.vtysh("show version")
print(json.dumps([r.netns, a.netns]), flush=True)
sys.stdin.read()
"""


def programs(namespaces):
    return [pid for name in namespaces for pid in run("ip", "netns", "pids", name).stdout.split()]


def assert_gone(namespaces, pids):
    wait_until(lambda: not any(map(running, pids)), "its programs to end")
    assert not [name for name in namespaces if Path("/run/netns", name).exists()]
    assert not Path("/run/routelet-testbed", namespaces[0].partition("-")[0]).exists()


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL], ids=["exit", "ctrl-c", "kill"])
def test_a_scripts_lab_is_removed_and_a_live_one_is_not(lab, ending):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SCRIPT], **pipes) as script:
        namespaces = json.loads(script.stdout.readline())
        pids = programs(namespaces)
        live = lab.host("live", namespace=True)
        bystander = live.start("sleep 120")
        assert len(pids) >= 3
        assert programs(namespaces) == pids
        script.send_signal(ending) if ending else script.stdin.close()
        script.wait(60)
    if ending == signal.SIGKILL:
        with Lab(clock="real") as next_run:
            next_run.host("a", namespace=True)

    assert_gone(namespaces, pids)
    assert bystander.returncode is None
    assert live.ping("127.0.0.1")


def test_closing_gives_back_threads_descriptors_and_signal_handlers():
    def use():
        with Lab(clock="real") as lab:
            r, a = lab.router("r1", frr=""), lab.host("a", namespace=True)
            lab.link(r.at("lan", "10.0.0.1/24"), a.at("eth0", "10.0.0.2/24"))
            assert a.ping("10.0.0.1")
            r.vtysh("show version")
            namespaces = [r.netns, a.netns]
            pids = programs(namespaces)
        assert_gone(namespaces, pids)

    use()  # DPDK keeps what it opens
    handler = signal.getsignal(signal.SIGTERM)
    with leaking_nothing():
        use()
    assert signal.getsignal(signal.SIGTERM) == handler
