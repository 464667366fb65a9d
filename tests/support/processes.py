"""Looking at processes and threads through /proc."""

import os
import signal
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from routelet._testbed import wait_until


def running(pid):
    """A zombie counts as ended."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


def tasks_named(name, pid="self"):
    """The folders of those threads, without any that ends meanwhile."""
    found = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError):
            found += [task] * ((task / "comm").read_text() == f"{name}\n")
    return found


@contextmanager
def paused(pid):
    """The block begins once every thread has stopped, which is some time after the signal."""

    def has_stopped():
        with suppress(OSError):  # a thread has ended
            tasks = Path(f"/proc/{pid}/task").iterdir()
            return all("State:\tT" in (task / "status").read_text() for task in tasks)

    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(has_stopped, "the process to stop")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def leaking_nothing():
    """The block must leave no descriptor or thread. Those of earlier tests may end meanwhile."""

    def held():
        found = {*threading.enumerate()}
        for descriptor in Path("/proc/self/fd").iterdir():
            with suppress(OSError):
                found.add((descriptor.name, descriptor.readlink()))
        return found

    before = held()
    yield
    assert held() <= before
