"""`rule`."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("router")

# Each is valid for `ip` too, and what they leave behind is compared with Linux.
HOW_TO = [
    "rule add from 10.0.0.1/24 table 100",
    "rule add to 198.18/15 lookup 101",
    "ru add pref 50 not fwmark 0x10/0xff iif eth0 ipproto udp dport 1000-2000 sport 53 table 102",
    "rule add tos 10 prohibit",
    "rule add prio 60 goto 32766",
    "rule add order 70 oif eth1 table main suppress_prefixlength 0",
    "rule del pref 50",
    "rule add fwmark 7",
    "-6 rule add from 2001:db8::/32 tos EF blackhole",
    "-6 rule add dev eth0 nop",
    "rule del to 198.18.0.0/15",
]


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("from 10.0.0.1/24 table 100", "from 10.0.0.0/24 lookup 100"),
        ("from all to 0/0 lookup 254 sup_pl 0", "from all lookup main suppress_prefixlength 0"),
        ("not fwmark 16/0xFF dev eth9 t 5", "not from all fwmark 0x10/0xff iif eth9 lookup 5"),
        ("fwmark 1/0xffffffff unicast", "from all fwmark 0x1 lookup main"),
        ("tos 10 prohibit", "from all tos 0x10 prohibit"),
        ("dscp EF type unreachable", "from all dscp 46 unreachable"),
        ("ipproto 6 sport 1-9 dport 443 goto 200", "from all ipproto tcp sport 1-9 dport 443 goto 200"),
        ("oif eth0 l3mdev", "from all oif eth0 lookup [l3mdev-table]"),
        ("-6 flowlabel 0x10/0xf0 nop", "from all flowlabel 0x10/0xf0 nop"),
    ],
)
def test_a_rule_is_added_shown_and_deleted_by_the_same_words(cli, words, shown):
    family = "-6" if "-6" in words else "-4"
    assert cli(f"rule add pref 100 {words}", f"{family} rule show pref 100") == [f"100:\t{shown} owner api"]
    assert cli(f"rule del {words}", f"{family} rule show pref 100") == []


def test_the_default_rules_read_as_in_linux(cli):
    assert cli("ru") == [
        "0:\tfrom all lookup local",
        "32766:\tfrom all lookup main",
        "32767:\tfrom all lookup default",
    ]
    assert cli("-6 ru") == cli("ru")[:2]
    assert cli("-s rule")[1] == "\tpackets 0 bytes 0"


def test_a_rule_is_for_ipv4_unless_something_says_otherwise(cli, router):
    cli("rule add pref 1 nop", "-6 rule add pref 2 nop", "rule add pref 3 to 2001:db8::/32 nop")
    assert [rule.family for rule in router.rules.list(owner="api")] == ["inet", "inet6", "inet6"]


def test_an_omitted_priority_is_one_before_the_second_rule_of_the_family(cli, router):
    cli(
        "rule add table 1",
        "rule add table 2",
        "-6 rule add table 3",
        "rule add pref 9 table 4",
        "rule add table 5",
    )
    priorities = {rule.table: rule.priority for rule in router.rules.list(owner="api")}
    assert priorities == {1: 32765, 2: 32764, 3: 32765, 4: 9, 5: 8}


def test_flush_leaves_the_default_rules_and_the_other_family(cli, router):
    router.rules.add(priority=100, table=7)
    assert len(cli("rule flush", "rule")) == 3
    (rule,) = cli.json("-6 rule list table 7")
    assert (rule["priority"], rule["family"], rule["src"], rule["invert"]) == (100, "inet6", None, False)


@pytest.mark.root
@pytest.mark.parametrize("as_batch", [False, True])
def test_the_same_commands_leave_the_same_rules_as_in_linux(cli, testbed, as_batch):
    linux = testbed.namespace("linux")
    linux.ip(*HOW_TO)
    Path("rules").write_text("\n".join(HOW_TO))
    cli("batch rules") if as_batch else cli(*HOW_TO)
    for family in ("-4", "-6"):
        theirs = linux.ip(f"{family} rule").replace(" [detached]", "").replace("EF", "0xb8")
        ours = [line.removesuffix(" owner api") for line in cli(f"{family} rule")]
        assert ours == [line.rstrip() for line in theirs.replace("10.0.0.1/", "10.0.0.0/").splitlines()]


@pytest.mark.parametrize("words", ["fwmark 010", "fwmark 1/017", "priority 010", "table 010", "dport 053"])
def test_a_number_that_ip_would_read_as_octal_is_refused(cli, words):
    assert "a leading zero means octal" in cli.fails(f"rule add {words}")


def test_zero_and_padded_hexadecimal_are_read_as_ip_prints_them(cli, router):
    cli("rule add priority 0 fwmark 0/0x0f tos 08 table 7")
    (rule,) = router.rules.list(owner="api")
    assert (rule.priority, rule.fwmark, rule.fwmask, rule.tos) == (0, 0, 15, 8)


IN_A_VRF = ["vrf add red table 10", "link set eth2 master red"]


@pytest.mark.parametrize("as_batch", [False, True])
@pytest.mark.parametrize(
    ("others", "priorities"),
    [
        ([], [32765, 32764, 32763]),
        (["rule add pref 500 to 198.18.0.0/15 nop"], [32765, 32764, 32763]),
        (["rule add pref 1002 nop"], [1001, 1000, 1000]),
    ],
)
def test_an_omitted_priority_leaves_the_vrfs_their_packets(cli, router, as_batch, others, priorities):
    commands = [*IN_A_VRF, *others, "route add default via 10.0.0.2 table 102"]
    commands += [f"rule add from 172.16.0.0/12 lookup {table}" for table in (100, 101, 102)]
    Path("rules").write_text("\n".join(commands))
    cli("batch rules") if as_batch else cli(*commands)
    assert [router.rules.find(table=table).priority for table in (100, 101, 102)] == priorities
    assert "cannot be reached" in cli.fails("route get 198.18.0.1 from 172.16.0.2 iif eth2")
    assert "table 102" in cli("route get 198.18.0.1 from 172.16.9.2 iif eth1")[0]


@pytest.mark.parametrize("as_batch", [False, True])
@pytest.mark.parametrize(("words", "priority"), [("iif red", 999), ("iif eth2", 999), ("not iif red", 32765)])
def test_a_rule_that_names_a_vrfs_interface_comes_where_it_can_match(cli, router, as_batch, words, priority):
    commands = [*IN_A_VRF, f"rule add {words} prohibit"]
    Path("rules").write_text("\n".join(commands))
    cli("batch rules") if as_batch else cli(*commands)
    assert router.rules.find(type="prohibit").priority == priority


def test_a_rejecting_rule_with_no_priority_says_that_it_spares_the_vrfs(cli):
    assert cli.run("rule add dport 53 prohibit").err == ""
    cli(*IN_A_VRF)
    assert "to cover them too, give one below 1000" in cli.run("rule add dport 54 prohibit").err


@pytest.mark.parametrize("command", ["{}", "batch rules"])
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("iif eht0 prohibit", "there is no interface eht0; unless"),
        ("iif eht0 hook audit", "there is no interface eht0; unless"),
        ("oif eth0 blackhole", "only the router's own packets have an oif"),
        ("iif eth1 oif eth0 unreachable", "only the router's own packets have an oif"),
        ("iif eth0 prohibit", None),
        ("iif lo oif eth0 prohibit", None),
        ("not iif eht0 prohibit", None),
        ("oif eth0 table 7", None),
    ],
)
def test_a_rejecting_rule_that_no_transit_packet_matches_draws_a_warning(cli, command, words, cause):
    Path("rules").write_text(f"rule add pref 5 {words}")
    result = cli.run(command.format(f"rule add pref 5 {words}"))
    assert (result.status, bool(result.err)) == (0, bool(cause))
    if cause:
        assert result.err.startswith(f"routelet: warning: rule 5 (from all {words}")
        assert f"matches no transit packet, since {cause}" in result.err


@pytest.mark.parametrize(("key", "name"), [("iif", "eht0"), ("oif", "eth0"), ("oif", "eht0")])
def test_config_check_gives_that_warning_too(cli, key, name):
    Path("r.toml").write_text(
        f'version = 1\ninterfaces.eth0 = {{}}\n[[rules]]\npriority = 5\n{key} = "{name}"\ntype = "prohibit"\n'
    )
    (warning,) = cli.json("config check r.toml")["warnings"]
    assert warning.startswith(f"r.toml:5: rules[0].{key}: rule 5 (from all {key} {name} prohibit) matches no")
