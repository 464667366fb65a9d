"""`diff` and `apply`: only the difference, all or nothing, and nobody else's objects."""

import pytest

from routelet import (
    ConfigError,
    ExistsError,
    InUseError,
    InvalidError,
    LimitError,
    MachineError,
    Route,
    RouterError,
)
from routelet._daemon.configuration import plan
from routelet.packet import udp
from routelet.traffic import Traffic
from support.configured import BASE, everything, route

GUEST = '\n[interfaces.guest]\nparent = "lan"\nvlan = 20\naddresses = ["10.0.20.1/24"]\n'
RED = "\n[vrfs.red]\ntable = 10\n"


def summary(diff):
    return [(change.action, change.section) for change in diff.changes]


def test_a_diff_changes_nothing_and_an_apply_makes_what_it_told(box):
    r = box.start(BASE)
    before = everything(r)
    text = BASE.replace("192.0.2.2", "192.0.2.3") + GUEST + "[[rules]]\npriority = 5\ntype = 'prohibit'\n"

    diff = r.config.diff(text=text)

    assert summary(diff) == [("add", "interfaces"), ("change", "routes"), ("add", "rules")]
    assert diff.changes[1].value == Route("default", via="192.0.2.3", dev="wan")
    assert everything(r) == before
    assert r.config.apply(text=text) == diff
    assert r.config.diff(text=text).changes == ()
    assert box.file.read_text() == BASE
    assert everything(r) == everything(box.start(text))


def test_another_spelling_of_the_same_router_is_no_change_and_no_event(box):
    r = box.start(BASE + "[[rules]]\npriority = 5\ntable = 'main'\n")
    text = BASE.replace('"default"', '"0.0.0.0/0"') + "dev = 'wan'\ntable = 254\n[interfaces.lo]\n"
    with r.events(timeout=0) as events:
        assert r.config.apply(text=text + "[[rules]]\npriority = 5\ntable = 254\n").changes == ()
        assert [*events] == []


@pytest.mark.lab(clock="real")
def test_untouched_traffic_loses_nothing_while_all_around_it_changes(lab, tmp_path):
    file = tmp_path / "routelet.toml"
    file.write_text(BASE.replace("ring:", "af_packet:x"))
    r, a, b = lab.router("r", config=file), lab.host("a"), lab.host("b")
    lab.link(r.at("lan"), a.at("eth0", "10.0.0.2/24"))
    lab.link(r.at("wan"), b.at("eth0", "192.0.2.2/29"))
    other = file.read_text().replace('["10.0.0.1/24"]', '["10.0.9.1/24", "10.0.0.1/24"]\nmtu = 1400')
    other += GUEST + "vrf = 'red'\n[vrfs.red]\ntable = 10\n[tables.main]\nengine = 'dir24_8'\n"
    other += route("198.51.100.0/24") + "[[rules]]\npriority = 5\nipproto = 'tcp'\ntype = 'prohibit'\n"
    a.ping("192.0.2.2")
    traffic = Traffic(lab)
    run = traffic.start(a, udp(dst="198.18.0.1"), count=10**9, flows=16, drain=30)

    for _ in range(4):
        for change in (lambda: r.config.apply(text=other), r.config.rollback):
            assert len(change().changes) == 6
            seen = run.received
            while run.received < seen + 20:
                lab.advance(seconds=0.002)
    run.stop()

    result = run.wait()
    assert (result.lost, result.received_by.keys()) == (0, {"b"})
    assert r.stats().drops == {}


def test_a_labs_router_has_no_file_to_save_to(lab):
    with pytest.raises(InvalidError, match="no start-up file"):
        lab.router("r").config.save()


def test_other_owners_objects_stay(box):
    r = box.start(BASE)
    with box.client("script").transaction() as tx:
        tx.tables.add("spare", id=7)
        tx.vrfs.add("blue", table=8)
        tx.interfaces.add("v9", parent="lan", vlan=9, vrf="blue", addresses=["10.0.9.1/24"])
        tx.addresses.add("10.0.0.77/24", dev="lan")
        tx.neighbours.add("10.0.0.9", dev="lan", lladdr="02:00:00:00:00:09")
        tx.routes.add("default", via="192.0.2.4", table="spare")
        tx.rules.add(priority=5, table="spare")
    box.client("fpm").routes.add("198.18.0.0/15", via="192.0.2.2")
    box.client("kernel").addresses.add("10.0.0.88/24", dev="lan")
    before = everything(r)

    r.config.apply(text=BASE + GUEST + "[[rules]]\npriority = 5\ntype = 'nop'\n", prune=True)
    assert r.config.show().startswith(BASE[: BASE.index("# The way")])
    r.config.apply(prune=True)

    assert everything(r) == before
    assert r.config.show() == BASE


