"""Listing routes a page at a time."""

from ipaddress import IPv4Network

import pytest

from routelet import NotFoundError, Route
from routelet._protocol import backend
from support.api import as_owner


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(backend, "PAGE_ROUTES", 7)


def hosts(numbers, **fields):
    return [Route(IPv4Network((0xC6120000 + n, 32)), **fields) for n in numbers]


def test_pages_give_what_a_list_does_across_tables_families_and_rivals(r):
    r.addresses.add("10.0.1.2/24", dev="wan")  # the router's own routes differ by their groups alone
    for owner, table in [("a", None), ("b", None), ("c", 7)]:
        routes = [*hosts(range(30), type="blackhole", table=table), Route("::/0", type="throw", table=table)]
        as_owner(r, owner).routes.sync(routes)
    for where in ({}, {"table": "all"}, {"owner": "b", "root": "198.18.0.0/28"}, {"table": 9}):
        assert [*r.routes.iterate(**where)] == r.routes.list(**where)
    assert [*r.routes] == r.routes.list()


def test_a_route_that_stays_is_given_once_however_the_table_changes_meanwhile(r):
    r.routes.sync(hosts(range(0, 100, 2), type="blackhole"))
    seen = []
    for n, route in enumerate(r.routes.iterate(owner="api")):
        seen.append(route.dst)
        r.routes.replace(route.dst, via=f"10.0.2.{n + 2}")
        as_owner(r, "churn").routes.sync(hosts(range(n % 5 * 40), type="prohibit"))
    assert seen == [route.dst for route in hosts(range(0, 100, 2), type="blackhole")]


def test_a_bad_query_fails_before_the_loop(r):
    with pytest.raises(NotFoundError, match="no table named isp"):
        r.routes.iterate(table="isp")
