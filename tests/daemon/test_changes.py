"""Saves and trials under a real SIGKILL, a read-only disk and systemd."""

import itertools
import os
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from routelet import MachineError, Router
from routelet._testbed import Process
from routelet.config import load
from support.configured import BASE, Box, route

RISKY = BASE + route("203.0.113.0/24")

# Plays one story in a fork for each step, and kills it just before its nth call that touches the disk.
KILLER = """
import os, signal, sys
from pathlib import Path
from support.configured import BASE, Box, route

def story(box, kill_at):
    r = box.start(BASE)
    calls = iter(range(kill_at))
    def watch(frame, event, function):
        name = getattr(function, "__name__", "") if event == "c_call" else ""
        if name in ("unlink", "flush", "fsync", "replace"):
            if "routelet/_daemon" in frame.f_code.co_filename or "pathlib" in frame.f_code.co_filename:
                if next(calls, None) is None:
                    os.kill(os.getpid(), signal.SIGKILL)
    if sys.argv[2] == "save":
        r.routes.add("203.0.113.0/24", type="blackhole")
        sys.setprofile(watch)
        r.config.save()
    else:
        box.file.write_text(BASE + route("203.0.113.0/24"))
        r.config.apply(confirm_within=60)
        sys.setprofile(watch)
        r.config.rollback()

for step in range(100):
    (directory := Path(sys.argv[1], str(step))).mkdir()
    if not (child := os.fork()):
        story(Box(directory), step)
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
        sys.exit(status)
"""


def after_each_kill(directory, story, tests):
    subprocess.run([sys.executable, "-c", KILLER, directory, story], cwd=tests, check=True, timeout=170)
    for step in itertools.takewhile(
        lambda path: path.exists(), (directory / str(n) for n in itertools.count())
    ):
        box = Box(step)
        try:
            yield box, box.start()
        finally:
            box.close()


def test_a_save_that_is_killed_at_any_step_leaves_the_old_file_or_the_new(tmp_path, request):
    texts = []
    for box, r in after_each_kill(tmp_path, "save", request.path.parents[1]):
        texts.append(box.file.read_text())
        assert r.config.show() == texts[-1]
        assert all(load(path) for path in box.state.rglob("*.toml"))
        r.routes.add("198.51.100.0/24", type="blackhole")
        r.config.save()
        assert {path.name for path in box.file.parent.iterdir()} == {box.file.name, box.state.name}
    assert [text for text, _ in itertools.groupby(texts)] == [BASE, RISKY]
    assert texts.count(BASE) >= 4


def test_a_revert_that_is_killed_at_any_step_stays_reverted(tmp_path, request):
    shown = [
        (r.config.show(), box.restart().config.show())
        for box, r in after_each_kill(tmp_path, "revert", request.path.parents[1])
    ]
    assert len(shown) >= 10
    assert {*shown} == {(BASE, BASE)}


def test_an_edit_of_the_start_up_file_that_was_on_trial_does_not_survive_sigkill(tmp_path):
    file, state = tmp_path / "routelet.toml", tmp_path / "state"
    file.write_text(BASE)
    with Router.start(file, state=state) as r:
        file.write_text(RISKY)
        r.config.apply(confirm_within=600)
        assert r.routes.count(type="blackhole") == 1
        os.kill(r.status().pid, signal.SIGKILL)

    with Router.start(file, state=state) as r:
        assert r.routes.count(type="blackhole") == 0
        assert "never confirmed" in r.status().warnings[0]
        with r.events("transaction") as events:
            r.config.apply(confirm_within=0.05)
            events.wait(action="revert", timeout=60)
        assert [each.action for each in r.config.history()] == ["revert", "apply", "revert", "apply", "start"]


@pytest.mark.root
@pytest.mark.parametrize("state", ["new", "used"])
def test_a_daemon_on_a_read_only_disk_warns_from_the_start_and_can_be_changed(daemons, state):
    (etc := daemons.directory / "etc").mkdir()
    (etc / "routelet.toml").write_text(BASE)
    if state == "used":
        with closing(Box(etc)) as box:
            box.start()
    sealed = ["unshare", "--mount", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', etc]
    run = [sys.executable, "-m", "routelet", "--socket", daemons.socket, "run", etc / "routelet.toml"]
    daemons.processes.append(process := Process([*sealed, *run], daemons.directory / "log"))
    process.wait_ready(lambda: "ready" in process.log(), "routelet")

    with daemons.connect() as r:
        (warning,) = r.status().warnings
        assert warning.endswith("Read-only file system; name another with --state")
        assert warning in process.log()
        r.config.apply(text=RISKY)
        assert r.routes.lookup("203.0.113.1").type == "blackhole"
        with pytest.raises(MachineError, match=r"cannot write .*routelet\.toml: Read-only"):
            r.config.save()
