"""Timed confirmation, the history, and the state directory."""

import shutil
from pathlib import Path

import pytest

from routelet import InUseError, MachineError, NotFoundError
from routelet._daemon.configuration import manager, store
from routelet.config import load
from support.configured import BASE, Box, everything, route

RISKY = BASE.replace("192.0.2.2", "192.0.2.3")


def gateway(router):
    return str(router.routes.find("default").via)


def actions(router):
    return [revision.action for revision in reversed(router.config.history())]


def test_an_unconfirmed_change_reverts_and_a_confirmed_one_stays(box):
    r = box.start(BASE)
    before = everything(r)
    r.config.apply(text=RISKY, confirm_within=60)
    box.advance(59)
    assert gateway(r) == "192.0.2.3"
    box.advance(1)
    assert (everything(r), r.config.show()) == (before, BASE)
    with pytest.raises(NotFoundError, match="was reverted"):
        r.config.confirm()

    r.config.apply(text=RISKY, confirm_within=60)
    r.config.confirm()
    box.advance(600)
    assert (gateway(r), box.manager.warnings()) == ("192.0.2.3", [])
    assert actions(r) == ["start", "apply", "revert", "apply", "confirm"]


def test_nothing_is_saved_or_applied_while_a_change_is_on_trial(box):
    r = box.start(BASE)
    for begin, end in (
        (lambda: r.config.apply(text=RISKY, confirm_within=60), r.config.rollback),
        (lambda: r.transaction(confirm_within=60).__enter__().__exit__(None, None, None), r.revert),
    ):
        begin()
        for command in (r.config.save, r.config.apply, lambda: r.config.rollback(1)):
            with pytest.raises(InUseError, match="awaits confirmation"):
                command()
        end()
    assert (gateway(r), box.file.read_text()) == ("192.0.2.2", BASE)


def test_a_restart_during_a_trial_goes_back_to_what_was_running_even_if_unsaved(box):
    r = box.start(BASE)
    r.routes.add("198.51.100.0/24", type="blackhole")
    r.config.apply(text=RISKY, confirm_within=60)

    r = box.restart()

    assert (gateway(r), r.routes.count(type="blackhole")) == ("192.0.2.2", 1)
    assert (actions(r), box.manager.warnings()) == (["start", "edit", "apply", "revert"], [])
    with pytest.raises(NotFoundError, match="was reverted, since the router restarted"):
        r.config.confirm()
    assert box.restart().routes.count(type="blackhole") == 0


def test_the_way_back_is_kept_if_the_start_up_file_goes_during_a_trial(box):
    box.start(BASE).config.apply(text=RISKY, confirm_within=60)
    box.file.unlink()
    assert [gateway(box.restart()) for _ in range(2)] == ["192.0.2.2"] * 2


@pytest.mark.parametrize("ending", ["restart", "timeout", "rollback", "edit and restart"])
@pytest.mark.parametrize("cure", ["edit", "apply", "confirm", "save"])
def test_a_reverted_edit_of_the_start_up_file_stays_out_until_the_operator_acts(box, ending, cure):
    r = box.start(BASE)
    box.file.write_text(RISKY)
    r.config.apply(confirm_within=60)
    {
        "restart": lambda: None,
        "timeout": lambda: box.advance(60),
        "rollback": r.config.rollback,
        "edit and restart": lambda: box.file.write_text(RISKY + "# a second thought\n"),
    }[ending]()

    for _ in range(2):
        r = box.restart()
        assert gateway(r) == "192.0.2.2"
        assert "a change that was never confirmed" in box.manager.warnings()[0]
    assert box.file.read_text().startswith(RISKY)

    {
        "edit": lambda: box.file.write_text(RISKY + "# I mean it\n"),
        "apply": r.config.apply,
        "confirm": lambda: (r.config.apply(confirm_within=60), r.config.confirm()),
        "save": r.config.save,
    }[cure]()
    assert gateway(box.restart()) == ("192.0.2.2" if cure == "save" else "192.0.2.3")
    assert box.manager.warnings() == []
    assert load(box.state / "last-good.toml") == load(box.file)


@pytest.mark.parametrize("broken", ["version = ", RISKY + "[dataplane]\ncpus = [999]\n"])
def test_a_start_from_the_last_good_file_leaves_the_broken_one_until_a_save(box, broken):
    with pytest.raises(NotFoundError, match="no configuration has started yet"):
        box.start(BASE, last_good=True)
    box.start(BASE)

    r = box.start(broken, last_good=True)

    assert gateway(r) == "192.0.2.2"
    assert "last good configuration" in box.manager.warnings()[0]
    assert box.file.read_text() == broken
    r.config.save()
    assert (box.file.read_text(), box.manager.warnings()) == (BASE, [])


def test_a_save_does_not_make_untried_settings_the_last_good_ones(box):
    r = box.start(BASE)
    box.file.write_text(BASE + "[dataplane]\ncpus = [999]\n")
    r.routes.add("198.51.100.0/24", type="blackhole")
    r.config.save()
    r.config.save()
    assert actions(r).count("overwrite") == 1

    r = box.start(box.file.read_text(), last_good=True)

    assert r.routes.count(type="blackhole") == 1
    assert "999" not in r.config.show()


