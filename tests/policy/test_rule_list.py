"""The list's order, its edits and its counters."""

import pytest

from routelet import ExistsError, InvalidError, LimitError, Rule
from routelet._formats.ip import commands
from routelet._formats.ip.context import Context
from routelet._formats.ip.words import Words


def counts(rules):
    """Rule 0 is left out, as it counts the neighbours' advertisements."""
    return {rule.priority: rule.packets for rule in rules if rule.packets and rule.priority}


def test_only_ipv4_starts_with_a_rule_for_the_default_table(net, rules, routes):
    listed = [(rule.priority, rule.table) for rule in rules.list(family=net.family)]
    assert listed == [(0, "local"), (32766, "main"), (32767, "default")][: {4: 3, 6: 2}[net.version]]

    routes.delete(net.default)
    routes.add(net.default, via=net.host("wan2"), table="default")
    assert net.fate() == {4: "wan2", 6: net.error("no route")}[net.version]


@pytest.mark.parametrize(("tables", "way"), [((100, "main"), "wan2"), (("main", 100), "wan1")])
def test_equal_priorities_keep_their_order_of_insertion(net, rules, tables, way):
    for table in tables:
        rules.add(priority=10, table=table)

    assert net.fate() == way


def test_an_omitted_priority_is_one_less_than_the_second_rules(net, rules):
    def add(command):
        (change,) = commands.parse(Words(command.split(), Context(net.family, lambda _: rules.list())))
        rules.add(*change.values)

    for command in ("table 1", "table 2", "priority 50 table 3", "table 4"):
        add(f"rule add {command}")

    assert {rule.table: rule.priority for rule in rules.list(owner="api")} == {
        1: 32765,
        2: 32764,
        3: 50,
        4: 49,
    }


def test_the_local_rule_can_be_moved(net, rules):
    rules.add(priority=10, iif="lan", table=100)
    assert net.fate(dst=net.own("wan1")) == net.error("port closed")

    rules.add(priority=20, table="local")
    rules.delete(priority=0)
    assert net.fate(dst=net.own("wan1")) == "wan2"


def test_delete_removes_the_first_rule_that_agrees_with_the_fields_given(rules):
    for priority, port in ((10, 1), (20, 2), (30, 2)):
        rules.add(priority=priority, dport=port, table=100)

    rules.delete(dport=2)

    assert [rule.priority for rule in rules.list(table=100)] == [10, 30]


def test_only_an_exact_duplicate_is_refused(rules):
    rules.add(priority=10, dport=53, goto=20)
    rules.add(priority=10, dport=53, goto=30)
    rules.add(priority=10, dport=53, goto=20, invert=True)

    with pytest.raises(ExistsError):
        rules.add(priority=10, dport="53-53", goto=20)
    assert rules.count(priority=10) == 3


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"table": 0}, "table"),
        ({"goto": 10}, "goto"),
        ({"goto": 5}, "goto"),
        ({"l3mdev": True, "invert": True}, "l3mdev"),
        *(({"table": 1, key: 1}, key) for key in ("uidrange", "tun_id", "realms", "suppress_ifgroup")),
    ],
)
def test_a_rule_that_cannot_be_honoured_is_refused_by_name(lab, fields, field):
    rules = lab.router("r").rules

    with pytest.raises(InvalidError, match=f"^{field}: "):
        rules.add(priority=10, **fields)
    assert not rules.list(priority=10)


def test_a_list_that_is_too_long_changes_nothing(lab):
    rules = lab.router("r").rules
    many = [Rule(priority=priority, type="nop") for priority in range(1, 16383)]
    rules.sync(many[:-1])

    with pytest.raises(LimitError, match="at most 16384 rules"):
        rules.sync(many)
    assert rules.count() == 16384


def test_a_routes_default_metric_is_0(net, routes):
    routes.add(net.default, via=net.host("wan2"), metric=1)

    assert routes.lookup(net.far).metric == 0
    assert net.fate() == "wan1"


def test_a_lookup_counts_the_packets_that_it_decides_and_goto_and_nop_those_they_match(net, rules):
    rules.add(priority=10, type="nop")
    rules.add(priority=20, dport=1, goto=50)
    rules.add(priority=30, dport=2, type="blackhole")
    rules.add(priority=40, table=999)
    rules.add(priority=50, table=100, suppress_prefixlength=0)
    rules.add(priority=60, dport=3, table=100)

    for port in (1, 2, 2, 3, 3, 3, 4):
        net.fate(dport=port)

    assert counts(rules) == {10: 7, 20: 1, 30: 2, 60: 3, 32766: 2}
    assert rules.find(priority=60).bytes == 3 * len(bytes(net.packet()))


def test_the_default_list_counts_too(net, rules):
    net.fate()

    assert counts(rules) == {32766: 1}
    assert rules.find(priority=32766).bytes == len(bytes(net.packet()))


def test_counters_survive_changes_to_other_rules(net, rules):
    kept = Rule(priority=20, iif="lan", table=100)
    rules.add(kept)
    net.fate()

    rules.add(priority=10, dport=1, type="blackhole")
    net.join("guest")
    rules.sync([kept, Rule(priority=5, dport=2, type="prohibit")])
    net.fate()

    assert counts(rules) == {20: 2}


def test_a_new_rule_starts_from_zero_even_in_a_deleted_ones_place(net, rules):
    rules.add(priority=10, table=100)
    net.fate()

    rules.delete(priority=10)
    rules.add(priority=10, table=100)

    assert counts(rules) == {}
