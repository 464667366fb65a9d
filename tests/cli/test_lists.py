"""`route load` of lists as their publishers write them."""

import json
import random
import struct
from contextlib import suppress
from ipaddress import ip_address, ip_network
from pathlib import Path

import pytest

from routelet import ConfigError, InvalidError

pytestmark = pytest.mark.usefixtures("cli")

A, B, C = PREFIXES = ["198.18.0.0/15", "203.0.113.7/32", "2001:db8:ab00::/40"]


def rows(template, heading=""):
    return heading + "".join(template.format(prefix) + "\n" for prefix in (A, "203.0.113.7", C))


def table_mp(prefix, peer, safi=1):
    prefix, peer = ip_network(prefix), ip_address(peer)
    address = prefix.network_address.packed
    body = struct.pack("!4H", 64496, 64497, 0, 1 + (peer.version == 6)) + peer.packed * 2
    body += struct.pack("!HHIHBB", 0, 1, 0, 1 + (prefix.version == 6), safi, len(address)) + address
    body += bytes([prefix.prefixlen]) + address[: (prefix.prefixlen + 7) // 8] + bytes(2)
    return struct.pack("!IHHI", 0, 16, 2, len(body)) + body


def rib_generic(prefix, safi=1):
    prefix = ip_network(prefix)
    body = struct.pack("!IHBB", 0, 1 + (prefix.version == 6), safi, prefix.prefixlen)
    body += prefix.network_address.packed[: (prefix.prefixlen + 7) // 8] + bytes(2)
    return struct.pack("!IHHI", 0, 13, 6, len(body)) + body


CLOUD = {
    "createDate": "2026-01-01-00-00-00",
    "prefixes": [{"ip_prefix": A, "region": "a [1"}, {"ip_prefix": B, "region": "b"}],
    "ipv6_prefixes": [{"ipv6_prefix": C, "region": "a"}],
}
SETS = f"""\
create four hash:net family inet hashsize 1024 maxelem 65536 comment
add four {A} comment "not nomatch; from 192.0.2.1"
add four 203.0.113.7 timeout 60
create local hash:net family inet6 hashsize 1024 maxelem 65536
add local {C}
"""
DELEGATIONS = """\
2.3|testnic|1767225600|4|19830705|20260101|+0100
testnic|*|ipv4|*|2|summary
testnic|NL|asn|64496|1|20100101|allocated|a1
testnic|NL|ipv4|198.18.0.0|131072|20100101|allocated|a1
testnic||ipv4|203.0.113.7|1||reserved|
testnic|NL|ipv6|2001:db8:ab00::|40|20100101|assigned
"""
FORMS = {
    "counts": (rows("{}\t7", "# IP\tnumber of lists\n"), None),
    "remarks": (rows("{} scanner, seen at 12:30:01 on 1.2.2026"), None),
    "csv": (rows('"Acme, Inc",{},7', "Our list, 31.12.2026\n\nname,network,count\n"), None),
    "semicolons": (rows("7;{};x"), None),
    "ranges": ("198.18.0.0-198.19.255.255\n203.0.113.7 - 203.0.113.7\tx\n" + C, None),
    "json-lines": (rows('{{"cidr":"{}","id":"X#1"}}') + '{"type":"metadata","records":3}\n', None),
    "json": (json.dumps(CLOUD), None),
    "json-indented": (json.dumps(CLOUD, indent=2), None),
    "json-array": (json.dumps([{"net": each, "score": 1} for each in PREFIXES]), None),
    "json-lists": (json.dumps({"result": {"v4": [A, B], "v6": [C]}, "ok": True}), None),
    "json-keys": (json.dumps({each: {"score": 1} for each in PREFIXES}), None),
    "json-by-name": (rows('{{"seen_by":"192.0.2.1","CIDR":"{}"}}', "# feed\n"), "cidr"),
    "by-number": (rows("192.0.2.1 {} x"), 2),
    "by-number-with-heading": (rows('"a;b";192.0.2.1;{}', "name;peer;prefix\n"), 3),
    "by-number-after-an-empty-cell": (rows("\t{}\t192.0.2.1"), 2),
    "by-heading": (rows('192.0.2.1,"x, y",{}', "Title\npeer,name,Prefix\n"), "prefix"),
    "by-commented-heading": (rows("192.0.2.1,{}", "# one ip a row\n# peer,ip\n"), "ip"),
    "bgpdump": (rows("TABLE_DUMP2|1|B|192.0.2.1|64496|{}|64496 64497|IGP|192.0.2.1|0|0||NAG||") * 2, None),
    "bgpdump-by-number": (rows("TABLE_DUMP|1|B|192.0.2.1|64496|{}|64496|IGP"), 6),
    "ipset": (SETS, None),
    "ipset-by-number": (SETS, 3),
    "ipset-by-name": (rows("add bad {}", "add good 192.0.2.0/24\n"), "bad"),
    "delegations": (DELEGATIONS, None),
    "delegations-with-commas": (DELEGATIONS.replace("|", ","), None),
    "spreadsheet-errors": (rows("x,#N/A,{}"), None),
    "table-mp": (
        table_mp(A, "192.0.2.1")
        + table_mp(B, "2001:db8::1")
        + table_mp("10.9.0.0/16", "192.0.2.1", safi=128)
        + table_mp(C, "192.0.2.1"),
        None,
    ),
    "rib-generic": (b"".join(map(rib_generic, PREFIXES)) + rib_generic("10.9.0.0/16", safi=2), None),
}


def load(router, content, **options):
    Path("list").write_bytes(content.encode() if isinstance(content, str) else content)
    return router.routes.load("list", type="blackhole", **options)


def loaded(router):
    return [str(route.dst) for route in router.routes.list(owner="api", table="all")]


@pytest.mark.parametrize("form", FORMS)
def test_a_lists_prefixes_are_found(router, form):
    content, field = FORMS[form]
    assert load(router, content, field=field).skipped == ()
    assert loaded(router) == PREFIXES


@pytest.mark.parametrize(
    ("row", "prefixes"),
    [
        ("192.0.2.10-192.0.2.40", "192.0.2.10/31 192.0.2.12/30 192.0.2.16/28 192.0.2.32/29 192.0.2.40/32"),
        ("2001:DB8:9::\N{EN DASH}2001:db8:9::2,x", "2001:db8:9::/127 2001:db8:9::2/128"),
        ("testnic|NL|ipv4|198.18.0.0|768|20100101|allocated", "198.18.0.0/23 198.18.2.0/24"),
    ],
)
def test_a_range_becomes_the_prefixes_that_cover_it(router, row, prefixes):
    load(router, row)
    assert loaded(router) == prefixes.split()


@pytest.mark.parametrize(
    ("content", "field", "message"),
    [
        ("192.0.2.40-192.0.2.10", None, "list:1: range: .* from a lower address to a higher"),
        ("192.0.2.10-40", None, "list:1: range: '40' is not"),
        ("192.0.2.0,192.0.2.255,NL", None, "list:1: has both .* --field COLUMN, or write a range"),
        ("198.18.0.0\t15\t64496", None, "list:1: 15 may be the length of 198.18.0.0"),
        (f"{A}\nallow {B}", None, "list:2: 'allow .* is not a prefix"),
        ("<html>\n<p>Not found</p>\n</html>", None, "list:1: '<html>' is not a prefix"),
        (f"x,{A}\ny,oops", 2, "list:2: column 2 has 'oops'"),
        (f"name,net\nx,{A}", "cidr", "list:2: no heading above has 'cidr'"),
        ("Not found", "cidr", "no heading with 'cidr'"),
        (f'{{"net":"{A}","via":"192.0.2.1"}}', None, "the fields 'net' and 'via'; choose one with --field"),
        (f'{{"net":"{A}"}}', "cidr", "no address in 'cidr', but in the fields 'net'"),
        ('{"error":"rate limited"}', None, "no field of it has a prefix"),
        ('{"net":"198.18.0.0","prefixlen":15}', None, "'prefixlen' may be the length of 198.18.0.0"),
        (f'{{"net":"198.18"}}\n{{"net":"{A}"}}', None, "list:1: net has '198.18'"),
        (f'{{"net":"{A}"}}\n{{"net" "{B}"}}\n{{}}', None, "list:2: this is not valid JSON"),
        (f'{{"net":"{A}"}}\n{{"net":"203.0', None, "cut off or corrupt: its JSON is not valid at line 2"),
        (f"add good {A}\nadd bad {B}", None, "the sets 'good' and 'bad'; choose one with --field"),
        (SETS, "six", "no address in 'six', but in the sets 'four', 'local'"),
        (f"add bad {A}\nadd bad 198.18.0.1 nomatch", None, r"list:2: 198.18.0.1 is an exception \(nomatch\)"),
        (f"add bad {A},tcp:80", None, "list:1: .*is not a prefix"),
        (f"BGP4MP|1|W|192.0.2.1|64496|{A}", None, "holds BGP updates, not a table"),
        (table_mp(A, "192.0.2.1"), 1, "is an MRT dump"),
    ],
)
def test_a_list_that_is_doubtful_is_refused_with_the_cause(router, content, field, message):
    with pytest.raises(ConfigError, match=message):
        load(router, content, field=field)
    assert loaded(router) == []


def test_a_heading_is_passed_over_with_a_warning(router):
    assert load(router, rows("{},7", "ip,count\n")).warnings == ("list:1: 'ip,count' was taken as a heading",)


@pytest.mark.parametrize("field", [0, "0", "-1", "", True, 1.5])
def test_a_field_is_a_name_or_a_number_from_one(router, field):
    with pytest.raises(InvalidError, match=r"^field: "):
        load(router, A, field=field)


def test_the_command_takes_the_field_as_an_option(cli, router):
    Path("list").write_text(rows("192.0.2.1,{}", "peer,net\n"))
    for option in ("--field 2", "--field=net"):
        assert cli("route flush table all", f"route load list blackhole {option}") == ["loaded 3 routes"]
        assert loaded(router) == PREFIXES
    assert cli.fails("route show --field 2", status=2) == "--field does not apply to this command"


def test_a_partial_load_goes_on_after_a_bad_line_of_json(router):
    report = load(router, rows('{{"net":"{}"}}').replace('"203', "203"), partial=True)
    assert (report.skipped, loaded(router)) == (("list:2: this is not valid JSON",), [A, C])


@pytest.mark.parametrize("content", ["198.18.0\n203.0.113.7/8\n", "Not found\n", '[{"dst":"198.1'])
def test_a_partial_load_fails_if_there_is_no_good_part(cli, router, content):
    Path("list").write_text(content)
    assert cli.fails("route load list blackhole --partial").startswith("list")
    assert cli.fails("config import list --partial").startswith("list")


def test_an_empty_list_is_no_error(router):
    assert [load(router, content, partial=True).routes for content in ("", "# none\n", "[]")] == [0, 0, 0]


def test_a_damaged_list_is_loaded_or_refused(router):
    chance = random.Random(0)
    samples = [(text.encode() if isinstance(text, str) else text, field) for text, field in FORMS.values()]
    refused = 0
    for _ in range(1500):
        content, field = chance.choice(samples)
        content = bytearray(content)
        for _ in range(chance.randint(1, 4)):
            at, other = chance.randrange(len(content)), chance.choice(samples)[0]
            start = chance.randrange(len(other))
            content[at : at + chance.randint(0, 3)] = other[start : start + chance.randint(0, 6)]
        refused += 1
        with suppress(ConfigError):
            load(router, content, field=field, partial=chance.random() < 0.5)
            refused -= 1
    assert 100 < refused < 1400