def test_a_rollback_undoes_the_last_change_however_it_was_made(box):
    r = box.start(BASE)
    with pytest.raises(NotFoundError, match="nothing that differs"):
        r.config.rollback()
    r.config.apply(text=RISKY)
    r.routes.add("198.51.100.0/24", type="blackhole")

    r.config.rollback()
    assert r.config.show() == RISKY
    r.config.rollback(1)
    assert r.config.show() == BASE
    r.config.rollback(3)
    assert (gateway(r), r.routes.count(type="blackhole")) == ("192.0.2.3", 1)
    assert actions(r) == ["start", "apply", "edit", "rollback", "rollback", "rollback"]
    with pytest.raises(NotFoundError, match="no revision 9"):
        r.config.rollback(9)


def test_a_rollback_passes_over_what_was_never_confirmed(box):
    r = box.start(BASE)
    r.config.apply(text=BASE + route("198.51.100.0/24"))
    r.config.apply(text=RISKY, confirm_within=1)
    box.advance(1)
    r.config.rollback()
    assert r.config.show() == BASE


def test_the_history_is_bounded_and_idle_restarts_and_reloads_add_nothing(box, monkeypatch):
    monkeypatch.setattr(store, "MAX_REVISIONS", 3)
    box.start(BASE).config.apply()
    r = box.restart()
    assert actions(r) == ["start"]
    for n in range(5):
        r.config.apply(text=BASE + route(f"10.9.{n}.0/24"))
    assert [revision.number for revision in r.config.history()] == [6, 5, 4]
    assert load(box.state / "history/000006.toml").routes[1].dst.exploded == "10.9.4.0/24"


def test_a_state_directory_of_format_1_opens(box):
    shutil.copytree(Path(__file__).with_name("format-1"), box.state)
    r = box.start("version = 1\n")
    assert r.routes.count(type="blackhole") == 1
    applied = r.config.history()[1]
    assert (applied.number, applied.user, applied.time) == (41, "root", "2026-12-25T09:30:00Z")
    r.config.rollback(41)
    assert r.routes.count(type="prohibit") == 1


@pytest.mark.parametrize("content", [b"", b"\xff\x00", b"# /// routelet\n# format = 2\n# ///\n"])
def test_an_entry_that_is_damaged_or_from_a_later_release_is_passed_over_and_left(box, content):
    r = box.start(BASE)
    (box.state / "history/000002.toml").write_bytes(content)
    r.config.apply(text=RISKY)
    assert [revision.number for revision in r.config.history()] == [3, 1]
    assert (box.state / "history/000002.toml").read_bytes() == content


def test_without_a_state_directory_only_a_trial_is_refused(box):
    box.state.write_text("in the way")
    r = box.start(BASE)
    with pytest.raises(MachineError, match="name another with --state"):
        r.config.apply(text=RISKY, confirm_within=60)
    assert gateway(r) == "192.0.2.2"
    assert "history is not being kept" in r.config.apply(text=RISKY).warnings[0]
    r.config.save()
    assert gateway(box.restart()) == "192.0.2.3"


def test_a_save_that_could_not_keep_the_edits_that_it_overwrites_is_refused(box):
    box.state.write_text("in the way")
    r = box.start(BASE)
    box.file.write_text(RISKY)
    with pytest.raises(MachineError, match=r"not saved, since the edits in .* would be lost"):
        r.config.save()
    assert box.file.read_text() == RISKY


def test_a_rollback_passes_over_edits_that_never_ran(box):
    r = box.start(BASE)
    r.routes.add("198.51.100.0/24", type="blackhole")
    box.file.write_text(RISKY)
    r.config.save()
    r.config.rollback()
    assert (gateway(r), r.routes.count(type="blackhole")) == ("192.0.2.2", 0)


def test_a_second_router_on_the_same_file_leaves_the_firsts_trial_alone(box):
    box.start(BASE).config.apply(text=RISKY, confirm_within=60)
    second = Box(box.file.parent)
    second.start()
    second.close()
    assert "another router is using" in second.manager.warnings()[0]
    assert (box.state / "unconfirmed.toml").exists()


def test_a_trial_that_expires_while_the_next_apply_is_checked_does_not_outlast_it(box, monkeypatch):
    r = box.start(BASE)
    box.file.write_text(RISKY)
    r.config.apply(confirm_within=60)

    def expire(config):
        box.client("config").revert()
        return []

    with monkeypatch.context() as meanwhile:
        meanwhile.setattr(manager, "check", expire)
        r.config.apply()
    box.advance(1)

    assert actions(r) == ["start", "apply", "revert", "apply"]
    assert gateway(box.restart()) == "192.0.2.3"


def test_a_revert_that_could_not_be_written_down_does_not_undo_a_later_save(box):
    r = box.start(BASE)
    box.file.write_text(RISKY)
    r.config.apply(confirm_within=60)
    (obstacle := box.state / "reverted.toml").mkdir()
    box.advance(60)
    obstacle.rmdir()

    r.routes.add("198.51.100.0/24", type="blackhole")
    r.config.save()

    assert box.restart().routes.count(type="blackhole") == 1
    assert box.manager.warnings() == []
