"""Makes namespaces and what runs in them, and removes it all however the program ends."""

import contextlib
import fcntl
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Self

from routelet import _netns
from routelet._testbed.daemon import Daemon
from routelet._testbed.frr import FRR_PROGRAMS, Frr
from routelet._testbed.namespace import End, Namespace
from routelet._testbed.process import Word, environment, run, wait_until

# Each testbed holds a lock on its directory here, and its namespaces' names start with that directory's.
# The path is short because sockets live under it.
_ROOT = Path("/run/routelet-testbed")
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def lacking(*, frr: bool) -> str | None:
    """What this machine lacks for a testbed, with or without FRR."""
    if os.geteuid():
        return "root"
    path = environment()["PATH"]
    if frr and not ((FRR_PROGRAMS / "zebra").exists() and shutil.which("vtysh", path=path)):
        return "FRR"
    for tool in ("ip", "unshare", "ping", "traceroute"):
        if not shutil.which(tool, path=path):
            return f"the program {tool}"
    if run("unshare", "--net", "--mount", "ip", "link", check=False).returncode:
        return "the privilege to make namespaces"  # as root in a container often does
    return None


class Testbed:
    """A context manager. Its namespaces have no link to the machine's own network."""

    __test__ = False

    def __init__(self) -> None:
        self.directory = _ROOT / f"rl{secrets.token_hex(4)}"
        self.namespaces: list[Namespace] = []
        self.daemons: list[Daemon] = []
        self._held = contextlib.ExitStack()

    def __enter__(self) -> Self:
        _ROOT.mkdir(exist_ok=True)
        _ROOT.chmod(0o755)
        with _locked(_ROOT, fcntl.LOCK_EX):
            _remove_abandoned()
            self.directory.mkdir()
            self._held.enter_context(_locked(self.directory, fcntl.LOCK_EX))
        self.directory.chmod(0o755)  # FRR's daemons give up root
        self._held.enter_context(_on_ending_signals(signal.default_int_handler))
        return self

    def __exit__(self, *_: object) -> None:
        with self._held, _on_ending_signals(signal.SIG_IGN):
            for daemon in self.daemons:
                daemon.stop()
            for namespace in self.namespaces:
                for process in namespace.processes:
                    process.kill()
                    process.wait()
            _remove(self.directory)

    def namespace(self, label: str) -> Namespace:
        """A new namespace with `lo` up, and with forwarding and duplicate address detection off."""
        namespace = Namespace(label, f"{self.directory.name}-{label}", self.directory / label)
        namespace.directory.chmod(0o755)
        self.namespaces.append(namespace)
        return namespace

    def link(self, one: End, other: End) -> None:
        """Joins two namespaces with a veth pair, with its default offloads, and waits for carrier."""
        one.namespace.ip(
            f"link add name {one.device} type veth peer name {other.device} netns {other.namespace.name}"
        )
        for namespace, device, addresses in (one, other):
            namespace.ip(*(f"address add {address} dev {device}" for address in addresses))
            namespace.ip(f"link set dev {device} up")

        def running() -> bool:
            links = (end.namespace.ip_json(f"link show dev {end.device}")[0] for end in (one, other))
            return all(link["operstate"] == "UP" for link in links)

        wait_until(running, f"carrier on {one.device}")

    def routelet(self, namespace: Namespace, config: str) -> Daemon:
        """Starts `routelet run` on the TOML text `config`."""
        self.daemons.append(Daemon(namespace, config))
        return self.daemons[-1]

    def frr(
        self,
        namespace: Namespace,
        config: str = "",
        *,
        fpm: int | None = None,
        daemons: Iterable[str] = (),
        zebra_options: Iterable[Word] = (),
    ) -> Frr:
        """Starts zebra, the daemons that the frr.conf text `config` needs, and `daemons` besides.

        With `fpm`, zebra connects to that port of 127.0.0.1.
        """
        return Frr(namespace, config, fpm, daemons, zebra_options)


@contextlib.contextmanager
def _locked(directory: Path, how: int) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _on_ending_signals(handler: Callable[[int, FrameType | None], object] | int) -> Iterator[None]:
    numbers = _ENDING_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def _remove_abandoned() -> None:
    for directory in _ROOT.iterdir():
        with (
            contextlib.suppress(BlockingIOError, FileNotFoundError),
            _locked(directory, fcntl.LOCK_EX | fcntl.LOCK_NB),
        ):
            _remove(directory)


def _remove(directory: Path) -> None:
    for namespace in _netns.DIRECTORY.glob(f"{directory.name}-*"):
        for pid in map(int, run("ip", "netns", "pids", namespace.name, check=False).stdout.split()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        run("ip", "netns", "delete", namespace.name)
    shutil.rmtree(directory)
