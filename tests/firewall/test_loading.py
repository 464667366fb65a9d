"""Loading a ruleset: from text, JSON and files, as root or not, whole or not at all."""

import json
import os
from contextlib import suppress

import pytest

from firewall.office import PC, ruleset, tcp, udp
from routelet import ConfigError, InvalidError, MachineError, RouterError
from routelet._features.firewall import loading, nft
from support.families import V6

NO_DNS, NO_NTP = (ruleset(forward=f"udp dport {port} drop") for port in (53, 123))


def blocked(office):
    return [port for port in (53, 123) if not office.passes(udp(dport=port))]


@pytest.fixture(params=["root", "user"])
def anyone(request, monkeypatch):
    """A user's ruleset is read in a user namespace, where Linux refuses root's too if it writes a header."""
    if request.param == "user":
        monkeypatch.setattr(nft, "is_privileged", lambda: False)
    loading.checked.cache_clear()
    yield
    loading.checked.cache_clear()


def test_each_load_replaces_the_last(office):
    assert (office.firewall.show(), office.router.status().firewall) == ("", None)
    for text, ports in ((NO_DNS, [53]), (NO_NTP.replace("inet t", "ip u"), [123]), ("", []), (NO_DNS, [53])):
        office.firewall.load(text=text)
        assert (office.firewall.show(), blocked(office)) == (text, ports)


def test_a_transaction_that_fails_leaves_the_old_ruleset_and_the_old_routes(office):
    office.firewall.load(text=NO_DNS)

    def attempt(text, via):
        with office.router.transaction() as change:
            change.firewall.load(text=text)
            change.routes.add("10.8.0.0/16", via=via)

    for text, via in ((NO_NTP, "203.0.113.1"), ("nonsense", PC)):
        with pytest.raises(RouterError):
            attempt(text, via)

        assert (office.firewall.show(), blocked(office)) == (NO_DNS, [53])
        assert not office.router.routes.list(dst="10.8.0.0/16")


@pytest.mark.parametrize(("before", "ports"), [(None, []), (NO_DNS, [53])], ids=["first", "second"])
def test_a_ruleset_that_nobody_confirms_is_taken_back(office, before, ports):
    if before:
        office.firewall.load(text=before)
    with office.router.transaction(confirm_within=10) as change:
        change.firewall.load(text=NO_NTP)

    office.advance(9)
    assert blocked(office) == [123]
    office.advance(2)
    assert (office.firewall.show(), blocked(office)) == (before or "", ports)


