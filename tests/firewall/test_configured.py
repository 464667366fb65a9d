"""A ruleset in a configuration, and what the command line and the metrics show of it."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from firewall.office import ruleset
from routelet import ConfigError
from routelet._daemon.metrics.families import exposition
from routelet.packet import udp
from support.configured import BASE, route

NAMED = BASE + '\n[firewall]\nruleset = "rules/main.nft"  # as on the old router\n'
RULES = {port: ruleset(prerouting=f"udp dport {port} drop comment \"\\ 'é'\"") for port in (53, 123)}


def blocked(router):
    traces = {port: router.trace(udp(src="10.0.0.2", dst="8.8.8.8", dport=port), iif="lan") for port in RULES}
    return [port for port, trace in traces.items() if trace.reason == "firewall_drop"]


@pytest.fixture
def part(tmp_path):
    """The file that the ruleset of `NAMED` includes."""
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/main.nft").write_text('flush ruleset\ninclude "part.nft"\n')
    (part := tmp_path / "rules/part.nft").write_text(RULES[53])
    return part


def test_an_edited_ruleset_is_applied_and_a_revision_restores_its_text(box, part):
    router = box.start(NAMED)
    assert (blocked(router), router.config.show(), router.config.diff().changes) == ([53], NAMED, ())

    part.write_text(RULES[123])
    assert [change.section for change in router.config.diff().changes] == ["firewall"]
    router.config.apply(box.file)
    assert (blocked(router), router.config.show()) == ([123], NAMED)

    router.config.rollback()
    assert (blocked(router), part.read_text()) == ([53], RULES[123])
    router.config.save()
    assert blocked(box.restart()) == [53]
    assert blocked(box.start(BASE)) == []


def test_saving_keeps_the_rulesets_name_until_another_is_loaded(box, part):
    router = box.start(NAMED)
    router.routes.add("10.8.0.0/16", type="blackhole")
    router.firewall.load(part.with_name("main.nft"), max_connections=500)

    router.config.save()
    assert 'ruleset = "rules/main.nft"  # as on' in box.file.read_text()
    assert box.restart().status().firewall.max_connections == 500

    (router := box.restart()).firewall.load(text=RULES[123])
    router.config.save()
    assert (blocked(box.restart()), part.read_text()) == ([123], RULES[53])
    assert "\nudp dport 123 drop" in box.file.read_text()


@pytest.mark.parametrize("end", ["timeout", "restart"])
def test_an_unconfirmed_ruleset_is_reverted_though_its_file_stays(box, part, end):
    router = box.start(NAMED)
    part.write_text(RULES[123])
    router.config.apply(confirm_within=10)
    assert blocked(router) == [123]

    if end == "timeout":
        box.advance(11)
        assert blocked(router) == [53]
    assert blocked(box.restart()) == [53]


def test_applying_keeps_a_loaded_ruleset_unless_it_prunes_and_removes_the_files_own(box, part):
    router = box.start(BASE)
    router.firewall.load(text=RULES[123])

    for text, prune, ports in [
        (BASE + route("10.8.0.0/16"), False, [123]),
        (BASE, True, []),
        (NAMED, False, [53]),
        (BASE, False, []),
    ]:
        box.file.write_text(text)
        router.config.apply(prune=prune)
        assert blocked(router) == ports


def test_an_error_in_the_ruleset_gives_its_own_file_and_line(box, part, cli):
    router = box.start(NAMED)
    part.write_text(RULES[123] + "nonsense")
    message = f"routelet.toml:19: firewall.ruleset: {part}:7: syntax error"

    assert message in cli.fails(f"config check {box.file}")
    for attempt in (router.config.apply, box.restart):
        with pytest.raises(ConfigError, match=message):
            attempt()
    part.unlink()
    assert blocked(box.restart(last_good=True)) == [53]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ('ruleset = "none.nft"', "firewall.ruleset: cannot read .*none.nft"),
        ("ruleset = 5", "firewall.ruleset: is the name of a file"),
        ('ruleset = "a"\ntext = ""', "not both"),
        ('rulset = "a"', "ruleset"),
        ("max_connections = 0", "firewall.max_connections: "),
        ('text = "nonsense"', "firewall.text: line 1: syntax error"),
    ],
)
def test_a_bad_section_is_refused(box, section, message):
    with pytest.raises(ConfigError, match=f"routelet.toml:3: .*{message}"):
        box.start(f"version = 1\n[firewall]\n{section}\n")


def test_commands_check_load_confirm_and_compare_a_ruleset(cli, router, lab, tmp_path):
    for port, text in {**RULES, "bad": ruleset(forward="ct count 1 drop")}.items():
        (tmp_path / f"{port}.nft").write_text(text)

    assert cli("firewall show") == []
    assert cli("firewall check 53.nft") == ["53.nft is valid"]
    assert cli.fails("firewall check bad.nft") == cli.fails("firewall load bad.nft")
    assert cli("firewall load 53.nft", "firewall show") == RULES[53].splitlines()
    cli("firewall load 123.nft --confirm-within 5", "firewall revert")
    assert cli.json("firewall show") == {"text": RULES[53]}
    cli("firewall load 123.nft --confirm-within 5", "firewall confirm")
    lab.advance(6)
    assert router.firewall.show() == RULES[123]


def test_a_check_says_when_a_ruleset_needs_twins(cli, router, tmp_path):
    (tmp_path / "ssh.nft").write_text(ruleset(input="tcp dport 22 ct count over 3 drop"))

    (verdict,) = cli("firewall check ssh.nft")
    assert verdict.startswith("ssh.nft is valid with twins; without them, as in a lab, `ct count` is not")
    assert "`ct count` is not" in cli.fails("firewall load ssh.nft")


@pytest.fixture
def in_use(router, lab):
    router.firewall.load(text=ruleset(forward='udp dport 53 counter comment "dns"', srcnat="masquerade"))
    lab.nodes["h0"].send(udp(dst="192.0.2.2", sport=1000, dport=53))
    lab.nodes["h1"].expect(src="192.0.2.1")
    assert lab.nodes["h0"].ping("2001:db8:1::2")


def test_commands_show_counters_and_connections(cli, in_use):
    assert cli("firewall counters")[-1].split()[:6] == ["1", "28", "0", "inet", "t", "forward_:"]
    assert cli.json("firewall counters")[0]["comment"] == "dns"
    assert cli("conntrack list proto udp") == [
        "udp      30 src=10.0.0.2 dst=192.0.2.2 sport=1000 dport=53 [UNREPLIED] "
        "src=192.0.2.2 dst=192.0.2.1 sport=53 dport=1000 mark=0"
    ]
    assert [each["reply_dst"] for each in cli.json("-6 conntrack list snat")] == ["2001:db8:1::1"]
    assert "firewall: 2 rules; 2 of 1,000,000 connections, 0 evicted" in cli("status")
    assert "dport" in cli.fails("conntrack flush dport 70000")
    assert cli("conntrack flush from 10.0.0.2 unreplied") == ["forgot 1 connection"]
    assert cli("conntrack count") == ["1"]


def test_metrics_have_the_counters_and_the_tables_pressure(router, in_use):
    families = text_string_to_metric_families(exposition(router._engine, router.status).decode())
    samples = {
        (each.name, *each.labels.values()): each.value for family in families for each in family.samples
    }

    assert (
        samples.items()
        >= {
            ("routelet_firewall_rules",): 2,
            ("routelet_connections",): 2,
            ("routelet_connections_limit",): 1_000_000,
            ("routelet_connections_created_total",): 2,
            ("routelet_firewall_bytes_total", "forward_", "dns", "inet t"): 28,
        }.items()
    )
