"""The plugin as a user's project meets it: pytest in a process of its own, with no configuration of ours."""

import re
from xml.etree import ElementTree

import pytest
from scapy.layers.inet import ICMP
from scapy.utils import rdpcap

NETWORK = """
import pytest
from routelet.packet import udp

@pytest.fixture
def net(lab):
    r, far, a, b = lab.router("r1"), lab.router("r2"), lab.host("a"), lab.host("b")
    lab.link(r.at("lan", "10.0.0.1/24"), a.at("eth0", "10.0.0.2/24"))
    lab.link(r.at("wan", "10.0.1.1/24"), far.at("wan", "10.0.1.2/24"))
    lab.link(far.at("lan", "10.0.2.1/24"), b.at("eth0", "10.0.2.2/24"))
    r.routes.add("10.0.2.0/24", via="10.0.1.2")  # and r2 has no route back
    return r, a
"""
FAILURES = """
def test_ping(net):
    assert net[1].ping("10.0.2.2")

def test_trace(net):
    assert net[0].trace(udp(src="10.0.0.2", dst="10.0.2.2"), iif="lan").oif == "lan"

def test_load(net, traffic):
    assert traffic.run(net[1], udp(dst="10.0.9.9"), count=50).lost == 0

@pytest.fixture
def broken(net):
    net[1].send(udp(dst="203.0.113.9"))
    raise KeyError("in a fixture")

def test_set_up(broken):
    pass

def test_refused(net):
    net[0].routes.add("10.9.0.0/16", via="10.7.0.1")

def test_closed_router(net):
    net[1].ping("10.0.2.2")
    net[0].close()
    assert False

def test_closed_lab(lab, net):
    lab.close()
    assert False

def test_passes(net):
    pass

@pytest.mark.xfail
def test_expected(net):
    assert False
"""
PRIVILEGED = """
import os, pytest
os.geteuid = lambda: 65534

@pytest.mark.root
def test_root(): pass

@pytest.mark.frr
def test_frr(lab): pass

def test_ordinary(): pass
"""


def report_of(result, test):
    return re.search(rf"^_+ [\w ]*{test} _+\n(.*?)^(___+ \w|===)", result.stdout.str(), re.M | re.S)[1]


@pytest.mark.parametrize("how", [[], ["-n2"]], ids=["alone", "xdist"])
def test_a_failure_shows_traces_and_drops_and_saves_a_capture(pytester, how):
    pytester.makepyfile(NETWORK + FAILURES)
    result = pytester.runpytest_subprocess(*how)
    result.assert_outcomes(failed=6, errors=1, passed=1, xfailed=1)

    ping = report_of(result, "test_ping")
    assert re.search(r"a sent .*received by b\nb's reply .*dropped at r2, no_route", ping, re.S)
    assert "r2 dropped: {'no_route': 1}\nr1 dropped nothing" in ping
    count, capture = re.search(r"capture of the last (\d+) frames: (.*)", ping).groups()
    frames = rdpcap(capture)
    assert len(frames) == int(count)
    assert [frame[ICMP].type for frame in frames if ICMP in frame][:4] == [8, 8, 8, 0]
    assert "dropped at r2" in "".join(
        ElementTree.parse(re.search("drawing: (.*)", ping)[1]).getroot().itertext()
    )

    assert re.search(r"in the assertion.*forward out of wan", report_of(result, "test_trace"), re.S)
    assert re.search(r"dropped at r1.*r1 dropped: {'no_route': 50}", report_of(result, "test_load"), re.S)
    assert "dropped at r1, no_route" in report_of(result, "test_set_up")
    refused = report_of(result, "test_refused")
    assert "is on no connected network" in refused
    assert "_engine" not in refused
    assert "r2 dropped" in report_of(result, "test_closed_router")
    assert "- routelet" not in report_of(result, "test_closed_lab")
    assert len([*pytester.path.rglob("lab.pcapng")]) == 6


def test_markers_give_the_lab_its_clock_and_seed(pytester):
    pytester.makepyfile("""
        import pytest
        from routelet.lab import Lab
        pytestmark = pytest.mark.lab(seed=7)

        def mac(lab):
            lab.link(lab.router("r").at("lan"), lab.host("a").at("eth0"))
            return lab.nodes["r"].interfaces.find("lan").mac

        def has_seed(lab, seed):
            with Lab(seed=seed) as same, Lab(seed=seed + 1) as other:
                return mac(lab) == mac(same) != mac(other)

        def test_the_modules_seed(lab):
            assert has_seed(lab, 7) and lab.time == 0

        @pytest.mark.lab(clock="real")
        def test_both(lab):
            assert has_seed(lab, 7) and lab.time > 0

        @pytest.mark.parametrize("seed", [pytest.param(n, marks=pytest.mark.lab(seed=n)) for n in (1, 2)])
        def test_the_closest_wins(lab, seed):
            assert has_seed(lab, seed)

        @pytest.mark.lab("real")
        def test_no_keyword(lab): pass

        @pytest.mark.lab(clok="real")
        def test_wrong_keyword(lab): pass

        @pytest.mark.lab(clock="wall")
        def test_wrong_clock(lab): pass
    """)
    result = pytester.runpytest_subprocess("--strict-markers")
    result.assert_outcomes(passed=4, errors=3)
    assert "takes keywords" in report_of(result, "test_no_keyword")
    assert "'clok'" in report_of(result, "test_wrong_keyword")
    assert "virtual, real" in report_of(result, "test_wrong_clock")


@pytest.mark.frr
def test_an_frr_test_has_the_real_clock(lab):
    assert lab.time < lab.time


def test_a_test_that_lacks_root_is_skipped_with_the_reason(pytester):
    pytester.makepyfile(test_mine=PRIVILEGED)
    result = pytester.runpytest_subprocess("-rs")
    result.assert_outcomes(passed=1, skipped=2)
    result.stdout.fnmatch_lines(["SKIPPED*test_mine.py:*: needs root"] * 2)


@pytest.mark.parametrize("how", ["--routelet-no-skip", "--override-ini=routelet_no_skip=true"])
def test_it_fails_instead_on_request(pytester, how):
    pytester.makepyfile(PRIVILEGED)
    result = pytester.runpytest_subprocess(how)
    result.assert_outcomes(passed=1, errors=2)
    assert "needs root" in report_of(result, "test_frr")


def test_nothing_but_the_plugin_loads_until_a_fixture_is_used(pytester):
    pytester.makepyfile("""
        import sys
        from pathlib import Path

        def has_dpdk():
            return "librte_eal" in Path("/proc/self/maps").read_text()

        def test_before():
            assert [name for name in sys.modules if "routelet." in name] == ["routelet.pytest_plugin"]
            assert not has_dpdk()

        def test_after(lab):
            lab.router("r")
            assert has_dpdk()
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=2)
