"""Runs each script in /data/scripts as a service, and follows that folder."""

import re
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path

from routelet_guest import places
from routelet_guest.system import attempt

UNITS = "routelet-script@*"
_NAME = re.compile(r"[a-z0-9][\w.-]{0,199}", re.I | re.A)
_USER = "script"
_PAUSE_SECONDS = 2

Listing = dict[str, tuple[int, int]]


def listing(directory: Path) -> Listing:
    """Each script, with what changes when it is written."""
    found = {}
    for path in directory.glob("*"):
        with suppress(OSError):
            status = path.stat()
            runs = path.suffix == ".py" or status.st_mode & stat.S_IXUSR
            if runs and stat.S_ISREG(status.st_mode) and _NAME.fullmatch(path.name):
                found[path.name] = (status.st_ino, status.st_ctime_ns)
    return found


def changes(running: Listing, before: Listing, now: Listing) -> tuple[list[str], list[str]]:
    """What to stop, and what to start afresh. A file that differs from the look before is still coming."""
    stop = [name for name in running if name not in now and name not in before]
    return stop, [name for name in now if now[name] == before.get(name) != running.get(name)]


def supervise() -> None:
    running: Listing = {}
    before = listing(places.SCRIPTS)
    while True:
        stop, start = changes(running, before, now := listing(places.SCRIPTS))
        for name in stop:
            del running[name]
            _systemctl("stop", name)
        for name in start:
            running[name] = now[name]
            (home := places.SCRIPT_STATE / name).mkdir(parents=True, exist_ok=True)
            shutil.chown(home, _USER, _USER)
            _systemctl("restart", name)
        before = now
        time.sleep(_PAUSE_SECONDS)


def _systemctl(verb: str, name: str) -> None:
    attempt("systemctl", "--no-block", verb, UNITS.replace("*", f"{name}.service"))
