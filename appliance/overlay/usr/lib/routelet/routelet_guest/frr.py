"""Keeps frr.conf joined to routelet, and keeps the last one that FRR could read."""

import re
from pathlib import Path

from routelet_guest import notices, places
from routelet_guest.system import attempt, read, run, update, write

TOPIC = "frr"
_FPM = "fpm address 127.0.0.1 port 2620\n"
_REFUSED = places.FRR_FILE.with_suffix(".conf.refused")


def install_defaults() -> None:
    directory = places.FRR_FILE.parent
    for default in places.FRR_DEFAULTS.iterdir():
        if not (directory / default.name).exists():
            write(directory / default.name, read(default), 0o640)
    # `write memory` does not flush what it writes. Not every file system has these attributes.
    attempt("chattr", "+SD", directory)


def joined(text: str) -> str:
    return text if re.search(r"^\s*fpm address\b", text, re.M) else _FPM + text


def prepare() -> None:
    """Before FRR starts. It would skip a line that it cannot read, and that line may be a filter."""
    fault = _fault(places.FRR_FILE)
    good = places.LAST_GOOD_FRR if places.LAST_GOOD_FRR.exists() else places.FRR_DEFAULTS / "frr.conf"
    if not fault:
        update(places.FRR_FILE, joined(read(places.FRR_FILE)), 0o640)
        update(places.LAST_GOOD_FRR, read(places.FRR_FILE), 0o600)
        notices.post(TOPIC)
    elif _fault(good):
        update(places.FRR_FILE, joined(read(places.FRR_FILE)), 0o640)
        notices.post(TOPIC, f"FRR skipped part of {places.FRR_FILE}: {fault}")
    else:
        write(_REFUSED, read(places.FRR_FILE), 0o640)
        update(places.LAST_GOOD_FRR, read(good), 0o600)
        write(places.FRR_FILE, joined(read(good)), 0o640)
        _REFUSED.touch()  # so that `remember` does not take that for the operator's doing
        notices.post(TOPIC, f"FRR has its last good configuration. {_REFUSED} was refused: {fault}")
    # Another release may number these differently.
    run("chown", "-R", "frr:frrvty", places.FRR_FILE.parent)


def remember() -> None:
    """Whenever the file has been written."""
    text = read(places.FRR_FILE)
    restored = text == read(places.LAST_GOOD_FRR) and _changed(places.FRR_FILE) <= _changed(_REFUSED)
    if not restored and not _fault(places.FRR_FILE) and text == read(places.FRR_FILE):
        update(places.LAST_GOOD_FRR, text, 0o600)
        notices.post(TOPIC)


def _changed(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0


def _fault(path: Path) -> str | None:
    if not read(path).strip():
        return "it is empty"
    result = attempt("vtysh", "--dryrun", "--inputfile", path)
    complaints = (result.stderr + result.stdout).strip().splitlines()
    return re.sub(r"% |\[\d+\]", "", "".join(complaints[:1])) or "vtysh failed" if result.returncode else None
