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
