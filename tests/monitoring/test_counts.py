"""The counts that `stats()` and `status()` keep for monitoring."""

import pytest

from routelet import ExistsError, Route
from routelet.packet import udp


def shares(router, table="main"):
    return {each.family: dict(each.owners) for each in router.status().tables if each.table == table}


def test_routes_are_counted_by_table_family_and_owner(lab):
    r = lab.router("r")
    r.routes.sync([Route(dst=f"198.18.{n}.0/24", type="blackhole") for n in range(200)])
    r.routes.add("2001:db8::/32", type="blackhole")
    r.routes.add("198.18.0.0/24", type="prohibit", table=7)
    feed = {"dst": "198.18.0.0/24", "type": "prohibit", "owner": "feed"}
    r.routes.add(**feed)
    assert shares(r) == {"inet": {"api": 200, "feed": 1}, "inet6": {"api": 1}}
    assert shares(r, 7) == {"inet": {"api": 1}}

    def swap_and_fail():
        with r.transaction() as tx:
            tx.routes.delete(**feed)
            tx.routes.add("203.0.113.0/24", type="blackhole", owner="newcomer")
            tx.routes.add("2001:db8::/32", type="blackhole")

    with pytest.raises(ExistsError):
        swap_and_fail()
    assert shares(r)["inet"] == {"api": 200, "feed": 1}

    r.routes.sync([])
    assert shares(r) == {"inet": {"feed": 1}}


def test_a_packet_that_waits_for_arp_holds_a_buffer_until_it_is_given_up(lab):
    r, a = lab.router("r"), lab.host("a")
    lab.link(r.at("lan", "10.0.0.1/24"), a.at("eth0", "10.0.0.2/24"))
    r.routes.add("198.18.0.0/15", via="10.0.0.99")
    assert a.ping("10.0.0.1")
    before = r.stats().pools["shared"]

    a.send(udp(dst="198.18.0.1"))
    lab.advance(seconds=0.1)
    assert r.stats().pools["shared"].in_use == before.in_use + 1 < before.size
    lab.advance(seconds=10)
    assert r.stats().pools["shared"] == before