def test_what_the_cli_added_stays_until_it_is_pruned_or_named(box):
    r = box.start(BASE)
    r.routes.add("198.51.100.0/24", type="blackhole")
    r.routes.add("203.0.113.0/24", type="blackhole")
    r.interfaces.add("v9", parent="lan", vlan=9)

    diff = r.config.apply(text=BASE + route("203.0.113.0/24", type="prohibit"))

    assert summary(diff) == [("change", "routes")]
    assert "lacks what api has added to 2 objects" in diff.warnings[0]
    assert [(each.type, each.owner) for each in r.routes.list("203.0.113.0/24")] == [("prohibit", "config")]
    assert summary(r.config.apply(prune=True)) == [("delete", "interfaces"), *[("delete", "routes")] * 2]
    assert everything(r) == everything(box.restart())


def with_wan(settings):
    return BASE.replace("[interfaces.wan]", f"[interfaces.wan]\n{settings}")


def test_what_the_file_gives_is_put_back(box):
    r = box.start(with_wan("mtu = 1400\nup = true"))
    before = everything(r)
    r.routes.delete("default")
    r.interfaces.set("wan", mtu=1300, up=False)
    assert r.config.apply().warnings == ()
    assert everything(r) == before


@pytest.mark.parametrize("owner", ["api", "kernel"])
@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("interfaces.wan.urpf", lambda r: r.interfaces.set("wan", urpf="strict")),
        ("interfaces.wan.up", lambda r: r.interfaces.set("wan", up=False)),
        ("interfaces.wan.mac", lambda r: r.interfaces.set("wan", mac="02:00:00:00:00:07")),
        ("interfaces.lan.vrf", lambda r: r.interfaces.set("lan", vrf="red")),
        ("interfaces.lo.mtu", lambda r: r.interfaces.set("lo", mtu=1400)),
        ("vrfs.red.fallthrough", lambda r: r.vrfs.replace("red", table=10, fallthrough=True)),
        ("tables.main.engine", lambda r: r.tables.set("main", engine="lpc")),
    ],
)
def test_a_setting_made_outside_the_file_stays_with_a_warning_until_it_is_pruned(box, owner, key, change):
    r = box.start(BASE + RED)
    original = everything(r)
    change(box.client(owner))
    changed = everything(r)

    for command in (r.config.diff, r.config.apply, r.config.apply):
        diff = command()
        (warning,) = diff.warnings
        assert warning.startswith(f"{key} was last set outside {box.file}")
        assert (diff.changes, everything(r)) == ((), changed)

    assert r.config.apply(prune=True).warnings == ()
    assert everything(r) == original


def test_a_setting_goes_with_its_line_only_if_the_file_made_it_last(box):
    r = box.start(with_wan("mtu = 1400\nfwmark = 1"))
    r.interfaces.set("wan", urpf="strict")
    r.config.save()
    r.interfaces.set("wan", fwmark=2)

    r.config.apply(text=BASE)

    wan = r.interfaces.find("wan")
    assert (wan.urpf, wan.fwmark, "mtu" in r.config.show()) == ("off", 2, False)


def test_a_file_that_does_not_fit_a_kept_setting_is_refused_with_both(box):
    r = box.start(BASE + RED)
    r.interfaces.set("lan", vrf="red")
    before = everything(r)
    with pytest.raises(InUseError, match="VRF red would be deleted, but api has put lan there"):
        r.config.apply(text=BASE)
    with pytest.raises(RouterError, match=r"routes\[1\].via: .*--prune, interfaces.lan.vrf stays"):
        r.config.apply(text=BASE + RED + route("10.9.0.0/16", via="10.0.0.2"))
    assert everything(r) == before


@pytest.mark.parametrize(
    ("use", "what"),
    [
        (lambda s: s.routes.add("10.9.0.0/16", via="10.0.20.2"), "routes"),
        (lambda s: s.addresses.add("10.0.21.1/24", dev="guest"), "addresses"),
        (lambda s: s.neighbours.add("10.0.20.9", dev="guest", lladdr="02:00:00:00:00:09"), "neighbours"),
    ],
)
@pytest.mark.parametrize("owner", ["script", "api"])
def test_an_interface_is_not_deleted_from_under_another_owner(box, use, what, owner):
    r = box.start(BASE + GUEST)
    use(box.client(owner))
    before = everything(r)
    for command in (r.config.diff, r.config.apply):
        with pytest.raises(InUseError, match=f"guest would be deleted, but {owner} has {what} there"):
            command(text=BASE)
    assert everything(r) == before


