"""`batch`."""

import io
from pathlib import Path

import pytest

from routelet._formats.ip.batch import read_script
from routelet._formats.ip.context import Context

SCRIPT = """\
# A VRF and a second uplink
link add red type vrf table 10
link set red up
link set eth2 master red alias "guests #2"  # quotes hide a comment sign

ip route add default via 192.0.2.2 table 7
ip -6 route add unreachable default table 7
route add 198.18.0.0/15 \\
    nexthop via 10.0.0.2 \\
    nexthop via 192.0.2.2
rule add from 10.0.0.0/24 table 7
rule add from 10.0.1.0/24 table 7
"""


def blackholes(count):
    return "".join(f"route add blackhole 100.{n >> 8}.{n & 255}.0/24\n" for n in range(count))


@pytest.mark.parametrize(
    "saved",
    [
        SCRIPT.encode(),
        SCRIPT.replace("\n", "\r\n").encode("utf-8-sig"),
        SCRIPT.encode("utf-16"),
        f" {SCRIPT}".replace("\n", " \t\n \xa0").replace(" add ", "  add\t").encode(),
    ],
    ids=["plain", "bom-crlf", "utf-16", "stray-spaces"],
)
def test_later_lines_see_the_earlier_ones(cli, router, saved):
    Path("script").write_bytes(saved)
    cli("batch script")
    assert router.interfaces.find("eth2").description == "guests #2"
    assert router.routes.count(table=7) == 2
    assert len(router.routes.lookup("198.18.0.1").nexthops) == 2
    assert [rule.priority for rule in router.rules.list(table=7)] == [32764, 32765]


def test_a_dash_reads_standard_input(cli, router, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(blackholes(3).encode())))
    cli("-batch -")
    assert router.routes.count(type="blackhole") == 3


@pytest.mark.parametrize("before", ["", "link set eth0 mtu 1400\n"], ids=["routes-only", "mixed"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("route add 198.18.0.0/15 via 9.9.9.9", "9.9.9.9 is on no connected network"),
        ("route add blackhole 100.0.7.0/24", "100.0.7.0/24"),
        ("route add blackhole 100.9.9.9/24", "host bits"),
        ("route del 198.18.0.0/15", "route"),
        ("route add 198.18.0.0/15 dev eth0 advmss 9", "'advmss' is not supported"),
        ("route show", "takes only commands that add, change or delete"),
        ("link set eth0 alias 'open", "close its quotes"),
    ],
)
def test_a_failure_names_its_line_and_applies_nothing(cli, router, before, line, message):
    Path("script").write_text(
        f"{before or chr(10)}{blackholes(100)}{line}\nroute add blackhole 101.0.0.0/24\n"
    )
    error = cli.fails("batch script")
    assert error.startswith("script:102: ")
    assert message in error
    assert router.routes.count(type="blackhole") == 0
    assert router.interfaces.find("eth0").mtu == 1500


def test_a_run_of_routes_is_one_change(tmp_path):
    hosts = "".join(f"route add 198.18.0.{n} via 10.0.0.{2 + n % 2}  # host {n}\n" for n in range(200))
    (tmp_path / "script").write_text(blackholes(5000) + hosts)
    (change,) = read_script(tmp_path / "script", Context()).changes
    assert (len(change.values), len(change.values.templates)) == (5200, 3)
    assert [(str(route.dst), str(route.via)) for route in change.values][-2:] == [
        ("198.18.0.198/32", "10.0.0.2"),
        ("198.18.0.199/32", "10.0.0.3"),
    ]


def test_a_gateway_before_the_prefix_is_not_mistaken_for_it(tmp_path):
    (tmp_path / "script").write_text("route add via 10.0.0.2 10.0.0.2\nroute add via 10.0.0.3 10.0.0.2\n")
    (change,) = read_script(tmp_path / "script", Context()).changes
    assert [(str(route.dst), str(route.via)) for route in change.values][1] == ("10.0.0.2/32", "10.0.0.3")


def test_routes_keep_their_order_across_verbs(cli, router):
    Path("script").write_text(
        "route add 198.18.0.0/15 via 10.0.0.2\nroute del 198.18.0.0/15\n"
        "route add 198.18.0.0/15 via 10.0.0.3\nroute replace 198.18.0.0/15 via 10.0.0.4\n"
    )
    cli("batch script")
    assert [str(route.via) for route in router.routes.list("198.18.0.0/15")] == ["10.0.0.4"]


def test_a_gateway_may_be_reached_by_an_earlier_line(cli, router):
    Path("script").write_text("route add 198.18.0.1 dev eth1\nroute add default via 198.18.0.1\n")
    cli("batch script")
    assert router.routes.lookup("203.0.113.1").dev == "eth1"
    cli("route del default")
    assert cli.fails("batch script").startswith("script:1: ")


@pytest.mark.parametrize(
    "script",
    [
        "-6 addr flush dev eth0\naddr flush dev eth0 scope global",
        "link del eth0\naddr flush to 10.0.0.0/8",
        "link add link eth0 v type vlan id 5\naddr add 10.5.0.1/24 dev v\nlink del eth0\naddr flush to 10/8",
        "addr del 10.0.0.1/24 dev eth0\naddr add 10.9.0.1/24 dev eth0\naddr flush to 10.0.0.0/8 owner api",
    ],
)
def test_a_flush_of_addresses_sees_what_the_earlier_lines_did(cli, router, script):
    Path("script").write_text(script)
    cli("batch script")
    assert [each for each in router.addresses.list(family="inet") if each.dev == "eth0"] == []


def test_a_backslash_that_continues_nothing_is_a_blank_line(cli, router):
    Path("script").write_text(f"\\\n\n{blackholes(1)}")
    cli("batch script")
    assert router.routes.count(type="blackhole") == 1
