"""Transactions that are reverted unless they are confirmed."""

import random
from contextlib import suppress
from unittest.mock import Mock

import pytest

from routelet import InUseError, InvalidError, NotFoundError, Route, Router, RouterError, Rule
from routelet._engine.core import Core
from routelet._engine.editors import routes as edit_routes
from routelet._engine.path import Path, Target
from routelet._protocol import RouteBatch
from routelet._protocol.batch import RECORD, pack_prefix
from support.api import as_owner, everything


def lock_out(r, seconds=600):
    with r.transaction(confirm_within=seconds) as tx:
        tx.rules.add(priority=5, type="prohibit")


def test_a_confirmed_transaction_stays(r):
    with r.events("transaction") as events:
        lock_out(r)
        waiting = r.status().unconfirmed
        assert (waiting.owner, waiting.confirm_within) == ("api", 600)
        assert 0 < waiting.remaining <= 600
        r.confirm()
        assert [events.get(0).action, events.get(0).action] == ["commit", "confirm"]
    assert (r.status().unconfirmed, r.rules.count(priority=5)) == (None, 1)


def test_an_unconfirmed_transaction_is_reverted_and_a_late_confirmation_fails(r):
    before = everything(r)
    with r.events("transaction") as events:
        lock_out(r, 0.05)
        assert events.wait(action="revert", timeout=60).value.remaining == 0
    assert everything(r) == before
    with pytest.raises(NotFoundError, match=r"the last one was reverted, since 0\.05 s had passed"):
        r.confirm()


def test_the_timer_outlives_its_client(daemon):
    with daemon.events("rule") as events:
        with Router.connect(daemon.socket, owner="gone") as client:
            lock_out(client, 0.3)
        events.wait(action="delete", owner="gone", timeout=60)


def test_the_timer_is_virtual_in_a_virtual_lab(lab):
    lab.advance(100)
    r = lab.router("r")
    lock_out(r, 60)
    lab.advance(59)
    assert (r.status().unconfirmed.remaining, r.rules.count(priority=5)) == (1, 1)
    lab.advance(1)
    assert (r.status().unconfirmed, r.rules.count(priority=5)) == (None, 0)


def test_only_one_may_wait_and_only_its_owner_settles_it(r):
    lock_out(r)
    other = as_owner(r, "other")
    with (
        pytest.raises(InUseError, match="a transaction of api awaits"),
        other.transaction(confirm_within=1) as tx,
    ):
        tx.tables.add("isp", id=7)
    with pytest.raises(NotFoundError, match="belongs to api, not to other"):
        other.confirm()
    assert r.revert().skipped == ()
    assert r.tables.find("isp") is None


def test_a_refused_transaction_leaves_nothing_to_confirm(r):
    with pytest.raises(NotFoundError), r.transaction(confirm_within=60) as tx:
        tx.interfaces.delete("nowhere")
    assert r.status().unconfirmed is None
    with pytest.raises(InvalidError, match="confirm_within: must be more than 0"):
        r.transaction(confirm_within=0)


def test_a_revert_leaves_what_others_have_done_since(r):
    r.routes.add("198.18.0.0/15", via="10.0.2.2")
    with r.transaction(confirm_within=600) as tx:
        tx.routes.sync([Route("203.0.113.0/24", type="blackhole")])
        tx.interfaces.set("wan", mtu=1400)
        tx.rules.add(priority=5, type="prohibit")
    r.routes.add("198.51.100.0/24", type="blackhole")
    r.interfaces.set("wan", description="kept")
    as_owner(r, "other").rules.add(priority=5, type="prohibit")
    r.revert()
    assert [str(each.dst) for each in r.routes.list(owner="api")] == ["198.18.0.0/15", "198.51.100.0/24"]
    assert r.interfaces.find("wan", mtu=1500, description="kept")
    assert [rule.owner for rule in r.rules.list(priority=5)] == ["other"]


def test_a_revert_does_what_it_still_can_and_names_the_rest(r):
    r.routes.add("198.18.0.0/15", via="10.0.2.2")
    r.routes.add("203.0.113.0/24", via="10.0.1.2")
    with r.transaction(confirm_within=600) as tx:
        tx.routes.flush()
        tx.interfaces.set("wan", mtu=1400)
    r.interfaces.delete("wan")
    skipped = r.revert().skipped
    assert [str(each.dst) for each in r.routes.list(owner="api")] == ["203.0.113.0/24"]
    assert len(skipped) == 2
    assert all("there is no interface wan" in sentence for sentence in skipped)
    assert "198.18.0.0/15" in r.status().warnings[-1]


def test_a_deleted_interface_comes_back_on_its_link(net):
    with net.r.transaction(confirm_within=600) as tx:
        tx.interfaces.delete("wan1")
    net.r.revert()
    assert net.r.ping("203.0.113.1", dev="wan1", count=1, timeout=60)


def test_frrs_routes_cannot_be_part_of_it(lab):
    r, route = lab.router("r"), Route("203.0.113.0/24", type="blackhole")
    r._backend.feed().apply(pack_prefix(route.dst), [Target(254, 186, Path("blackhole"))])
    with (
        pytest.raises(InvalidError, match="cannot cover FRR's routes"),
        r.transaction(confirm_within=60) as tx,
    ):
        tx.routes.flush(owner="fpm")
    assert r.routes.count(owner="fpm") == 1


