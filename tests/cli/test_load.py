"""`routes.load` and `route load`."""

import bz2
import gzip
import lzma
import os
import pty
import struct
import subprocess
import sys
from contextlib import suppress
from functools import partial
from ipaddress import ip_network
from pathlib import Path

import pytest

from routelet import ConfigError, InvalidError, NextHop, RouterError

PREFIXES = ["198.18.0.0/15", "203.0.113.7/32", "2001:db8:ab00::/40"]
LIST = "198.18.0.0/15\n203.0.113.7\n2001:db8:ab00::/40\n"
MANY = "".join(f"100.{n >> 8}.{n & 255}.0/24\n" for n in range(20_000))

pytestmark = pytest.mark.usefixtures("cli")


def record(kind, subtype, body):
    return struct.pack("!IHHI", 1_700_000_000, kind, subtype, len(body)) + body


def rib_dump(prefixes, *, add_path=False):
    records = [record(13, 1, bytes(8))]
    for prefix in map(ip_network, prefixes):
        used = prefix.network_address.packed[: (prefix.prefixlen + 7) // 8]
        subtype = (2 if prefix.version == 4 else 4) + 6 * add_path
        records.append(record(13, subtype, bytes(4) + bytes([prefix.prefixlen]) + used + bytes(2)))
    return b"".join(records)


def old_dump(prefixes):
    """The first format has a record for each peer's route."""
    return b"".join(
        record(12, 1 if p.version == 4 else 2, bytes(4) + p.network_address.packed + bytes([p.prefixlen, 1]))
        * 2
        for p in map(ip_network, prefixes)
    )


def save(content):
    Path("routes").write_bytes(content.encode() if isinstance(content, str) else content)
    return "routes"


def loaded(router):
    return {str(route.dst) for route in router.routes.list(owner="api", table="all")}


FORMS = {
    "plain": LIST,
    "no-last-newline": LIST.rstrip(),
    "bom-crlf": LIST.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": LIST.replace("\n", "\r"),
    "utf-16": LIST.encode("utf-16"),
    "utf-16-be": f"\ufeff{LIST}".encode("utf-16-be"),
    "utf-16-no-bom": LIST.encode("utf-16-le"),
    "upper-case": LIST.upper(),
    "tabs": LIST.replace("\n", " \t\n\n\t"),
    "comments": ("# caf\xe9\n; two\n" + LIST.replace("\n", " ; SBL1 # x\n")).encode("latin-1"),
    "origins": "198.18.0.0/15\t64496\n203.0.113.7/32,AS64497\n2001:db8:ab00::/40 {64498,64499}\n",
    "quoted": '"198.18.0.0/15","64496"\n"203.0.113.7/32"\n2001:db8:ab00::/40\n',
    "empty-cells": "198.18.0.0/15,,\n,,\n203.0.113.7/32,64497,\n2001:db8:ab00::/40,\n",
    "coloured": "".join(f"\x1b[1;35m{line}\x1b[0m\n" for line in LIST.split()),
    "repeats": LIST * 2,
    "json": '["198.18.0.0/15", "203.0.113.7", "2001:db8:ab00::/40"]',
    "gzip": gzip.compress(LIST.encode()),
    "bzip2": bz2.compress(LIST.encode()),
    "mrt": rib_dump(PREFIXES),
    "mrt-add-path": rib_dump(PREFIXES, add_path=True),
    "mrt-bzip2": bz2.compress(rib_dump(PREFIXES)),
    "mrt-old": old_dump(PREFIXES),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_is_read_by_its_content(router, form):
    assert router.routes.load(save(FORMS[form]), type="blackhole").routes == 3
    assert loaded(router) == {*PREFIXES}


@pytest.mark.parametrize("encoding", ["utf-32", "utf-32-le", "utf-32-be"])
def test_another_encoding_is_refused_with_the_remedy(router, encoding):
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        router.routes.load(save(LIST.encode(encoding)), type="blackhole")


@pytest.mark.parametrize(
    "line",
    [
        "198.18.0.1/15",
        "198.18.0.0/",
        "198.18.0",
        "198.18/15",
        "198.18.0.0 15",
        "198.18.0.0/15 10.0.0.2",
        "prefix",
    ],
)
def test_a_bad_line_is_named_and_stops_all_but_a_partial_load(router, line):
    path = save(f"# list\n198.20.0.0/15\n{line}\n203.0.113.7\n")
    with pytest.raises(ConfigError, match=r"^routes:3: .*nothing was loaded"):
        router.routes.load(path, type="blackhole")
    assert loaded(router) == set()
    (skipped,) = router.routes.load(path, type="blackhole", partial=True).skipped
    assert skipped.startswith("routes:3: ")
    assert loaded(router) == {"198.20.0.0/15", "203.0.113.7/32"}


@pytest.mark.parametrize(
    "whole",
    [gzip.compress(MANY.encode()), bz2.compress(MANY.encode(), 1), rib_dump(MANY.split()), MANY.encode()],
    ids=["gzip", "bzip2", "mrt", "plain"],
)
def test_a_cut_off_file_is_named_as_such_and_its_good_part_can_be_had(router, whole):
    path = save(whole[:-2] if whole == MANY.encode() else whole[:-30])
    with pytest.raises(ConfigError, match="cut off"):
        router.routes.load(path, type="blackhole")
    assert loaded(router) == set()
    report = router.routes.load(path, type="blackhole", partial=True)
    assert 10_000 < report.routes < 20_000
    assert loaded(router) == {*MANY.split()[: report.routes]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (record(16, 4, bytes(40)), "holds BGP updates, not a table"),
        (record(13, 2, bytes(4) + b"\x21" + bytes(8)), "MRT record 1 has a bad prefix"),
        (gzip.compress(LIST.encode())[:-8] + bytes(8), "is corrupt"),
        (lzma.compress(LIST.encode()), "is compressed with xz"),
        (b"\x7fELF\x02\x01\x01" + bytes(20), "is not a text file"),
        (b'[{"dst":"198.18.0.0/15"},{"ds', "is cut off"),
    ],
    ids=["updates", "bad-mrt", "bad-checksum", "xz", "binary", "cut-json"],
)
def test_a_file_of_the_wrong_kind_is_named_as_such(router, content, message):
    with pytest.raises(ConfigError, match=message):
        router.routes.load(save(content), type="blackhole")


def test_what_the_caller_got_wrong_is_not_skipped_line_by_line(router):
    with pytest.raises(ConfigError, match=r"routes:1: 198\.18\.0\.0/15 has no next hop"):
        router.routes.load(save(LIST), partial=True)
    with pytest.raises(ConfigError, match=r"routes:3: .*one family at a time"):
        router.routes.load(save(LIST), via="10.0.0.2", partial=True)
    with pytest.raises(InvalidError, match="did you mean metric"):
        router.routes.load(save(LIST), type="blackhole", metrik=1)
    with pytest.raises(ConfigError, match="cannot read absent: No such file"):
        router.routes.load("absent", type="blackhole", partial=True)


def test_the_routers_refusal_names_the_line(router):
    with pytest.raises(RouterError, match=r"^routes:3: via: 9\.9\.9\.9 is on no connected network"):
        router.routes.load(
            save("198.18.0.0/15 dev eth0\n198.18.0.0/15 dev eth0\n203.0.113.0/24 via 9.9.9.9\n")
        )
    assert loaded(router) == set()


def test_fields_override_those_of_the_file(router):
    router.routes.load(save("blackhole 198.18.0.0/15 table 5 metric 9\n"), via="10.0.0.2", table=7)
    (route,) = router.routes.list(table=7)
    assert (route.dev, route.metric) == ("eth0", 9)


@pytest.mark.parametrize(
    ("words", "dev", "onlink"),
    [("dev eth1 onlink", "eth1", True), ("onlink", "eth2", True), ("dev eth0", "eth0", False)],
)
def test_dev_and_onlink_replace_only_themselves(cli, router, words, dev, onlink):
    listing = """\
198.18.0.0/24 via 10.0.0.2 dev eth2
198.18.1.0/24 nexthop via 10.0.0.2 dev eth2 weight 3 nexthop via 10.0.0.3 dev eth2
198.18.2.0/24 dev eth2
blackhole 198.18.3.0/24
"""
    cli(f"route load {save(listing)} {words}")
    hop = partial(NextHop, dev=dev, onlink=onlink)
    assert [(route.type, route.nexthops) for route in router.routes.list(owner="api")] == [
        ("unicast", (hop(via="10.0.0.2"),)),
        ("unicast", (hop(via="10.0.0.2", weight=3), hop(via="10.0.0.3"))),
        ("unicast", (NextHop(dev=dev),)),
        ("blackhole", ()),
    ]


def test_routes_of_protocol_kernel_are_loaded_only_where_they_are_copies(router):
    router.vrfs.add("red", table=10)
    places = ["", "table local", "table 254", "table 10", "table red", "table 100"]
    text = "".join(f"10.0.0.0/24 dev eth0 {place} proto kernel scope link src 10.0.0.1\n" for place in places)
    router.routes.load(save(f"{text}multicast ff00::/8 dev eth0 table 11 proto kernel metric 256\n"))
    assert [route.table for route in router.routes.list(table="all", owner="api")] == [100]


def test_a_load_can_be_part_of_a_transaction_and_reports_progress(router):
    calls = []
    with router.transaction() as tx:
        tx.tables.add("feed", id=7)
        tx.routes.load(save(MANY), type="blackhole", table="feed", progress=lambda *call: calls.append(call))
    assert router.routes.count(table=7) == 20_000
    assert calls[-1] == (len(MANY), len(MANY))


def test_the_command_takes_a_family_and_the_words_of_a_route(cli, router):
    assert cli(f"-4 route load {save(LIST)} via 10.0.0.2 table 7") == ["loaded 2 routes"]
    assert router.routes.count(table=7, via="10.0.0.2") == 2
    result = cli.run(f"route load {save(LIST + 'oops')} --partial blackhole")
    assert (result.status, result.out) == (0, "loaded 3 routes\n")
    assert result.err.startswith("routelet: warning: routes:4: ")


@pytest.mark.parametrize(
    ("option", "tables"), [("-4", {1, 2, 3, 4}), ("-6", {5, 6, 7}), ("", {*range(1, 8)})]
)
def test_a_default_routes_family_is_that_of_its_line(cli, router, option, tables):
    listing = """\
default via 10.0.0.2 dev eth0 table 1
default dev eth1 table 2 scope link
blackhole default table 3
default via inet6 fe80::2 dev eth0 table 4
default via 2001:db8::2 dev eth0 table 5
default dev eth1 table 6 metric 1024 pref medium
blackhole default dev lo table 7 metric 1024 pref medium
"""
    cli(f"{option} route load {save(listing)}")
    assert {(r.table, r.dst.version) for r in router.routes.list(table="all", owner="api")} == {
        (table, 4 if table < 5 else 6) for table in tables
    }


def test_a_listing_of_ipv6_alone_loads_again(cli, router):
    cli("-6 r a blackhole default metric 1", "-6 r a default dev eth0", "r a default via fd00::2 metric 2")
    before = router.routes.list()
    path = save("\n".join(cli("-6 route show")))
    cli("-6 route flush all", f"-6 route load {path}")
    assert router.routes.list() == before


@pytest.mark.parametrize("option", ["", "-o", "-j", "-j -p"])
def test_the_output_of_route_show_loads_again(cli, router, option):
    cli(
        "-6 r a blackhole default table 7",
        "-4 r a default via inet6 fe80::2 dev eth0",
        "r a 1.2.3.4 dev eth1",
    )
    cli("r a 198.18.0.0/15 metric 5 nexthop via 10.0.0.2 weight 2 nexthop via 9.9.9.9 dev eth1 onlink")
    before = router.routes.list(table="all")
    path = save("\n".join(cli(f"{option} route show table all")))
    cli("route flush table all", f"route load {path}")
    assert router.routes.list(table="all") == before


def test_a_terminal_gets_a_progress_bar(router):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "routelet", "route", "load", save(MANY), "blackhole"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as child:
        os.close(theirs)
        drawn = b""
        with os.fdopen(ours, "rb", 0) as terminal, suppress(OSError):
            while data := terminal.read(4096):
                drawn += data
        assert child.stdout.read() == b"loaded 20,000 routes\n"
    assert b"100%" in drawn


def test_a_connected_network_that_the_router_lacks_is_not_left_to_a_wider_route(router):
    listing = """\
default via 10.0.0.2 dev eth0
198.18.0.0/24 dev eth1 proto kernel scope link src 198.18.0.1
198.19.0.0/24 dev docker0 proto kernel scope link src 198.19.0.1
"""
    with pytest.raises(RouterError, match=r"^routes:3: dev: there is no interface docker0"):
        router.routes.load(save(listing))
    (skipped,) = router.routes.load(save(listing), partial=True).skipped
    assert skipped == "routes:3: dev: there is no interface docker0"
    assert router.routes.lookup("198.18.0.9").dev == "eth1"


def test_a_route_that_beat_a_connected_one_is_refused(router):
    listing = "10.0.0.0/24 via 192.0.2.2 metric {}\n10.0.0.0/24 dev eth0 proto kernel scope link metric 100\n"
    with pytest.raises(ConfigError, match=r"^routes:2: .*write it as its two halves"):
        router.routes.load(save(listing.format(50)))
    assert router.routes.load(save(listing.format(200))).routes == 1


@pytest.mark.parametrize("prefs", [("low", "medium"), ("medium", "high")])
def test_among_equal_metrics_the_best_pref_counts(router, prefs):
    lines = (f"default via fe80::{n} dev eth0 proto ra metric 9 pref {p}\n" for n, p in enumerate(prefs, 1))
    router.routes.load(save("".join(lines)))
    assert [str(route.via) for route in router.routes.list(owner="api")] == ["fe80::2"]
