"""Runs a root filesystem as a container runtime would, with `unshare` in the runtime's place.

Writes go to an overlay. Every mount is in a private namespace, and goes with the container's last process.
"""

import shlex
from pathlib import Path

from routelet._testbed import Process, wait_until
from routelet._testbed.process import run

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# The machine's own settings, under /sys and /proc/sys, are read-only.
_MOUNTS = """
    mount -t proc proc proc
    mount --bind -o ro proc/sys proc/sys
    mount -t sysfs -o ro sysfs sys
    mount -t tmpfs -o mode=755 dev dev
    cp -a --parents /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/net/tun .
    mkdir -m 1777 dev/pts dev/shm
    mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
    ln -s pts/ptmx /proc/self/fd dev
    ln -s fd/0 dev/stdin; ln -s fd/1 dev/stdout; ln -s fd/2 dev/stderr
"""
_WRITABLE = "mount --bind proc/sys/{0} proc/sys/{0}; mount -o remount,bind,rw proc/sys/{0}"


class Container:
    """`binds` maps paths inside to the machine's. A file under `changes` appears inside at the next start."""

    def __init__(self, root, directory, *, hostname="container", variables=(), binds=()):
        self._root, self._directory, self._hostname = root, directory, hostname
        self.variables = {"PATH": PATH, "HOME": "/root", **dict(variables)}
        self.binds = dict(binds)
        self.changes = directory / "changes"
        for name in ("changes", "work", "root"):
            (directory / name).mkdir(parents=True)
        self.changes.chmod(0o755)
        self.process = None

    def _environment(self):
        return ["env", "-i", *(f"{name}={value}" for name, value in self.variables.items())]

    def _words(self, command, namespace, *, cgroup=None):
        layers = f"lowerdir={self._root},upperdir={self.changes},workdir={self._directory}/work"
        lines = [
            shlex.join(["mount", "-t", "overlay", "-o", layers, "overlay", f"{self._directory}/root"]),
            shlex.join(["cd", f"{self._directory}/root"]),
            shlex.join(["hostname", self._hostname]),
            _MOUNTS,
            _WRITABLE.format("kernel/hostname"),
            _WRITABLE.format("net") if namespace else "",
            "mount -t cgroup2 none sys/fs/cgroup" if cgroup else "",
        ]
        for inside, outside in self.binds.items():
            make = ["mkdir", "-p"] if Path(outside).is_dir() else ["install", "-D", "/dev/null"]
            lines += [shlex.join([*words, f".{inside}"]) for words in (make, ["mount", "-B", str(outside)])]
        lines += ["mount --move . /", 'exec chroot . "$@"']
        return [
            *(("sh", "-ec", 'echo $$ >"$0/cgroup.procs"; exec "$@"', cgroup) if cgroup else ()),
            *(("ip", "netns", "exec", namespace.name) if namespace else ()),
            *("unshare", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--kill-child"),
            *("sh", "-ec", "\n".join(lines), "container", *self._environment(), *command),
        ]

    def run(self, script, namespace, *, check=True, timeout=1800):
        """Runs a script by itself. With no `namespace` it has the machine's network, for downloads."""
        result = run(*self._words(["bash", "-ec", script], namespace), check=False, timeout=timeout)
        return _checked(script, result, check)

    def start(self, command, namespace, *, cgroup=None):
        """Starts `command` as process 1."""
        self.process = Process(self._words(command, namespace, cgroup=cgroup), self._directory / "log")
        namespace.processes.append(self.process)
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children")

        def entered():
            self.pid = int(wait_until(lambda: children.read_text() or self.process.poll(), "process 1"))
            return not Path(f"/proc/{self.pid}/root").samefile("/")

        self.process.wait_ready(entered, "the container")

    def exec(self, script, *, check=True, timeout=120):
        """Runs a script beside process 1, as `docker exec` does."""
        words = ["nsenter", "--all", f"--target={self.pid}", *self._environment(), "bash", "-ec", script]
        return _checked(script, run(*words, check=False, timeout=timeout), check)


def _checked(script, result, check):
    assert not (check and result.returncode), f"{script}\n{result.stdout[-8000:]}\n{result.stderr[-8000:]}"
    return result
