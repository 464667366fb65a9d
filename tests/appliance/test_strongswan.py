"""The appliance as the router of docs/examples/site-to-site, from a seed. These tests share one boot."""

import json
import re

import pytest

from routelet._testbed import wait_until
from support.appliance import PATIENCE, Guest, Nic
from support.edge import files
from support.strongswan import BEHIND_NAT, EXAMPLE, OURS, PC, SECRETS, Sites, children, swanctl_conf, write
from support.testbed import Testbed

HEALTH = "/usr/lib/routelet/health"
BIRD = """router id 10.255.0.2;
protocol device {}
protocol static { ipv4; route 10.2.0.0/24 blackhole; }
protocol bfd { interface "site1" { interval 1 s; multiplier 10; }; }
protocol bgp site1 { local 10.255.0.2 as 65002; neighbor 10.255.0.1 as 65001; bfd on; passive on;
    error wait time 1, 2; ipv4 { import all; export all; }; }
"""
# An emulated router can be seconds late.
PATIENT_BFD = "bfd\n peer 10.255.0.2 interface site2\n  detect-multiplier 30\n exit\nexit\n"


def await_success(guest, script):
    wait_until(lambda: not guest.run(script, check=False).returncode, f"`{script}` to succeed", PATIENCE)


@pytest.fixture(scope="module")
def booted():
    with Testbed() as testbed:
        sites = Sites(testbed)
        router = re.sub(
            r"af_packet:eth(\d)", lambda n: f"pci:0000:00:1{n[1]}.0", (EXAMPLE / "router.toml").read_text()
        )
        seeded = {
            "/etc/routelet/routelet.toml": router.replace("twins = true", 'twins = true\nnetns = "router"'),
            "/etc/frr/frr.conf": (EXAMPLE / "frr.conf").read_text() + PATIENT_BFD,
            "/etc/swanctl/swanctl.conf": (EXAMPLE / "swanctl.conf").read_text(),
            "/etc/swanctl/conf.d/secrets.conf": SECRETS,
        }
        nics = [
            Nic(sites.pc, "lan", f"{PC[4]}/24", f"{PC[6]}/64"),
            Nic(sites.internet, "isp1", "192.0.2.2/24"),
        ]
        guest = Guest(testbed, user_data={"write_files": files(seeded)}, nics=nics)
        sites.start()
        sites.linux.load(swanctl_conf(is_peer=True))
        write(sites.guest, "/run/linux/bird.conf", BIRD)
        sites.linux.run("mkdir -p /run/bird", "bird -c /run/linux/bird.conf >/dev/null 2>&1")
        await_success(guest.wait(), HEALTH)
        yield sites, guest


@pytest.fixture
def net(booted):
    yield booted
    sites, guest = booted
    print(guest.run("journalctl -n 80 -u routelet -u strongswan; routelet stats", check=False).stdout)
    sites.check_the_record()


def await_bgp(sites, guest):
    """Gives the number of times that the session has come up."""
    sites.await_tunnel(timeout=PATIENCE)
    await_success(guest, "routelet route show proto bgp | grep '10.2.0.0/24.*site2'")
    await_success(guest, "vtysh -c 'show bfd peers' | grep 'Status: up'")
    wait_until(
        lambda: "10.1.0.0/24" in sites.linux.run("birdc show route"), "our route at the peer", PATIENCE
    )
    return json.loads(guest.run("vtysh -c 'show bgp neighbors json'").stdout)["10.255.0.2"][
        "connectionsEstablished"
    ]


def rekey_ten_times(sites, guest):
    """Each end begins five."""

    def newest(listed):
        return max((int(child["uniqueid"]) for child in listed), default=0)

    def ours():
        return children(guest.run("swanctl --list-sas --raw").stdout)

    sessions = await_bgp(sites, guest)
    assert sites.echoes_tcp()
    with sites.lossless_traffic():
        for run in (guest.run, sites.linux.run) * 5:
            old = newest(ours()), newest(sites.linux.children())
            run("swanctl --rekey --child net")
            wait_until(
                lambda old=old: newest(ours()) > old[0] and newest(sites.linux.children()) > old[1],
                "a rekey",
                PATIENCE,
            )
    wait_until(lambda: all(int(ours()[-1][f"packets-{way}"]) for way in ("in", "out")), "counters", PATIENCE)
    assert await_bgp(sites, guest) == sessions
    assert json.loads(guest.run("routelet --json status").stdout)["warnings"] == []
    return ours()[-1]


def test_a_tunnel_to_linux_carries_tcp_and_bgp_and_rekeys_with_no_loss(net):
    assert "encap" not in rekey_ten_times(*net)


def test_it_does_so_through_a_nat(net):
    sites, guest = net
    sites.nat(4500)
    sites.linux.load(swanctl_conf(is_peer=True, ends=(OURS, BEHIND_NAT)))
    guest.run("swanctl --terminate --ike site2 --force")
    sites.linux.run("swanctl --terminate --ike site2 --force", check=False)

    assert rekey_ten_times(sites, guest)["encap"] == "yes"


def test_the_tunnel_outlasts_a_restart_and_a_crash(net):
    sites, guest = net

    for command in ("routelet restart", "systemctl kill --signal=KILL routelet"):
        guest.run(command)
        await_success(guest, HEALTH)
        await_bgp(sites, guest)
        assert sites.echoes_tcp()


def test_its_keys_are_private_and_management_hears_no_ike(net):
    _, guest = net

    assert (
        "Permission denied"
        in guest.run(
            "cat /etc/swanctl/conf.d/*s.conf /etc/swanctl/swanctl.conf", root=False, check=False
        ).stderr
    )
    assert guest.run(HEALTH, root=False).stdout == "healthy\n"
    assert guest.run("ss -Huln '( sport = :500 or sport = :4500 )'; ip xfrm state").stdout == ""
    keys = re.findall(r"0x([0-9a-f]{32})", guest.run("ip -n router xfrm state").stdout)
    shown = guest.run(
        "journalctl; routelet xfrm state list; routelet config save;"
        "grep -r '' /data/routelet /data/state/routelet"
    ).stdout
    assert keys
    assert not any(key in shown for key in keys)
