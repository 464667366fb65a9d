"""The real systemd, running the unit that we ship.

It is a user manager that sees only the test's units, in a network, a mount and a cgroup namespace of its own.
"""

import contextlib
import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from routelet import Router
from routelet._testbed import Process, wait_until
from routelet._testbed.process import run

UNIT = Path(__file__).parents[2] / "packaging/routelet.service"
MANAGER = Path("/lib/systemd/systemd")

# A user manager wants its cgroup at the usual place, and the mark of a machine that systemd has booted.
_MOUNTS = """
    mount -t cgroup2 none /sys/fs/cgroup && mount -t tmpfs none /run/systemd && mkdir /run/systemd/system &&
    exec "$@"
"""


@contextlib.contextmanager
def _own_cgroup():
    """The cgroup that we are in, through a detached mount: a chroot seldom has cgroups mounted."""
    with contextlib.ExitStack() as mounted:
        place = tempfile.mkdtemp()
        mounted.callback(os.rmdir, place)
        # From a cgroup namespace, a mount is rooted at our cgroup and leaves the machine's options alone.
        run("unshare", "--cgroup", "mount", "-t", "cgroup2", "none", place)
        mounted.callback(run, "umount", "--lazy", place)
        root = os.open(place, os.O_PATH)
    try:
        yield Path(f"/proc/{os.getpid()}/fd/{root}")
    finally:
        os.close(root)


@contextlib.contextmanager
def new_cgroup(name):
    """A cgroup inside our own, which is emptied and removed afterwards."""
    with _own_cgroup() as parent:
        (cgroup := parent / name).mkdir()
        try:
            yield cgroup
        finally:
            (cgroup / "cgroup.kill").write_text("1")
            wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "systemd to end")
            for group in sorted(cgroup.glob("**"), reverse=True):
                group.rmdir()


class Service:
    """routelet as a service in `namespace`. `settings` are lines for the unit's [Service] section."""

    def __init__(self, namespace, config, settings="", launch=("-m", "routelet")):
        self._home = home = namespace.directory / "systemd"
        self.config, self.socket, self._log = home / "routelet.toml", home / "api.sock", home / "log"
        (home / "units/routelet.service.d").mkdir(parents=True)
        self.config.write_text(config)
        shutil.copy(UNIT, home / "units")
        for target in ("default", "basic"):
            (home / f"units/{target}.target").write_text("[Unit]\n")
        program = shlex.join(map(str, [sys.executable, *launch, "--socket", self.socket]))
        commands = "".join(
            f"{key}=\n{key}={program} {words}\n"
            for key, words in re.findall(r"(Exec\w+)=/usr/bin/routelet (.*)", UNIT.read_text())
        )
        commands = commands.replace("/etc/routelet", str(home)).replace("/var/lib", str(home))
        (home / "units/routelet.service.d/test.conf").write_text(
            f"[Service]\n{commands}StandardOutput=append:{self._log}\nLimitCORE=0\n{settings}\n"
        )
        self._variables = [f"{name}={home}" for name in ("HOME", "XDG_RUNTIME_DIR")] + [
            f"SYSTEMD_{name}_PATH={home}/{folder}"
            for name, folder in (("UNIT", "units"), ("GENERATOR", "none"), ("ENVIRONMENT_GENERATOR", "none"))
        ]
        self._namespace = namespace

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            cgroup = stack.enter_context(new_cgroup(self._namespace.name))
            manager = Process(
                [
                    *("sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', cgroup),
                    *("ip", "netns", "exec", self._namespace.name, "unshare", "--cgroup", "--mount"),
                    *("sh", "-c", _MOUNTS, "sh", "env", *self._variables),
                    *(MANAGER, "--user", "--log-target=console"),
                ],
                self._home / "systemd.log",
            )
            self._namespace.processes.append(manager)
            manager.wait_ready((self._home / "systemd/private").exists, "systemd")
            stack.callback(lambda: print(self.log()))
            self.systemctl("start")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def systemctl(self, *words):
        online = "SYSTEMD_OFFLINE=0"  # or in a chroot it would do nothing, and succeed
        return run("env", online, *self._variables, "systemctl", "--user", *words, UNIT.name).stdout.strip()

    def property(self, name):
        return self.systemctl("show", "--value", f"--property={name}")

    def kill(self, number):
        pid = int(self.property("MainPID"))
        assert pid > 0, "the service is not running"  # 0 would signal our own process group
        os.kill(pid, number)

    def await_restart(self, count):
        def restarted():
            return self.property("NRestarts") == str(count) and self.property("SubState") == "running"

        wait_until(restarted, "systemd to restart the router", 60)

    def connect(self):
        return self._stack.enter_context(Router.connect(self.socket))

    def log(self):
        return self._log.read_text() if self._log.exists() else ""