def test_a_rule_follows_its_interfaces_name(office):
    office.load(forward="iif guest drop")

    for _ in range(2):
        office.attach("guest", 4)
        assert not office.passes(udp("10.0.4.2"), "guest")
        office.router.interfaces.delete("guest")
        office.attach("other", 4)
        assert office.passes(udp("10.0.4.2"), "other")
        office.router.interfaces.delete("other")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            ruleset(forward="udp dprot 53 drop"),
            "line 4: syntax error, unexpected `dprot`.*: udp dprot 53 drop",
        ),
        (
            ruleset(forward="ip saddr @nowhere drop"),
            "line 4: `@nowhere` is not declared.*: ip saddr @nowhere drop",
        ),
        (ruleset(forward="\tjump nowhere"), "line 4: `nowhere` is not declared"),
        (ruleset("chain c { jump c; }", forward="jump c"), "jumps form a loop"),
        (ruleset(forward="ip dscp set 99"), "line 4: .*: ip dscp set 99$"),
        (ruleset(forward="masquerade"), "line 4: `masquerade` is not supported in this type of chain"),
        (
            ruleset(forward="ct count over 5 drop"),
            "not supported, in the rule `ct count over 5 drop` in chain inet t forward_",
        ),
        (ruleset(forward="ip ttl set 5"), "ip ttl set 5"),
        (ruleset(input='meta hour "08:00" drop; meta day 1 drop'), "meta hour.*and 1 more"),
        (
            'table netdev n { chain c { type filter hook ingress device "lan" priority 0; drop; }; }',
            "needs twins",
        ),
        (NO_NTP + "flush ruleset", "line 7: `flush ruleset` discards the tables above it"),
        (NO_NTP + "\0" + NO_DNS, "line 7: has a zero byte"),
        ("table inet t {\n", r"line [12]: syntax error, unexpected end of file(: \S.*)?$"),
        ("*filter\n:INPUT DROP [0:0]\nCOMMIT\n", "iptables-restore-translate"),
        ('{"nftables": [{"rule": {}}]}', "nft -j list ruleset"),
        ('{"nftables": [', "is not nft's JSON"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_refusal_names_the_rule_and_leaves_the_old_ruleset(office, anyone, text, message):
    office.firewall.load(text=NO_DNS)

    with pytest.raises(InvalidError, match=message):
        office.firewall.load(text=text)
    assert (office.firewall.show(), blocked(office)) == (NO_DNS, [53])


@pytest.mark.parametrize(
    "text",
    [
        f"#!/usr/sbin/nft -f\nflush ruleset\n{NO_DNS}",
        f"table inet t\ndelete table inet t\n{NO_DNS}list ruleset\n",
        "\ufeff" + NO_DNS.replace("\n", "\r\n"),
        NO_DNS.rstrip(),
        ruleset(forward='udp dport 53 drop comment "include \'x\'; flush ruleset" # include "y"'),
        "define P = 53\nadd table ip t\nadd chain ip t c { type filter hook forward priority 0; }\n"
        "add rule t c udp dport $P drop",
        ruleset(
            'flowtable fast {\nhook ingress priority 0 # }\ndevices = { "lan", "wan" }\n}',
            forward="flow add @fast\nip protocol udp flow offload @fast counter\nudp dport 53 drop",
        ),
        ruleset("chain no-flowtable { udp dport 53 drop; }", forward="jump no-flowtable"),
        NO_DNS + NO_NTP.replace("inet t {", "inet u { flags dormant;"),
    ],
    ids=["flush", "commands", "windows", "unended", "comments", "script", "flowtable", "names", "dormant"],
)
def test_the_usual_ways_to_write_a_ruleset_mean_the_same(office, anyone, text):
    office.firewall.load(text=text)

    assert blocked(office) == [53]


def test_anyone_can_load_rules_that_write_headers(office, anyone):
    rules = [
        "udp dport 53 ip dscp set af11 meta mark set udp sport map { 1000 : 1 }",
        "ip6 dscp cs0 ip6 dscp set ef counter",
        "tcp dport 80 tcp option maxseg size set rt mtu",
        "tcp dport 81 tcp option maxseg size set 1300",
    ]
    office.router.interfaces.set("wan", mtu=1400)
    office.load(forward="\n".join(rules))
    syns = [tcp(dport=port, options=b"\2\4" + (1460).to_bytes(2)) for port in (80, 81, 82)]

    assert [
        office.carry("lan", "wan", each).tos >> 2 for each in (udp(), udp(dport=1), udp(V6.host, V6.far))
    ] == [10, 0, 46]
    assert [int.from_bytes(office.carry("lan", "wan", syn).body[22:]) for syn in syns] == [1360, 1300, 1460]
    assert rules[2] in str(office.router.trace(bytes(syns[0]), iif="lan"))


def test_json_needs_no_nft_and_text_says_what_is_missing(office, monkeypatch):
    listing = json.loads(nft.try_out(NO_DNS)[0])
    place = {"family": "inet", "table": "t"}
    listing["nftables"] += [
        {"flowtable": {**place, "name": "fast", "hook": "ingress", "prio": 0, "dev": ["lan", "wan"]}},
        {"rule": {**place, "chain": "forward_", "expr": [{"flow": {"op": "add", "flowtable": "@fast"}}]}},
    ]
    monkeypatch.setattr(nft, "_PATH", os.devnull)

    office.firewall.load(text=json.dumps(listing, indent=2))
    with pytest.raises(MachineError, match="install the package nftables"):
        office.firewall.load(text=NO_NTP + "# never seen before")
    assert blocked(office) == [53]


def test_json_is_not_given_to_the_kernel_as_another_rule():
    listing = json.loads(nft.try_out(ruleset(input="tcp dport <= 5 tcp sport >= 9 drop"))[0])
    tests = listing["nftables"][-1]["rule"]["expr"]
    tests[:2] = tests[1::-1]

    with suppress(InvalidError):  # by nft 1.0.6, which lists them as one range
        assert "tcp sport >= 9 tcp dport <= 5" in loading.checked(json.dumps(listing), shared=True).text


def test_includes_are_read_beside_the_file_and_errors_give_their_lines(office, tmp_path):
    (parts := tmp_path / "site [1]/rules.d").mkdir(parents=True)
    (parts / "2.nft").write_text('include "rules.d/*.inc"')
    (parts / "ports.inc").write_text("udp dport { 53, 123 } drop\n")
    (parts / ".2.nft").write_text("an editor's copy")
    (parts / "1.nft").write_text("udp dport 123 accept")
    (file := parts.with_name("main.nft")).write_text(
        main := ruleset(forward='include "rules.d/*.nft"\ninclude "none/*"')
    )

    office.firewall.load(file)
    assert blocked(office) == [53]
    for part, last, message in [
        ("\n\nnonsense", "", "rules.d/3.nft:3: syntax error"),
        ("", "nonsense", "main.nft:8: syntax error"),
        ("", 'include "missing.nft"', "main.nft:8: cannot read .*missing.nft"),
        ('include "3.nft"', "", "3.nft:1: .*include itself"),
        ("ct count 1 drop", "", "main.nft: .*`ct count 1 drop`"),
    ]:
        (parts / "3.nft").write_text(part)
        file.write_text(main + last)
        with pytest.raises(ConfigError, match=message):
            office.firewall.load(file)


def test_an_empty_file_does_not_open_the_firewall(office, tmp_path):
    office.firewall.load(text=NO_DNS)
    (file := tmp_path / "export.nft").touch()

    with pytest.raises(ConfigError, match="is empty"):
        office.firewall.load(file)
    assert blocked(office) == [53]
    file.write_text("flush ruleset")
    office.firewall.load(file)
    assert blocked(office) == []


def test_the_router_itself_reads_no_file_that_a_client_names(box, tmp_path):
    (file := tmp_path / "private.nft").write_text(NO_DNS)
    box.start("version = 1")

    for section in (f"ruleset = '{file}'", f"""text = 'include "{file}"'"""):
        with pytest.raises(ConfigError, match=r"reads no files|read from a file"):
            box.manager.call(
                "diff", {"text": f"version = 1\n[firewall]\n{section}", "name": "x", "prune": False}
            )