def random_change(choose):
    """Few names, so that the changes meet. Many are refused."""
    port, vlan, vrf = choose("ab"), choose("vw"), choose(["red", "blue"])
    dev, n, table, owner = choose([port, vlan]), choose([1, 2]), choose([None, 7, 8]), choose(["x", "y"])
    dst = choose(["198.18.0.0/15", "203.0.113.0/24"])
    rule = Rule(priority=choose([5, 1000]), dport=n, table=table or "main", owner=owner)
    host, mtu, yes = choose([1, 2]), choose([None, 1400, 9000]), choose([False, True])
    return choose([
        lambda r: r.interfaces.add(port, port=f"ring:{n}", addresses=[f"10.0.{n}.1/24"], mtu=mtu),
        lambda r: r.interfaces.add(vlan, parent=port, vlan=n, addresses=[f"10.0.{n}.2/24"]),
        lambda r: r.interfaces.set(dev, mtu=mtu, up=yes),
        lambda r: r.interfaces.set(dev, vrf=vrf if yes else None),
        lambda r: r.interfaces.delete(dev),
        lambda r: r.addresses.replace(f"10.0.{n}.{host}/24", dev=dev, owner=owner),
        lambda r: r.addresses.delete(dev=dev, family="inet"),
        lambda r: r.neighbours.replace("10.0.1.9", dev=dev, lladdr=f"2:0:0:0:0:{n}"),
        lambda r: r.neighbours.flush(dev=dev, state="permanent"),
        lambda r: r.tables.replace(f"t{n}", id=table or 7, engine="trie256" if yes else "auto"),
        lambda r: r.tables.delete(id=table or 7),
        lambda r: r.vrfs.replace(vrf, table=table or 7, fallthrough=yes),
        lambda r: r.vrfs.delete(vrf),
        lambda r: r.routes.replace(dst, via=f"10.0.{n}.9", dev=dev, table=table, owner=owner),
        lambda r: r.routes.replace(dst, dev=dev, table=table, prefsrc="10.0.1.1" if yes else None),
        lambda r: r.routes.sync([Route(dst, type="blackhole", table=table)], export=yes),
        lambda r: r.routes.flush(table=table),
        lambda r: r.rules.add(rule),
        lambda r: r.rules.replace(rule),
        lambda r: r.rules.delete(priority=[5, 1000, 32766][n if yes else 0]),
    ])  # fmt: skip


def accepted(r, changes):
    for change in changes:
        with suppress(RouterError):
            change(r)
            yield change


def unordered(r):
    collections, *rest = everything(r)
    interfaces, addresses, tables, vrfs, rules = collections
    return {*interfaces}, {*addresses}, tables, {*vrfs}, rules, {*rest[0]}, rest[1], r._backend.exports(99)


@pytest.mark.parametrize("seed", [*range(32), 86])
def test_the_undo_of_any_transaction_puts_everything_back(lab, seed):
    choose = random.Random(seed).choice
    r, rehearsal = lab.router("r"), lab.router("rehearsal")
    history = [*accepted(rehearsal, [random_change(choose) for _ in range(60)])]
    changes = [*accepted(rehearsal, [random_change(choose) for _ in range(choose([5, 40]))])]
    for change in history:
        change(r)
    before = unordered(r)
    with r.transaction(confirm_within=60) as tx:
        for change in changes:
            change(tx)
    assert r.revert().skipped == ()
    assert unordered(r) == before


def test_a_revert_takes_away_a_neighbour_that_replaced_the_kernels(lab):
    r = lab.router("r")
    r.interfaces.add("lan", port="ring:lan", addresses=["10.0.0.1/24"])
    r.neighbours.add("10.0.0.2", dev="lan", lladdr="02:00:00:00:00:01", owner="kernel")
    with r.transaction(confirm_within=60) as tx:
        tx.neighbours.replace("10.0.0.2", dev="lan", lladdr="02:00:00:00:00:02")
    r.revert()
    assert r.neighbours.list(lladdr="02:00:00:00:00:02") == []


def test_a_revert_restores_what_was_left_of_a_default_rule(lab):
    r = lab.router("r")
    r.rules.delete(priority=32766, family="inet")
    before = r.rules.list()
    with r.transaction(confirm_within=60) as tx:
        tx.rules.delete(priority=32766, family="inet6")
    assert (r.revert().skipped, r.rules.list()) == ((), before)


def test_a_revert_that_finds_no_memory_is_tried_again(lab, monkeypatch):
    lock_out(r := lab.router("r"), 60)
    with monkeypatch.context() as patch:
        patch.setattr(Core, "_stage", Mock(side_effect=MemoryError))
        lab.advance(60)
        assert "cannot be reverted yet: the router has no memory" in r.status().warnings[-1]
    lab.advance(5)
    assert (r.status().unconfirmed, r.rules.count(priority=5)) == (None, 0)


def test_routes_that_do_not_all_fit_are_all_left_out_of_a_revert(lab, monkeypatch):
    def half(draft, verb, batch, export, stage=edit_routes._undo):
        stage(draft, verb, RouteBatch(batch.templates, batch.records[: RECORD.size]), export)
        raise MemoryError

    r = lab.router("r")
    r.routes.sync(Route(f"198.18.{n}.0/24", type="blackhole") for n in (1, 2))
    with r.transaction(confirm_within=60) as tx:
        tx.routes.flush()
        tx.rules.add(priority=5, type="prohibit")
    monkeypatch.setattr(edit_routes, "_undo", half)
    assert "and 1 more: the router has no memory" in r.revert().skipped[0]
    assert (r.routes.count(), r.rules.count(priority=5)) == (0, 0)
