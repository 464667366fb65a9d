"""What IPython and Jupyter are given for routers, collections and traces."""

from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from routelet import NextHop, Route
from routelet.packet import udp


def text(value, inside=()):
    written = []
    vars(type(value))["_repr_pretty_"](value, SimpleNamespace(text=written.append, stack=[*inside, 0]), False)
    return "".join(written)


def table(value):
    return [[cell.text for cell in row] for row in ElementTree.fromstring(value._repr_html_()).iter("tr")]


@pytest.fixture
def r(lab):
    router = lab.router("r1")
    lab.link(router.at("lan", "10.0.0.1/24"), lab.host("a").at("eth0", "10.0.0.2/24"))
    return router


def test_routes_are_a_table_without_empty_columns(r):
    r.routes.add("198.18.0.0/15", nexthops=[NextHop(via="10.0.0.2", weight=3), NextHop(via="10.0.0.3")])
    hops = "via 10.0.0.2 dev lan weight 3, via 10.0.0.3 dev lan weight 1"
    assert table(r.routes) == [
        ["dst", "nexthops", "prefsrc", "metric", "protocol", "owner"],
        ["10.0.0.0/24", "dev lan", "10.0.0.1", "0", "kernel", "system"],
        ["198.18.0.0/15", hops, None, "0", "static", "api"],
    ]
    heading, _, last = text(r.routes).splitlines()[1:]
    assert last.index(hops) == heading.index("nexthops")


def test_a_long_table_is_cut_short(r):
    r.routes.sync(Route(dst=f"198.18.{n >> 8}.{n & 255}/32", type="blackhole") for n in range(1999))
    assert len(table(r.routes)) == 26
    for shown in (text(r.routes), r.routes._repr_html_(), text(r)):
        assert "routes of the main table: 2,000" in shown
        assert "... and 1,975 more" in shown


def test_a_router_shows_its_rules_and_drops_but_in_a_list_only_its_name(lab, r):
    r.rules.add(priority=100, ipproto="udp", dport=53, type="prohibit")
    lab.nodes["a"].send(udp(dst="203.0.113.9", dport=53))
    rows = table(r)
    assert ["100", None, "from all ipproto udp dport 53 prohibit", "api", "1"] in rows
    assert rows[-2:] == [["reason", "packets"], [*r.stats().drops, "1"]]
    assert text(r).startswith("r1: forwarded 0")
    assert text(r, inside=[0]) == repr(r)


def test_a_trace_and_a_journey_show_their_steps_and_ending(lab, r):
    journey = lab.trace(lab.nodes["a"], udp(dst="203.0.113.9"))
    trace = journey.hops[-1].trace
    assert table(journey) == [["node", "iif", "oif"], ["a", None, "eth0"], ["r1", "lan", None]]
    assert table(trace)[2] == ["32766", "from all lookup main", "no route in table main"]
    for shown in (text(trace), trace._repr_html_(), text(journey), journey._repr_html_()):
        assert f"no_route: {trace.explanation}" in shown


def test_a_description_stays_text(r):
    r.interfaces.set("lan", description="<script>&\u202e[2J")
    assert r"<script>&\u202e[2J" in table(r.interfaces)[-1]
    assert "\u202e" not in text(r.interfaces)


def test_a_closed_router_says_so(r):
    r.close()
    assert "closed" in text(r)
    assert "closed" in r.routes._repr_html_()
