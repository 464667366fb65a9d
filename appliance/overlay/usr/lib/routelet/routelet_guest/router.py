"""Starts routelet: from its file, or from the last good one if that file has just failed.

systemd does the retrying, since DPDK can start only once in a process.
"""

import os

from routelet_guest import notices, places, router_file
from routelet_guest.system import attempt, read, write

TOPIC = "router"
_REFUSED = places.RUN / "refused.toml"  # the text that could not start
_RESCUING = places.RUN / "rescuing"  # present if the latest start was from the last good file


def start() -> None:
    text = router_file.whole()
    if threat := router_file.threat_to_management(text):
        _refuse(f"{places.ROUTER_FILE}: {threat}")
    command = ["routelet", "run", str(places.ROUTER_FILE), "--state", str(places.ROUTER_STATE)]
    if _REFUSED.exists() and read(_REFUSED) == text:
        command.append("--last-good")
        write(_RESCUING, "")
    else:
        _REFUSED.unlink(missing_ok=True)
        _RESCUING.unlink(missing_ok=True)
        notices.post(TOPIC)
    os.execv("/usr/bin/routelet", command)


def is_rescued() -> bool:
    """Until an apply or a save, which makes the file the last good one, under a header."""
    text = router_file.whole()
    return _RESCUING.exists() and read(places.LAST_GOOD_ROUTER_FILE).partition("# ///\n")[2] != text


def saved() -> None:
    if _RESCUING.exists() and not is_rescued():
        _RESCUING.unlink()
        _REFUSED.unlink(missing_ok=True)
        notices.post(TOPIC)


def _refuse(reason: str) -> None:
    write(_REFUSED, router_file.whole())
    notices.post(TOPIC, f"routelet's configuration was refused: {reason}")


def stopped() -> None:
    """A crash changes nothing. After a clean stop, or if both have failed, the file gets another try."""
    failed = os.environ.get("SERVICE_RESULT") == "exit-code"
    if failed and not _RESCUING.exists():
        if reason := attempt("systemctl", "show", "--value", "-pStatusText", "routelet").stdout.strip():
            _refuse(reason)
    elif failed or os.environ.get("SERVICE_RESULT") == "success":
        _REFUSED.unlink(missing_ok=True)
