"""Looking at processes and threads through /proc."""

from contextlib import suppress
from pathlib import Path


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