@pytest.mark.parametrize("vrfs", ["", RED.replace("10", "11")], ids=["deleted", "renumbered"])
@pytest.mark.parametrize("owner", ["script", "api"])
def test_nor_is_a_vrf_that_another_owner_routes_into(box, owner, vrfs):
    r = box.start(BASE + RED)
    box.client(owner).routes.add("10.9.0.0/16", dev="red")
    with pytest.raises(InUseError, match=f"VRF red would be deleted.*, but {owner} has routes there"):
        r.config.apply(text=BASE + vrfs)
    assert r.routes.find("10.9.0.0/16").dev == "red"


@pytest.mark.parametrize(
    "rest",
    [GUEST, "", GUEST + "vrf = 'red'" + RED.replace("10", "11") + route("10.9.0.0/16", dev="red")],
    ids=["moved out", "deleted", "renumbered"],
)
def test_a_vrf_goes_in_one_apply_with_its_interfaces_and_comes_back(box, rest):
    r = box.start(BASE + GUEST + "vrf = 'red'" + RED + route("10.9.0.0/16", dev="red"))
    before = everything(r)
    r.config.apply(text=BASE + rest, confirm_within=60)
    assert r.config.rollback().warnings == ()
    assert everything(r) == before
    r.config.apply(text=BASE + rest)
    after = everything(r)
    r.config.rollback()
    assert everything(r) == before
    assert everything(box.start(BASE + rest)) == after


def test_a_scripts_vrf_is_saved_with_the_route_that_leads_into_it(box):
    r = box.start(BASE)
    box.client("script").vrfs.add("red", table=10)
    r.routes.add("10.9.0.0/16", dev="red", mtu=1300)
    r.config.save()
    saved = box.restart().routes.find("10.9.0.0/16")
    assert (saved.dev, saved.mtu) == ("red", 1300)


def test_a_scripts_address_is_not_taken_from_it(box):
    r = box.start(BASE)
    box.client("vrrp").addresses.add("10.0.0.254/24", dev="lan")
    with pytest.raises(ExistsError, match=r":6: interfaces.lan.addresses: 10.0.0.254 belongs to vrrp"):
        r.config.apply(text=BASE.replace('"10.0.0.1/24"', '"10.0.0.1/24", "10.0.0.254/24"'))


@pytest.mark.parametrize(
    ("more", "error", "message"),
    [
        ("[[routes]\n", ConfigError, ":26: not valid TOML"),
        (route("10.9.0.0/16", via="10.8.0.1"), ConfigError, r":29: routes\[2\].via: 10.8.0.1 is on no"),
        ("[interfaces.x]\nport = 'af_packet:absent0'\n", MachineError, ":27: interfaces.x.port: "),
        ("[interfaces.x]\nparent = 'lan'\nvlan = 7\nmtu = 9000\n", InvalidError, ":29: interfaces.x.mtu: "),
        (
            "[dataplane]\nworkers = 2\n[fpm]\n",
            ConfigError,
            ":27: .* restart can change dataplane.workers, fpm,",
        ),
    ],
)
@pytest.mark.parametrize("confirm_within", [None, 60])
def test_a_failed_apply_changes_nothing(box, more, error, message, confirm_within):
    r = box.start(BASE)
    before = everything(r), r.config.history(), sorted(box.state.iterdir())
    text = BASE.replace("192.0.2.2", "192.0.2.3") + route("198.51.100.0/24") + GUEST + more

    with pytest.raises(error, match=message):
        r.config.apply(text=text, confirm_within=confirm_within)

    assert (everything(r), r.config.history(), sorted(box.state.iterdir())) == before
    assert r.config.show() == BASE


def test_a_diff_names_the_settings_that_need_a_restart(box):
    diff = box.start(BASE).config.diff(text=BASE + "[dataplane]\nbuffers_mib = 256\n[kernel]\ntwins = true\n")
    assert (diff.changes, diff.restart) == ((), ("dataplane.buffers_mib", "kernel.twins"))


def test_a_table_loaded_without_an_owner_is_not_taken_for_configuration(box, monkeypatch):
    monkeypatch.setattr(plan, "MAX_UNSAVED_ROUTES", 2)
    r = box.start(BASE)
    r.routes.sync([Route(f"10.9.{n}.0/24", type="blackhole") for n in range(3)])
    with pytest.raises(LimitError, match="under an owner of their own"):
        r.config.save()


def test_who_made_an_interface_is_forgotten_with_it_but_not_while_it_may_return(box):
    r, script = box.start(BASE), box.client("script")
    for name in ("kept", "gone"):
        script.interfaces.add(name)
    script.interfaces.delete("gone")
    with r.transaction(confirm_within=60) as trial:
        trial.interfaces.delete("kept")
    r.revert()

    r.config.apply(prune=True)

    assert "kept" in [each.name for each in r.interfaces.list()]
    with box._engine.locked() as core:
        assert ("interfaces", "gone") not in core.makers
