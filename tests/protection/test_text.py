"""What users name and describe stays text, wherever it is written."""

import pytest

from routelet import Interface, InvalidError, Route, Table, Vrf, config

BREAKING = ["a\nroutelet: ready", "a\r", "a\x1b[2J", "a\x9b2J", "a\0", "a\N{LINE SEPARATOR}", "a\udc80"]
QUOTING = ['a"; [kernel]', "a' b", "a\\", "$(a) `b`", "%s {0}", "<b>&", "-a"]
NAMES = {
    "interface": lambda text: Interface(name=text),
    "vrf": lambda text: Vrf(name=text, table=10),
    "table": lambda text: Table(name=text, id=10),
    "owner": lambda text: Route(dst="10.0.0.0/8", type="blackhole", owner=text),
    "netns": lambda text: Vrf(name="red", table=10, netns=text),
}


@pytest.mark.parametrize("make", NAMES.values(), ids=NAMES)
def test_a_name_holds_nothing_that_needs_quoting_and_nor_does_its_refusal(make):
    for text in BREAKING + QUOTING:
        with pytest.raises(InvalidError) as refusal:
            make(text)
        assert str(refusal.value).isprintable()


@pytest.mark.parametrize("field", ["description", "port"])
def test_free_text_is_one_line_without_control_characters(field):
    for text in BREAKING:
        with pytest.raises(InvalidError, match=field) as refusal:
            Interface(name="lan", **{field: f"memif:{text}b"})
        assert str(refusal.value).isprintable()


def test_a_description_has_a_greatest_length():
    assert Interface(name="lan", description="é" * 255)
    with pytest.raises(InvalidError, match="may have 255"):
        Interface(name="lan", description="é" * 256)


def test_quotes_survive_a_saved_configuration(tmp_path):
    interfaces = tuple(Interface(name=f"lo{n}", description=text) for n, text in enumerate(QUOTING))
    path = tmp_path / "routelet.toml"
    path.write_text(config.Config(interfaces=interfaces).to_toml())
    assert config.load(path) == config.Config(interfaces=interfaces)
