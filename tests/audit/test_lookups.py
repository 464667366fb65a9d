"""The RIB against the lookup engines. A change that is staged and never published stands in for a bug."""

import json
from ipaddress import ip_address, ip_network

import pytest

from routelet._cli import audit as _audit
from routelet._engine.routes import DELETE, REPLACE
from routelet._protocol.batch import pack_prefix

pytestmark = pytest.mark.usefixtures("impatient")


def change_only_the_rib(router, dst, like=None, table=254):
    """Gives `dst` the next hop of the main table's route for the address `like`, or deletes it."""
    with router._backend.locked() as core:
        group = core.router.lookup(254, [ip_network(like)[0].packed])[0][4] if like else 0
        target = (REPLACE if like else DELETE, 0, table, 0, group, core.routes.owner_number("api"), 4, False)
        core.router.stage_routes(pack_prefix(ip_network(dst)), [target])


def differences(cli):
    result = cli.run("--json audit")
    found = json.loads(result.out)["differences"]
    assert result.status == bool(found)
    return [(each["kind"], each["table"], each["dst"], each["expected"], each["found"]) for each in found]


def test_a_sound_router_has_no_difference_and_needs_no_frr(cli, router):
    cli("vrf add red table 10", "link set eth2 down", "route add throw 198.51.100.0/25")
    for edge in ("0.0.0.0/0", "0.0.0.0/32", "255.255.255.255/32", "::/0", "::/1", "ffff:" * 7 + "ffff/128"):
        cli(f"route add unreachable {edge}", f"route add blackhole {edge} vrf red")
    routes = router.routes.count(table="all")

    assert cli("audit") == [f"routes: {routes}, differences: 0"]
    assert cli.json("audit") == {
        "routes": routes,
        "frr_routes": None,
        "differences": [],
        "warnings": [],
        "complete": True,
    }


@pytest.mark.parametrize("engine", ["dir24_8", "trie256", "lpc"])
def test_a_route_that_is_missing_misdirected_or_lingering_is_named(cli, router, engine):
    router.tables.replace("main", id=254, engine=engine)
    for dst in ("198.18.0.0/15", "198.18.77.0/24", "203.0.113.0/24"):
        router.routes.add(dst, dev="eth0")
    router.routes.add("198.51.100.0/24", dev="eth1")

    change_only_the_rib(router, "198.18.77.0/24")
    change_only_the_rib(router, "198.19.0.7/32", like="198.51.100.0")
    change_only_the_rib(router, "203.0.113.0/24", like="198.51.100.0")

    text = "{} dev {} proto static owner api".format
    assert differences(cli) == [
        (
            "lookup",
            "main",
            "198.18.77.0",
            text("198.18.0.0/15", "eth0"),
            "198.18.77.0/24 dev eth0 proto unspec",
        ),
        ("lookup", "main", "198.19.0.7", text("198.19.0.7", "eth1"), text("198.18.0.0/15", "eth0")),
        ("lookup", "main", "203.0.113.0", text("203.0.113.0/24", "eth1"), text("203.0.113.0/24", "eth0")),
    ]


@pytest.mark.parametrize("dst", ["100.64.0.0/10", "3f00::/8"])  # too wide to fall between samples
def test_a_route_that_lingers_where_no_other_covers_is_named(cli, router, dst):
    router.routes.add(dst, dev="eth0")
    change_only_the_rib(router, dst)

    [(kind, table, address, *routes)] = differences(cli)
    assert (kind, table, routes) == ("lookup", "main", [None, f"{dst} dev eth0 proto unspec"])
    assert ip_address(address) in ip_network(dst)


def test_every_table_and_both_families_are_covered(cli, router):
    cli("route add blackhole 198.51.100.0/24", "route add blackhole 2001:db8:5::/48 table 1001")
    change_only_the_rib(router, "2001:db8:99::/48", like="198.51.100.0", table=1001)

    status, out, _ = cli.run("audit")
    assert (status, out.splitlines()[0]) == (
        1,
        "lookup: 2001:db8:99:: table 1001: the RIB has blackhole 2001:db8:99::/48 table 1001 proto static "
        "owner api, and the lookup gives no route",
    )


def test_a_difference_that_passes_is_not_reported(cli, router, monkeypatch):
    def publish(_):
        with router._backend.locked() as core:
            core.router.prepare(True)
            core.router.publish()

    router.routes.add("198.51.100.0/24", dev="eth1")
    change_only_the_rib(router, "203.0.113.0/24", like="198.51.100.0")
    assert router._backend.audit()
    monkeypatch.setattr(_audit, "sleep", publish)
    assert differences(cli) == []


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        ("vty", 2, "'vty' needs a directory after it"),
        ("vty ''", 2, "the directory after 'vty' is empty"),
        ("vty a vty b", 2, "'b' contradicts an earlier word"),
        ("vrf red table", 2, "'vrf red' needs 'vty DIRECTORY' after it"),
        ("vtty a", 2, "unknown word 'vtty'; did you mean vty?"),
        ("-6", 2, "an audit covers both families"),
        ("vrf red vty a", 1, "vrf: no VRF called red has a zebra of its own"),
        ("vty a", 1, "vty: the router takes no routes from a zebra; its configuration has no [fpm]"),
    ],
)
def test_bad_words_are_refused(cli, router, words, status, complaint):
    assert cli.fails(f"audit {words}", status) == complaint
