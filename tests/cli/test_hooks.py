"""Hook rules and `capture` on the command line."""

import pytest


def test_a_hook_rule_is_added_shown_traced_counted_and_deleted(cli, router):
    cli("rule add priority 50 ipproto udp dport 53 hook dns", "rule add priority 60 hook all fallback resume")
    assert cli("rule show hook dns") == [
        "50:\tfrom all ipproto udp dport 53 hook dns fallback drop owner api"
    ]
    assert cli("rule show hook all") == ["60:\tfrom all hook all fallback resume owner api"]
    assert cli.json("trace 192.0.2.2 from 10.0.0.2 iif eth0 ipproto udp dport 53")["verdict"] == "hook"
    assert "up to the hook all" in cli.fails("route get 192.0.2.2 from 10.0.0.2 iif eth0")
    assert ["dns", "none", *"00000000"] in [line.split() for line in cli("stats")]
    cli("rule del hook dns")
    assert [*cli.json("stats")["hooks"]] == ["all"]


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("hook dns table main", "one action, not table and hook"),
        ("fallback drop", "fallback: needs a hook"),
        ("hook dns fallback accept", "resume, drop"),
    ],
)
def test_a_contradictory_hook_rule_is_refused(cli, router, words, error):
    assert error in cli.run(f"rule add priority 50 {words}").err
    assert router.rules.count(priority=50) == 0


@pytest.mark.parametrize(
    ("words", "status", "error"),
    [
        ("-c", 2, "-c needs a value"),
        ("-c many", 2, "count: 'many' is not a whole number"),
        ("--json -w out", 2, "choose one"),
        ("-i eth9", 1, "there is no interface eth9"),
        ("udp and", 1, "syntax error"),
        ("-w missing/out", 1, "No such file or directory"),
    ],
)
def test_a_capture_that_cannot_start_says_why(cli, router, words, status, error):
    assert error in cli.fails(f"capture {words}", status)
