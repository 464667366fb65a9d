"""No layer passes over a selector, which would widen its rule in silence."""

from pathlib import Path

import pytest
from attrs import evolve, fields_dict

from routelet import Rule
from routelet._daemon.kernel.rules import _encode
from routelet.config import load
from routelet.model._rule import MASKS, SELECTORS

RULES = load(Path(__file__).parents[1] / "config" / "version-1.toml").rules
OTHER_FIELDS = {
    "priority", "family", "invert", "src", "dst", "l3mdev", "table", "suppress_prefixlength", "goto", "hook",
    "fallback", "type", "owner", "packets", "bytes",
}  # fmt: skip


def example(selector):
    """A rule with only this selector, whose value is the version 1 file's."""
    keys = [key for key in (selector.key, selector.mask) if key]
    rule = next(rule for rule in RULES if getattr(rule, selector.key) is not None)
    return Rule(priority=10, family="inet6", type="nop", **{key: getattr(rule, key) for key in keys})


def test_each_field_of_a_rule_is_a_selector_or_is_known_not_to_be():
    assert fields_dict(Rule).keys() - OTHER_FIELDS == {*MASKS, *(each.key for each in SELECTORS)}


@pytest.mark.parametrize("selector", SELECTORS, ids=lambda selector: selector.key)
def test_a_selector_is_listed_as_a_command_that_adds_it_again(cli, router, selector):
    router.rules.add(rule := example(selector))
    (line,) = cli("-6 rule show priority 10")
    cli("-6 rule del priority 10", f"-6 rule add priority {line.replace(':', '', 1)}")
    assert router.rules.list(priority=10) == [evolve(rule, owner="api")]
    assert f"[{selector.key} {selector.syntax}" in "".join(cli("rule help"))


@pytest.mark.parametrize("selector", SELECTORS, ids=lambda selector: selector.key)
def test_a_selector_is_exported_to_the_kernel(selector):
    with_it, without = (_encode(rule, "inet6") for rule in (example(selector), Rule(priority=10, type="nop")))
    assert (with_it["attrs"], with_it["tos"]) != (without["attrs"], without["tos"])
