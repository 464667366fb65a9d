"""A real zebra's selected routes against the RIB."""

import json
import shlex

import pytest

from routelet._cli import audit as _audit
from routelet._testbed import wait_until
from routelet._testbed.installation import find_installation
from support.twins import becomes
from support.uplinks import FPM_PORT, Uplinks
from support.zebra import BLACKHOLE, add, delete, frames

pytestmark = [pytest.mark.frr, pytest.mark.usefixtures("impatient")]

EVERY_SHAPE = """
ip route 198.18.0.0/24 10.0.1.2
ip route 198.18.0.0/24 10.0.2.2
ip route 198.18.0.0/24 10.7.7.7
ip route 198.18.0.0/24 10.0.0.2 200
ip route 198.18.1.0/24 198.18.0.1
ip route 198.18.2.0/24 blackhole
ip route 198.18.3.0/24 reject
ip route 198.18.4.0/24 wan1
ip route 198.18.5.0/24 10.5.5.5 wan1 onlink
ip route 198.18.6.0/24 198.18.2.1
ip route 198.18.7.0/24 10.0.1.2 table 1001
ipv6 route 2001:db8:99::/48 fe80::2 wan1
ipv6 route ::ffff:198.18.0.0/120 2001:db8:1::2
nexthop-group weighted
 nexthop 10.0.1.2 weight 7
 nexthop 10.0.2.2 weight 3
exit
pbr-map steer seq 10
 match dst-ip 203.0.113.0/24
 set nexthop-group weighted
exit
interface lan
 pbr-policy steer
exit
"""


@pytest.fixture
def audit(cli, monkeypatch, tmp_path):
    """Audits a daemon, with the vtysh of the FRR under test. Gives the exit status and the report."""
    frr = find_installation()
    vtysh = tmp_path / "vtysh"
    vtysh.write_text(f'#!/bin/sh\n{shlex.join(map(str, [*frr.loader, frr.vtysh]))} "$@"')
    vtysh.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    def run(daemon, words):
        result = cli.run(f"--socket {daemon.socket} --json audit {words}")
        return result.status, json.loads(result.out)

    return run


def rows(report):
    return [tuple(difference.values()) for difference in report["differences"]]


def test_routes_of_every_shape_agree_and_each_planted_difference_is_named(testbed, audit):
    more = '[tables.isp]\nid = 1001\n[[routes]]\ndst = "::/0"\ntype = "prohibit"'
    network = Uplinks(testbed, fpm="hold_time = 3600", more=more)
    frr = testbed.frr(network.box, EVERY_SHAPE, fpm=FPM_PORT)
    routes, words = network.router.routes, f"vty {frr.directory}"
    wait_until(lambda: routes.count(owner="fpm", table="all") == 11, "FRR's routes")
    becomes(lambda: rows(audit(network.daemon, words)[1]), [])
    status, report = audit(network.daemon, words)
    assert (status, report["frr_routes"], report["warnings"]) == (0, 11, [])

    # No client may write as FRR, so the test takes zebra's place on the wire.
    frr.configure("no fpm address")
    wait_until(lambda: not network.connected(), "zebra to hang up")
    wan1, wan2 = (network.box.ip_json(f"link show {name}")[0]["ifindex"] for name in ("wan1", "wan2"))
    planted = frames(
        add("198.18.0.0/24", ("10.0.1.2", wan1, 2), ("10.0.2.2", wan2)),
        add("198.18.3.0/24", type=BLACKHOLE),
        add("198.18.7.0/24", ("10.0.1.3", wan1), table=1001),
        delete("2001:db8:99::/48"),
        add("198.18.9.0/24", ("10.0.2.2", wan2)),
    )
    with network.box.socket() as impostor:
        impostor.connect(("127.0.0.1", FPM_PORT))
        impostor.sendall(planted)
        wait_until(lambda: routes.find("198.18.9.0/24"), "the planted routes")

    status, report = audit(network.daemon, words)
    shared = "nexthop via 10.0.1.2 dev wan1 weight {} nexthop via 10.0.2.2 dev wan2 weight 1".format
    assert status == 1
    assert rows(report) == [
        ("different", "main", None, "198.18.0.0/24", shared(1), shared(2)),
        ("different", "main", None, "198.18.3.0/24", "unreachable", "blackhole"),
        ("extra", "main", None, "198.18.9.0/24", None, "via 10.0.2.2 dev wan2"),
        ("missing", "main", None, "2001:db8:99::/48", "via fe80::2 dev wan1", None),
        ("different", "isp", None, "198.18.7.0/24", "via 10.0.1.2 dev wan1", "via 10.0.1.3 dev wan1"),
    ]


