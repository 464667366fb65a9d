#!/usr/bin/python3
"""The container's program. It waits for its links, and then keeps routelet and FRR running.

A container that restarts loses its links, so no failure of theirs ends it.
"""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from routelet import ConfigError
from routelet.config import load

ROUTER_FILE = Path("/etc/routelet/routelet.toml")
MANAGEMENT = "eth0"
NAMESPACE = "router"
INSIDE = ("nsenter", f"--net=/run/netns/{NAMESPACE}")
JOINED = f'[kernel]\ntwins = true\nnetns = "{NAMESPACE}"\n\n[fpm]\n'

IFF_UP, ARPHRD_ETHER = 1, 1
MOST_FILES = 32768
POLL_SECONDS = 0.2
LONGEST_PAUSE = 16


def say(text: str) -> None:
    print(f"container: {text}", flush=True)


def data_links() -> list[str]:
    """Only those that are up, since containerlab moves each one in under a passing name."""
    names = []
    for device in Path("/sys/class/net").iterdir():
        with suppress(OSError):
            kind, flags = (int((device / name).read_text(), 0) for name in ("type", "flags"))
            if kind == ARPHRD_ETHER and flags & IFF_UP and device.name != MANAGEMENT:
                names.append(device.name)
    return sorted(names, key=lambda name: (len(name), name))


def await_links() -> list[str]:
    wanted = os.environ.get("CLAB_INTFS", "").strip() or "0"
    if not wanted.isdecimal():
        sys.exit(f"container: CLAB_INTFS is {wanted!r}, but must be the number of data links")
    if len(data_links()) < int(wanted):
        say(f"waiting for {wanted} data links")
    while len(links := data_links()) < int(wanted):
        time.sleep(POLL_SECONDS)
    return links


def prepare() -> None:
    # A restarted container still has these, and the process ids in them are now other programs'.
    for stale in ("/run/frr", "/run/netns"):
        shutil.rmtree(stale, ignore_errors=True)
    for command in (
        ("ip", "netns", "add", NAMESPACE),
        (*INSIDE, "ip", "link", "set", "lo", "up"),
        (*INSIDE, "sysctl", "--quiet", "--ignore", "--load=/usr/share/routelet/router.sysctl"),
    ):
        if subprocess.run(command).returncode:
            sys.exit("container: cannot make the router's namespace; run the container with --privileged")
    # FRR sets memory aside for every descriptor that it may open, and some runtimes allow a billion.
    most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], MOST_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def write_default(links: list[str]) -> None:
    interfaces = "".join(f'\n[interfaces."{name}"]\nport = "af_packet:{name}"\n' for name in links)
    ROUTER_FILE.write_text(f"version = 1\n\n{JOINED}{interfaces}")


def objection() -> str | None:
    """Why the file does not suit a container, which routelet itself would not know."""
    try:
        config = load(ROUTER_FILE)
    except ConfigError:
        return None  # routelet says what is wrong, or starts from what it had before a trial
    if config.kernel.twins and config.kernel.netns != NAMESPACE:
        return f'{ROUTER_FILE}: set kernel.netns = "{NAMESPACE}", where FRR runs, apart from management'
    if not (config.kernel.twins and config.fpm):
        say(f"FRR's routes will not be used unless {ROUTER_FILE} has:\n{JOINED}")
    return None


class Service:
    """A program that is started again whenever it ends, after a pause that grows while it keeps failing."""

    def __init__(self, name: str, *command: str, objection: Callable[[], str | None] = lambda: None) -> None:
        self._name, self._command, self._objection = name, command, objection
        self._process: subprocess.Popen[bytes] | None = None
        self._due = 0.0
        self._pause = 1

    def tend(self) -> None:
        if self._process:
            if (status := self._process.poll()) is not None:
                self._retry(f"{self._name} ended with status {status}")
        elif time.monotonic() >= self._due:
            if reason := self._objection():
                self._retry(reason)
            else:
                # In a session of its own, so that a terminal's Ctrl-C leaves the order of stopping to us.
                self._process = subprocess.Popen(self._command, start_new_session=True)

    def _retry(self, reason: str) -> None:
        lasted = time.monotonic() - self._due > LONGEST_PAUSE
        self._pause = 1 if lasted else min(2 * self._pause, LONGEST_PAUSE)
        self._process, self._due = None, time.monotonic() + self._pause
        say(f"{reason}; trying again in {self._pause} s")

    def stop(self) -> None:
        if self._process:
            self._process.terminate()
            self._process.wait()


def on_ending_signal(handler: Callable[..., None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handler)


def main() -> None:
    on_ending_signal(lambda *_: sys.exit(0))
    prepare()
    links = await_links()
    if not ROUTER_FILE.exists():
        write_default(links)
    os.environ["ROUTELET_MANAGEMENT"] = MANAGEMENT
    router = Service(
        "routelet", "routelet", "run", str(ROUTER_FILE), "--state", "/var/lib/routelet", objection=objection
    )
    frr = Service("watchfrr", *INSIDE, "/usr/lib/routelet/watch-frr")
    try:
        while True:
            router.tend()
            frr.tend()
            time.sleep(POLL_SECONDS)
    finally:
        on_ending_signal(lambda *_: None)
        # FRR goes first, since its goodbyes to its peers leave through the router.
        frr.stop()
        subprocess.run([*INSIDE, "/usr/lib/frr/watchfrr.sh", "stop"], capture_output=True)
        router.stop()


if __name__ == "__main__":
    main()
