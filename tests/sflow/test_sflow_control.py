"""sFlow's settings, by the API, the command line and the configuration."""

import pytest

from routelet import ConfigError, InvalidError, NotFoundError, Sflow, config

TOML = 'version = 1\n\n[sflow]\ncollectors = [\n    "192.0.2.50:6343",\n]\nsampling_rate = 64\n'


def test_collectors_have_one_spelling():
    given = ["192.0.2.50", "192.0.2.50:6343", "2001:DB8::50", "[2001:db8::50]:9999", "[::1]"]
    assert Sflow(collectors=given).collectors == (
        "192.0.2.50:6343", "[2001:db8::50]:6343", "[2001:db8::50]:9999", "[::1]:6343",
    )  # fmt: skip


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("collectors", "192.0.2.50", "not a list"),
        ("collectors", [], "takes 1 to 8"),
        ("collectors", ["collector.example"], "not an IP address"),
        ("collectors", ["224.0.0.1"], "not a unicast"),
        ("collectors", ["192.0.2.50:0"], "between 1 and 65535"),
        ("collectors", ["192.0.2.50:"], "not a whole number"),
        ("collectors", ["[::1]:"], "not a whole number"),
        ("collectors", [6343], "not text"),
        ("sampling_rate", 0, "between 1 and"),
        ("header_size", 257, "between 14 and 256"),
        ("samples_per_second", 0, "between 1 and"),
        ("netns", "../x", "not a name"),
        ("sample_rate", 10, "did you mean sampling_rate"),
    ],
)
def test_a_bad_setting_is_refused_by_field(lab, key, value, cause):
    r = lab.router("r")
    with pytest.raises(InvalidError, match=cause) as refusal:
        r.sflow.set(**{"collectors": ["192.0.2.50"], key: value})
    assert (refusal.value.field, r.sflow.get()) == (key, None)


def test_a_failed_or_reverted_transaction_leaves_it_as_it_was(lab):
    r = lab.router("r")

    def change(then=lambda tx: None):
        with r.transaction(confirm_within=5) as tx:
            tx.sflow.set(collectors=["192.0.2.51"], sampling_rate=5)
            then(tx)

    for _ in ("off", "on"):
        before = r.sflow.get()
        with pytest.raises(NotFoundError):
            change(lambda tx: tx.interfaces.delete("none"))
        assert r.sflow.get() == before
        change()
        assert r.sflow.get().sampling_rate == 5
        lab.advance(6)
        assert r.sflow.get() == before
        r.sflow.set(collectors=["192.0.2.50"])


def test_it_is_applied_shown_and_rolled_back(lab):
    assert config.loads(TOML).to_toml() == TOML
    with pytest.raises(ConfigError, match=r"sflow\.collectors: is required"):
        config.loads("version = 1\n[sflow]\nsampling_rate = 64")
    r = lab.router("r", config=config.loads(TOML))

    r.config.apply(text=TOML.replace("= 64", "= 128"))
    assert r.sflow.get().sampling_rate == 128
    r.config.apply(text="version = 1")
    assert r.sflow.get() is None
    r.config.rollback(1)
    assert r.sflow.get().sampling_rate == 64
    r.sflow.set(polling_interval=5)
    assert "sampling_rate = 64\npolling_interval = 5\n" in r.config.show()


def test_the_command_line(cli, router):
    assert cli.fails("sflow set sampling-rate 10") == "collectors: is required"
    assert "did you mean sampling-rate" in cli.fails("sflow set sampling_rate 10", 2)
    cli("sflow set collector 192.0.2.50 collector [::1]:99 agent 192.0.2.1 netns mgmt")

    (line,) = cli("sflow set sampling-rate 64 nonetns", "sflow")

    assert line == (
        "collector 192.0.2.50:6343 collector [::1]:99 sampling-rate 64 polling-interval 20 header-size 128 "
        "samples-per-second 10000 agent 192.0.2.1 owner api"
    )
    assert "sFlow agent 192.0.2.1: 0 samples, 0 lost; 0 datagrams, 0 unsent" in cli("status")
    assert cli("sflow off", "sflow show") == []
    assert cli(f"sflow set {line}", "sflow show") == [line]
