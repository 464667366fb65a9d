"""A lab router's own FRR: its configuration, vtysh, and what is said when it cannot be had."""

import ctypes
import os
import re
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from routelet import ConfigError, InvalidError, MachineError, UnreachableError
from routelet._testbed import wait_until
from routelet.lab import CommandError, Lab

DEPLOYED = """
version = 1
kernel.twins = true
vrfs.red = { table = 10, netns = "of-the-real-machine" }
interfaces.lan = { port = "pci:0000:03:00.0", addresses = ["10.0.0.1/24"] }
interfaces.spare = { port = "pci:0000:03:00.1" }
"""


@pytest.mark.frr
def test_deployed_files_run_as_they_are_and_vtysh_changes_frr(lab, tmp_path):
    path = tmp_path / "frr.conf"
    lines = [
        "frr defaults traditional",
        "log file /var/log/frr/of-a-lab.log",
        "service integrated-vtysh-config",
        "fpm address 127.0.0.1 port 9",
        "ip prefix-list ours permit 10.0.0.0/24",
        "ip route 198.51.100.0/24 10.0.0.2",
        "end",
    ]
    path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    (tmp_path / "routelet.toml").write_text(DEPLOYED)
    r, a = lab.router("r1", config=tmp_path / "routelet.toml", frr=path), lab.host("a")
    lab.link(r.at("lan"), a.at("eth0", "10.0.0.2/24"))
    lab.converge()
    assert (r.routes.find("198.51.100.0/24").owner, r.status().twins) == ("fpm", ("lan", "spare"))
    assert r.vrfs.find("red").netns != "of-the-real-machine"
    assert r.vtysh("show ip route", json=True)["198.51.100.0/24"][0]["protocol"] == "static"
    assert "hostname r1" in r.vtysh("show running-config")
    assert "ZEBRA" in r.frr_log()
    assert not Path("/var/log/frr/of-a-lab.log").exists()

    r.vtysh("configure\nno ip route 198.51.100.0/24 10.0.0.2\nrouter bgp 65001")  # which starts bgpd
    assert "BGP: ip prefix-list ours" in r.vtysh("show ip prefix-list")
    lab.converge()
    assert r.routes.count(owner="fpm") == 0

    with pytest.raises(CommandError, match=r"r1: vtysh refused `show nonsense`: .*Unknown command"):
        r.vtysh("show nonsense")
    os.kill(r._frr.main.processes["bgpd"].pid, signal.SIGKILL)
    with pytest.raises(CommandError, match="r1: bgpd"):
        lab.converge()
    r.close()
    lab.converge()
    with pytest.raises(UnreachableError):
        r.vtysh("show version")


@contextmanager
def main_thread_held(pid):
    seize, interrupt, detach = 0x4206, 0x4207, 17
    ptrace = ctypes.CDLL(None).ptrace
    assert ptrace(seize, pid, None, None) == ptrace(interrupt, pid, None, None) == 0
    os.waitpid(pid, 0)
    try:
        yield
    finally:
        ptrace(detach, pid, None, None)


@pytest.mark.frr
def test_a_busy_zebra_gets_the_addresses_of_new_interfaces(lab):
    r = lab.router("r1", frr="ip route 198.51.100.0/24 10.0.5.2")
    lab.converge(quiet=0)
    with main_thread_held(r._frr.main.processes["zebra"].pid):  # its other thread reads the addresses
        for n in range(6):
            lab.link(r.at(f"lan{n}", f"10.0.{n}.1/24"), lab.host(f"h{n}").at("eth0", f"10.0.{n}.2/24"))
        wait_until(lambda: "10.0.5.1/24" in r._frr.namespace.ip("addr"), "the last twin")
    lab.converge()
    assert r.routes.find("198.51.100.0/24").dev == "lan5"


@pytest.mark.frr
def test_addresses_in_frrs_file_reach_interfaces_that_come_later(lab):
    """zebra sets them the moment that it sees a twin, which is then still being set up."""
    wanted = {f"late{n}": f"2001:db8:{n}::1/64" for n in range(1, 17)}
    r = lab.router(
        "r", frr="".join(f"interface {dev}\n ipv6 address {each}\n" for dev, each in wanted.items())
    )
    lab.converge(quiet=0)

    for dev in wanted:
        lab.link(r.at(dev), lab.host(dev).at("eth0"))
    lab.converge()

    imported = [each for each in r.addresses.list(owner="kernel") if not each.address.is_link_local]
    assert {each.dev: str(each.address) for each in imported} == wanted


