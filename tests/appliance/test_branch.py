"""The appliance as the branch of docs/examples/two-isps, from a seed. These tests share one boot."""

import json
import re

import pytest

from routelet._testbed import wait_until
from support.appliance import PATIENCE, Guest, Nic
from support.branch import RECIPE, SERVERS, Branch
from support.testbed import Testbed

HEALTH = "/usr/lib/routelet/health"


def seeded(name):
    """Only the ports differ from the recipe's."""
    text = re.sub(r"af_packet:eth(\d)", r"pci:0000:00:1\1.0", (RECIPE / name).read_text())
    path = f"/etc/routelet/{name.replace('router', 'routelet')}"
    return {"path": path, "content": text, "permissions": "0755" if name.endswith("hook") else "0644"}


def await_success(guest, script):
    wait_until(lambda: not guest.run(script, check=False).returncode, f"`{script}` to succeed", PATIENCE)


def await_isps(guest):
    """Each has two IPv4 default routes in main, one in its own table, and one of IPv6."""
    await_success(guest, "[ $(routelet route show table all | grep -Ec '^(default|::/0) via') = 8 ]")


@pytest.fixture(scope="module")
def site():
    with Testbed() as testbed:
        branch = Branch(testbed, patience=120)
        names = ("router.toml", "nftables.conf", "dhcpcd.conf", "dhcpcd.hook", "dnsmasq.conf")
        guest = Guest(
            testbed,
            user_data={"write_files": [*map(seeded, names)]},
            nics=[Nic(end.namespace, end.device, *end.addresses) for end in branch.ends],
        )
        branch.start()
        await_success(guest.wait(), HEALTH)
        await_isps(guest)
        branch.configure_hosts()
        yield branch, guest
        print(guest.run("journalctl -n 200 -u routelet -u dhcpcd -u dnsmasq").stdout)


def test_it_carries_tcp_through_nat_both_ways(site):
    branch, guest = site
    first, second = branch.isps

    for version in SERVERS:
        assert first.owns(branch.source(branch.office, version))
        assert first.owns(branch.source(branch.guest, version))
    assert branch.visit(first) == branch.visit(second) == SERVERS[4]
    assert SERVERS[4] in branch.resolve(branch.guest, "10.7.20.1")

    counters = json.loads(guest.run("ip netns exec router nstat -jaz").stdout)["kernel"]
    assert counters["IpForwDatagrams"] == counters["Ip6OutForwDatagrams"] == 0
    assert branch.address(branch.guest, 4) in guest.run("cat /data/state/dnsmasq.leases").stdout


def test_management_has_no_firewall_and_nothing_from_the_isps(site):
    _, guest = site

    assert guest.run("nft list ruleset").stdout == ""
    assert "masked" in guest.run("systemctl start nftables", check=False).stderr
    assert "192.0.2." not in guest.run("resolvectl dns; cat /etc/resolv.conf; ip route").stdout


def test_the_second_isp_takes_over_when_a_cable_is_pulled(site):
    branch, guest = site

    guest.monitor("set_link", name="nic1", up=False)
    await_success(guest, "routelet link show wan1 | grep NO-CARRIER")

    for version in SERVERS:
        assert branch.isps[1].owns(branch.source(branch.office, version))
    guest.monitor("set_link", name="nic1", up=True)
    await_isps(guest)
    assert branch.isps[0].owns(branch.source(branch.office, 4))


def test_new_twins_get_leases_and_a_broken_ruleset_gives_way_to_the_last_good_one(site):
    branch, guest = site

    guest.run("systemctl stop routelet; echo nonsense >>/etc/routelet/nftables.conf")
    guest.run("systemctl start routelet", check=False)
    await_isps(guest)

    assert "nonsense" in guest.run(HEALTH, check=False).stdout
    assert branch.visit(branch.isps[1]) == SERVERS[4]
    assert SERVERS[4] in branch.resolve(branch.guest, "10.7.20.1")

    guest.run("sed -i /nonsense/d /etc/routelet/nftables.conf; routelet config apply")
    await_success(guest, HEALTH)
    guest.run("routelet route add blackhole 198.18.0.0/15; routelet config save")
    assert 'ruleset = "nftables.conf"' in guest.run("cat /etc/routelet/routelet.toml").stdout