def test_routes_in_flight_are_not_reported_but_a_refused_one_is(testbed, audit, cli, monkeypatch):
    network = Uplinks(testbed)
    testbed.link(network.box.at("mgmt", "10.9.0.1/24"), network.a.at("eth1"))
    frr = testbed.frr(
        network.box, "no fpm use-next-hop-groups\nip route 203.0.113.0/24 10.9.0.2", fpm=FPM_PORT
    )
    wait_until(lambda: network.router.routes.count(owner="fpm", type="management"), "the route")
    routes, hosts = network.router.routes, iter(range(1, 20))

    def churn(_):
        """Each look finds a route that zebra has and we lack."""
        host = next(hosts)
        frr.configure(f"ip route 198.18.0.{host}/32 wan1", f"no ip route 198.18.0.{host - 1}/32 wan1")
        wait_until(lambda: routes.find(f"198.18.0.{host}/32"), "the route")
        routes.delete(f"198.18.0.{host}/32", owner="fpm")

    churn(0)
    monkeypatch.setattr(_audit, "sleep", churn)
    status, out, _ = cli.run(f"--socket {network.daemon.socket} audit vty {frr.directory}")

    assert status == 1
    assert out.splitlines()[:-1] == [
        "refused: 203.0.113.0/24: FRR has via 10.9.0.2 dev mgmt (unknown_interface), "
        "and the RIB has management"
    ]


def test_each_vrf_is_compared_with_its_own_zebra_and_one_that_cannot_be_asked_is_named(testbed, audit):
    box, red = testbed.namespace("r"), testbed.namespace("red")
    daemon = testbed.routelet(
        box,
        f"""
        version = 1
        kernel.twins = true
        fpm = {{}}
        vrfs.red = {{ table = 10, netns = "{red.name}" }}
        interfaces.lan = {{ port = "vdev:net_null0,no-rx=1", addresses = ["10.0.0.1/24"] }}
        interfaces.guest = {{ port = "vdev:net_null1,no-rx=1", addresses = ["10.0.0.1/24"], vrf = "red" }}
        """,
    )
    nowhere = f"vty {box.directory} vrf red vty {red.directory}"
    status, report = audit(daemon, nowhere)
    assert (status, report["frr_routes"], len(report["warnings"])) == (0, None, 2)

    outer = testbed.frr(box, "ip route 198.18.0.0/24 10.0.0.2", fpm=FPM_PORT)
    inner = testbed.frr(red, "ip route 198.18.1.0/24 10.0.0.2", fpm=FPM_PORT)
    wait_until(lambda: daemon.router.routes.count(owner="fpm", table="all") == 2, "both routes")
    words = f"vty {outer.directory} vrf red vty {inner.directory}"
    assert audit(daemon, words)[0] == 0

    status, report = audit(daemon, f"vty {outer.directory} vrf red vty {red.directory}")
    assert (status, report["complete"], rows(report)) == (1, False, [])
    assert report["warnings"][0].startswith("FRR's routes in VRF red were not compared (vtysh: ")

    daemon.router.routes.flush(owner="fpm", vrf="red")
    inner.configure("ip route 198.18.2.0/24 blackhole table 200")
    wait_until(lambda: daemon.router.status().fpm[1].refused, "the refusal")
    assert rows(audit(daemon, words)[1]) == [
        ("missing", 10, "red", "198.18.1.0/24", "via 10.0.0.2 dev guest", None),
        ("refused", 200, "red", "198.18.2.0/24", "blackhole (foreign_table)", None),
    ]
