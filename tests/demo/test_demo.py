"""`routelet demo`, in namespaces and inside one process."""

import os
import signal
import subprocess
import sys

import pytest

from routelet._cli import demo as _demo
from routelet._cli import main
from routelet._cli.demo import network

DEMO = [sys.executable, "-m", "routelet", "demo"]
# It may still read everything, since the project can be in a directory that only root may enter.
AS_NOBODY = [
    "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups",
    "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search",
]  # fmt: skip


def demo(*prefix, env=None):
    result = subprocess.run([*prefix, *DEMO], capture_output=True, text=True, env=env, check=False)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert "routelet > isp1 > server" in result.stdout
    assert result.stdout.count("routelet > isp2 > isp1 > server") == 2  # by the rule, then by the VRF
    assert "client is unreachable" in result.stdout
    return result.stdout


@pytest.fixture
def apart(tmp_path):
    """A command prefix under which /run is `tmp_path`, so that no other test's namespaces are there."""
    tmp_path.chmod(0o755)
    return ["unshare", "--mount", "sh", "-c", 'mount -n --bind "$0" /run && exec "$@"', tmp_path]


@pytest.mark.frr
def test_as_root_it_shows_bgp_and_tcp_and_leaves_nothing(apart, tmp_path):
    output = demo(*apart)
    assert output.count("dev wan1 proto bgp") == 2
    assert output.count("arrived intact") == 2
    assert "0 by the kernel" in output
    assert not [*(tmp_path / "netns").iterdir()]


@pytest.mark.frr
def test_ctrl_c_ends_it_quietly_and_leaves_nothing(apart, tmp_path):
    with subprocess.Popen(apart + DEMO, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert any("proto bgp" in line for line in process.stdout)
        assert [*(tmp_path / "netns").iterdir()]
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    assert not [*(tmp_path / "netns").iterdir()]


def test_without_root_it_runs_in_a_lab_and_says_what_it_left_out():
    output = demo(*(AS_NOBODY if os.geteuid() == 0 else ()))
    assert "Left out for want of root: network namespaces, FRR with BGP, and TCP." in output


@pytest.mark.root
def test_without_frr_it_runs_in_a_lab_and_says_why(tmp_path):
    assert "for want of FRR" in demo(env=os.environ | {"ROUTELET_FRR": str(tmp_path)})


def test_a_step_that_does_not_happen_fails_it(monkeypatch, capsys):
    monkeypatch.setattr(_demo, "lacking", lambda frr: "root")
    monkeypatch.setitem(network.PROVIDER_ROUTES, "isp2", {})
    assert main(["demo"]) == 1
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.split()[:3] == ["FAILED", "client:", "traceroute"]
