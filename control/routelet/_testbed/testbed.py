"""Makes namespaces and what runs in them, and removes it all however the program ends."""

import contextlib
import fcntl
import os
import pwd
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from routelet import _netns
from routelet._testbed import signals
from routelet._testbed.installation import find_installation
from routelet._testbed.namespace import Namespace, empty
from routelet._testbed.process import environment, run

# Each testbed holds a lock on its directory here, and its namespaces' names start with that directory's.
# The path is short because sockets live under it.
_ROOT = Path("/run/routelet-testbed")
# For what `lacking` gives, unless that is a program.
REMEDIES = {
    "root": "run it with sudo",
    "FRR": "install the package frr, or name an unpacked one in ROUTELET_FRR",
    "the privilege to make namespaces": "in a container, add --privileged",
    "the right to write in /run": "run it with sudo, and not as the root of a user namespace",
    "the user frr": "install the package frr, and run it with sudo outside any user namespace",
}


def lacking(*, frr: bool) -> str | None:
    """What this machine lacks for a testbed, with or without FRR."""
    if os.geteuid():
        return "root"
    path = environment()["PATH"]
    if frr and not find_installation():
        return "FRR"
    for tool in ("ip", "mount", "unshare", "ping", "traceroute"):
        if not shutil.which(tool, path=path):
            return f"the program {tool}"
    if run("unshare", "--net", "--mount", "ip", "link", check=False).returncode:
        return "the privilege to make namespaces"  # as root in a container often does
    # The root of a user namespace can make namespaces, but may have no right to the machine's files.
    places = (place if place.exists() else place.parent for place in (_ROOT, _netns.DIRECTORY))
    if not all(os.access(place, os.W_OK) for place in places):
        return "the right to write in /run"
    if frr and not _can_become("frr"):
        return "the user frr"
    return None


def _can_become(user: str) -> bool:
    try:
        uid = pwd.getpwnam(user).pw_uid
    except KeyError:
        return False
    ranges = (map(int, line.split()) for line in Path("/proc/self/uid_map").read_text().splitlines())
    return any(first <= uid < first + count for first, _, count in ranges)


def remove_abandoned() -> None:
    """Clears the testbeds of programs that were killed."""
    if _ROOT.exists():
        with _locked(_ROOT, fcntl.LOCK_EX):
            _remove_abandoned()


class Testbed:
    """A context manager. Its namespaces have no link to the machine's own network."""

    __test__ = False
    _NAMESPACE = Namespace

    def __init__(self) -> None:
        self.directory = _ROOT / f"rl{secrets.token_hex(4)}"
        self.namespaces: list[Namespace] = []
        self._held = contextlib.ExitStack()

    def __enter__(self) -> Self:
        _ROOT.mkdir(exist_ok=True)
        _ROOT.chmod(0o755)
        with _locked(_ROOT, fcntl.LOCK_EX):
            _remove_abandoned()
            self.directory.mkdir()
            self._held.enter_context(_locked(self.directory, fcntl.LOCK_EX))
        self.directory.chmod(0o755)  # FRR's daemons give up root
        self._held.enter_context(signals.unwinding())
        return self

    def __exit__(self, *_: object) -> None:
        with self._held, signals.ignored():
            for namespace in self.namespaces:
                namespace.kill()
            _remove(self.directory)

    def namespace(self, label: str) -> Namespace:
        """A new namespace with `lo` up, and with forwarding and duplicate address detection off."""
        namespace = self._NAMESPACE(label, f"{self.directory.name}-{label}", self.directory / label)
        namespace.directory.chmod(0o755)
        self.namespaces.append(namespace)
        return namespace

    def remove(self, namespace: Namespace) -> None:
        """Removes one namespace, with all that runs in it, ahead of the rest."""
        namespace.kill()
        _delete(namespace.name)
        shutil.rmtree(namespace.directory)
        self.namespaces.remove(namespace)


@contextlib.contextmanager
def _locked(directory: Path, how: int) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


def _remove_abandoned() -> None:
    for directory in _ROOT.iterdir():
        with (
            contextlib.suppress(BlockingIOError, FileNotFoundError),
            _locked(directory, fcntl.LOCK_EX | fcntl.LOCK_NB),
        ):
            _remove(directory)


def _remove(directory: Path) -> None:
    for namespace in _netns.DIRECTORY.glob(f"{directory.name}-*"):
        _delete(namespace.name)
    shutil.rmtree(directory)


def _delete(namespace: str) -> None:
    empty(namespace)
    run("ip", "netns", "delete", namespace)
