"""Files and processes of its own for what runs in a namespace, with no image and no Docker.

A container sees the machine's files through an overlay, so what it writes stays in memory. It has its own
/run, /dev and process ids, and of the kernel's settings it can change only its network's. That stops a
command that was written for Docker from harming the machine. It does not stop a hostile one, which is root.
"""

import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from routelet import _netns
from routelet._testbed.namespace import Namespace, empty
from routelet._testbed.process import Process, Word, run

OWN_PLACES = ("/dev", "/proc", "/run", "/sys")  # of which the machine's are not to be seen

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_NEEDED = ("/etc", "/home", "/opt", "/usr", "/usr/local", "/var", "/var/lib", sys.prefix, sys.base_prefix)
# Capabilities that no namespace confines.
_WITHOUT = "-mknod,-sys_boot,-sys_module,-sys_rawio,-sys_time,-syslog"

# It runs in new namespaces, with an empty directory as $0 and the host name as $1.
_BEGINNING = """
set -e; umask 022
read -r pid _ < /proc/self/stat
echo "$1" > /proc/sys/kernel/hostname
mount -n -t tmpfs layers "$0"; cd "$0"
overlay() {
    n=$((n + 1)); mkdir -p $n/lower $n/upper $n/work "$2"
    chmod --reference="$1" $n/upper
    mount -n --bind "$1" $n/lower
    mount -n -t overlay -o lowerdir=$n/lower,upperdir=$n/upper,workdir=$n/work overlay "$2"
}
share() { mkdir -p "$2"; mount -n --bind "$1" "$2"; }
overlay / root
mount -n -t tmpfs -o mode=755 run root/run
mkdir root/run/lock root/run/given
"""
_KERNEL_FILES = """
cd root
mount -n -t tmpfs -o mode=755 dev dev
mkdir dev/net dev/pts; mkdir -m 1777 dev/shm
for device in full net/tun null random tty urandom zero; do
    : > dev/$device; mount -n -o bind,ro /dev/$device dev/$device
done
mount -n -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx /proc/self/fd dev
ln -s fd/0 dev/stdin; ln -s fd/1 dev/stdout; ln -s fd/2 dev/stderr
mount -n -t sysfs -o ro sysfs sys
mount -n -t proc proc proc
mount -n --bind proc/sys/net proc/sys/net
mount -n -o remount,bind,ro proc
"""
# This runs under chroot, where no symbolic link leads to the machine's files. $0 is its process id outside.
_INSIDE = """
set -e
rm -f /etc/resolv.conf /etc/hosts; : > /etc/resolv.conf
printf '127.0.0.1 localhost %s\\n::1 localhost\\n' "$1" > /etc/hosts
place_folder() { mkdir -p "$2"; mount -n --move "$1" "$2"; }
place_file() { mkdir -p "${2%/*}/"; rm -f "$2"; mv "$1" "$2"; }
"""
# The first process of a PID namespace inherits the orphans, which ignoring SIGCHLD reaps.
_END = """
echo "ready $0"
exec env --ignore-signal=CHLD sleep infinity
"""


class Bind(NamedTuple):
    """The machine's `source` appears at `target`. Only a `shared` folder is written through."""

    source: Path
    target: PurePath
    shared: bool = False


def _mounts(paths: Iterable[str | Path]) -> list[Path]:
    """The other file systems that hold these, which an overlay of the root would leave out."""
    resolved = (Path(path).resolve() for path in paths)
    seen = (path for path in resolved if not any(map(path.is_relative_to, OWN_PLACES)))
    return sorted({each for path in seen for each in (path, *path.parents) if each.name and each.is_mount()})


def _script(binds: Iterable[Bind], visible: Iterable[Path]) -> Iterator[str]:
    yield _BEGINNING
    for mount in _mounts([*_NEEDED, *visible]):
        yield shlex.join(["overlay", str(mount), f"root{mount}"])
    placings = []
    for number, bind in enumerate(sorted(binds, key=lambda bind: bind.target.parts)):
        source, given = bind.source.resolve(), f"/run/given/{number}"
        how = ("share" if bind.shared else "overlay") if source.is_dir() else "cp"
        yield shlex.join([how, str(source), f"root{given}"])
        placings.append(
            shlex.join(["place_file" if how == "cp" else "place_folder", given, str(bind.target)])
        )
    inside = "\n".join([_INSIDE, *placings, _END])
    yield from (_KERNEL_FILES, f'exec chroot . sh -c {shlex.quote(inside)} "$pid" "$1"')


class Container:
    """It ends with its namespace. `visible` are folders to show even if they are on another file system."""

    def __init__(
        self,
        namespace: Namespace,
        hostname: str,
        binds: Iterable[Bind],
        variables: Mapping[str, str],
        visible: Iterable[Path],
    ) -> None:
        self._namespace = namespace
        self._variables = {
            "PATH": f"{_PATH}:{sys.prefix}/bin",
            "HOME": "/root",
            "LANG": "C.UTF-8",
            **variables,
        }
        self.main: Sequence[str] = ()  # the program that `boot` starts
        (layers := namespace.directory / "layers").mkdir()
        holder = namespace.spawn(
            *("unshare", "--mount", "--uts", "--ipc", "--pid", "--kill-child"),
            *("sh", "-c", "\n".join(_script(binds, visible)), layers, hostname),
            label="container",
        )
        holder.wait_ready(lambda: re.search(r"^ready \d+\n", holder.log(), re.M), f"{hostname}'s container")
        self._init = int(holder.log().split()[-1])
        self._holders = {holder.pid, self._init}

    def command(self, *options: str) -> list[str]:
        """What goes before a program's words, to run it inside. `options` are more of nsenter's."""
        return [
            *(
                "nsenter",
                f"--target={self._init}",
                "--root",
                "--wd",
                "--mount",
                "--net",
                "--uts",
                "--ipc",
                *options,
            ),
            *("setpriv", "--inh-caps=-all", f"--bounding-set={_WITHOUT}", "env", "-i"),
            *(f"{name}={value}" for name, value in self._variables.items()),
        ]

    # With nsenter's own --pid a program would be its child, and miss the signals that we send.
    def run(
        self, *words: Word, stdin: str = "", check: bool = True, timeout: float = 60
    ) -> subprocess.CompletedProcess[str]:
        with _netns.children_beside(self._init):
            return run(*self.command(), *words, stdin=stdin, check=check, timeout=timeout)

    def spawn(self, *words: Word) -> Process:
        with _netns.children_beside(self._init):
            return self._namespace.keep(*self.command(), *words, label=PurePath(str(words[0])).name[:32])

    def boot(self) -> Process | None:
        return self.spawn(*self.main) if self.main else None

    def empty(self) -> None:
        """Kills its programs, and keeps its files."""
        empty(self._namespace.name, self._holders)
