"""The `config` commands' words and output."""

import getpass
import re
from pathlib import Path

import pytest


@pytest.fixture
def next_toml(cli, router):
    text = router.config.show().replace('"10.0.0.1/24"', '"10.0.0.1/25"')
    Path("next.toml").write_text(
        text + "[[routes]]\ndst = 'default'\nvia = '192.0.2.2'\n[vrfs.red]\ntable = 10\n"
    )


CHANGES = [
    "+ vrf red: table 10",
    '~ interface eth0: addresses ["10.0.0.1/24", "2001:db8::1/64"] -> ["10.0.0.1/25", "2001:db8::1/64"]',
    "+ route default via 192.0.2.2 dev eth1 proto static",
]


def test_a_change_is_seen_tried_confirmed_listed_and_rolled_back(cli, router, next_toml):
    assert cli("config diff next.toml") == CHANGES
    assert cli("config apply next.toml --confirm-within 30") == [
        *CHANGES,
        "this is reverted in 30 s, unless you run `routelet config confirm`",
    ]
    assert cli("config confirm") == cli("config diff next.toml") == []
    assert "no transaction awaits confirmation" in cli.fails("config confirm")
    assert re.fullmatch(
        rf" +3  \d+-\d\d-\d\dT[\d:]+Z  {getpass.getuser()} +apply +/.*/next.toml \(to confirm within 30 s\)",
        cli("config history")[1],
    )
    assert cli("config show 3") == cli("config show") == Path("next.toml").read_text().splitlines()
    assert "- route default via 192.0.2.2 dev eth1 proto static" in cli("config rollback")
    assert router.vrfs.list() == []


def test_a_diff_shows_text_as_it_was_typed(cli, router):
    before = router.config.show()
    router.interfaces.set("eth0", mtu=1400, description="Büro")
    Path("before.toml").write_text(before)
    assert cli("config diff before.toml --prune") == [
        '~ interface eth0: mtu 1400 -> unset, description "Büro" -> ""'
    ]


def test_a_refusal_names_the_command_that_helps(cli, router, next_toml):
    Path("rate.toml").write_text("version = 1\n[dataplane]\necho_per_second = 5\n")
    assert "`routelet config show`" in cli.fails("config apply rate.toml")
    cli("config apply next.toml --confirm-within 30")
    assert "`routelet config confirm` or `routelet config rollback`" in cli.fails("config apply next.toml")


@pytest.mark.parametrize(("address", "warnings"), [("192.0.2.1/30", 1), ("192.0.2.2/31", 0)])
def test_a_gateway_that_is_a_broadcast_address_is_doubted(cli, address, warnings):
    Path("next.toml").write_text(
        f"version = 1\n[interfaces.wan]\nport = 'tap:t0'\naddresses = ['{address}']\n"
        "[[routes]]\ndst = 'default'\nvia = '192.0.2.3'\n"
    )
    found = cli.json("config check next.toml")["warnings"]
    assert ["192.0.2.3 is the broadcast address" in each for each in found] == [True] * warnings


def test_json_has_every_field(cli, next_toml):
    diff = cli.json("config apply next.toml")
    assert (diff["restart"], diff["warnings"]) == ([], [])
    assert diff["changes"][0] == {
        "action": "add",
        "section": "vrfs",
        "previous": None,
        "value": {"name": "red", "table": 10, "fallthrough": False, "netns": None},
    }
    assert cli.json("config history")[0].keys() == {
        "number",
        "time",
        "action",
        "user",
        "source",
        "confirm_within",
    }
    assert cli.json("config show") == {"toml": Path("next.toml").read_text()}


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("config apply absent.toml", 1, "cannot read absent.toml"),
        ("config apply ''", 1, "cannot read"),
        ("config apply a b", 2, "b"),
        ("config apply --confirm-within 0", 1, "more than 0"),
        ("config save --confirm-within 5", 2, "--confirm-within does not apply"),
        ("route add blackhole 10.9.0.0/16 --confirm-within 5", 2, "--confirm-within does not apply"),
        ("config apply --dry-run next.toml", 2, "`routelet config diff FILE` shows"),
        ("apply next.toml", 2, "use `routelet config apply`"),
        ("config rollback last", 1, "revision"),
        ("config show 99", 1, "no revision 99"),
    ],
)
def test_bad_commands_are_refused(cli, router, command, status, message):
    assert message in cli.fails(command, status)


def test_the_router_opens_no_path_that_a_client_names(router, tmp_path):
    (tmp_path / "other.toml").write_text("version = 1\n[vrfs.red]\ntable = 10\n")
    with pytest.raises(ValueError, match="no start-up file"):
        router._backend.configure(
            "diff", {"text": None, "name": str(tmp_path / "other.toml"), "prune": False}
        )