@pytest.mark.frr
def test_a_bad_line_is_named_and_leaves_no_router(lab, tmp_path):
    (tmp_path / "r1.conf").write_text("router ospf\n netwrk 10.0.0.0/8 area 0\n")
    with pytest.raises(ConfigError, match=r"r1\.conf:2: `netwrk 10\.0\.0\.0/8 area 0`: Unknown command"):
        lab.router("r1", frr=str(tmp_path / "r1.conf"))
    with pytest.raises(ConfigError, match=r"frr: cannot read missing\.conf: No such file"):
        lab.router("r1", frr="missing.conf")
    assert not lab.nodes
    assert lab._sandbox._testbed.namespaces == []

    lab.router("r1", frr="router bgp 65001\n neighbor 10.0.0.2 timers 1 3")
    with pytest.raises(ConfigError, match=r"r1's frr\.conf:2: `neighbor .*`: Specify remote-as"):
        lab.converge()


@pytest.mark.parametrize(("node", "keyword"), [("router", {"frr": ""}), ("host", {"namespace": True})])
def test_what_is_lacking_is_named(node, keyword, monkeypatch):
    with Lab() as lab, pytest.raises(InvalidError, match=r'make the lab with Lab\(clock="real"\)'):
        getattr(lab, node)("n", **keyword)
    monkeypatch.setattr(os, "geteuid", lambda: 65534)
    with Lab(clock="real") as lab, pytest.raises(MachineError, match=f"{next(iter(keyword))}: needs root"):
        getattr(lab, node)("n", **keyword)


@pytest.mark.root
def test_a_machine_without_frr_is_told_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setenv("ROUTELET_FRR", str(tmp_path))
    with Lab(clock="real") as lab, pytest.raises(MachineError, match="needs FRR; install the package frr"):
        lab.router("r1", frr="")


@pytest.mark.frr
def test_a_refused_line_has_its_own_reason_and_a_log_file_may_be_anywhere(lab):
    lab.router("r1", frr="log file frr.log\nlog file /nowhere/frr.log").vtysh("show version")
    lab.router(
        "r2", frr="router ospf\n passive-interface lan\nrouter bgp 1\n neighbor 10.0.0.2 description x"
    )
    with pytest.raises(ConfigError, match=r"r2's frr\.conf:4: `neighbor .*`: Specify remote-as"):
        lab.converge()


@pytest.mark.frr
def test_it_converges_though_zebra_ignores_a_carrier(lab):
    r = lab.router("r", frr="interface lan\n no link-detect\nip route 198.18.0.0/24 10.0.0.2")
    link = lab.link(r.at("lan", "10.0.0.1/24"), lab.host("a").at("eth0", "10.0.0.2/24"))
    lab.converge(quiet=0)
    wait_until(lambda: r.routes.find("198.18.0.0/24"), "the route")
    link.down()
    lab.converge(quiet=0)


@pytest.mark.frr
@pytest.mark.parametrize("start", range(int(os.environ.get("ROUTELET_FRR_STARTS", "1"))))
def test_twins_that_come_as_frr_starts_never_go_down_and_lose_no_route(lab, start):
    """zebra raises a twin as soon as it sees one that it has an address for."""
    numbers = range(16)
    lines = (
        f"interface e{n}\n ip address 10.0.{n}.1/24\n ipv6 address 2001:db8:a{n}::1/64\n"
        f"ip route 10.9.{n}.0/24 10.0.{n}.2\nipv6 route 2001:db8:b{n}::/64 2001:db8:a{n}::2\n"
        for n in numbers
    )
    r = lab.router("r", frr="".join(lines))
    monitor = r._frr.namespace.spawn("ip", "-o", "monitor", "link")
    wait_until(lambda: r._frr.namespace.ip("link set lo alias x") or monitor.log(), "the monitor")
    for n in numbers:
        if n == start % 8:  # those before it come while FRR starts
            r.vtysh("show version")
        lab.link(r.at(f"e{n}"), lab.host(f"h{n}").at("eth0"))
        lab.advance(0.005 * (start % 5))
    lab.converge(quiet=0)
    wait_until(lambda: r.routes.count(owner="fpm") == 2 * len(numbers), "every route")

    wait_until(lambda: re.search(r": e15: <.*\bUP\b", monitor.log()), "the last twin's notice")
    for family in ("ip", "ipv6"):
        routes = [each for routes in r.vtysh(f"show {family} route", json=True).values() for each in routes]
        assert [each["prefix"] for each in routes if each.get("failed")] == []
    for n in numbers:
        raised = ["UP" in flags.split(",") for flags in re.findall(rf": e{n}: <(.*?)>", monitor.log())]
        assert raised == sorted(raised)
