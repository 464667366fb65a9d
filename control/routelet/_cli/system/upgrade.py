"""Upgrade, rollback and reset. Each only prepares the next boot, and is safe to interrupt."""

import contextlib
import fcntl
import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from routelet._cli.system import bootenv
from routelet.model import RouterError

_DAMAGE = bootenv.STATE / "damage"
_RAUC_SETTINGS = Path("/etc/rauc/system.conf")


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Around any of the commands below."""
    bootenv.running()
    if os.geteuid():
        raise RouterError("this needs root; use sudo")
    with (bootenv.STATE / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RouterError("another `routelet system` command is at work") from None
        yield


def _run(failure: str, *command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = (done.stdout + done.stderr).strip().splitlines() or ["no reason given"]
        reason = next((line for line in lines if line.startswith("LastError: ")), lines[-1])
        raise RouterError(f"{failure}: {reason.removeprefix('LastError: ')}")
    return done.stdout


def _refuse_on_trial() -> None:
    if bootenv.read().tried == bootenv.running():
        raise RouterError("this slot is on trial; wait for the outcome, or use `routelet system rollback`")


def verify(bundle: Path) -> str:
    """The version of a bundle that has a trusted signature."""
    _refuse_on_trial()
    if not bundle.is_file():
        raise RouterError(f"{bundle} is not a file")
    command = ("rauc", "info", "--output-format=json", bundle.absolute())
    manifest = json.loads(_run(f"{bundle} is not a bundle that this router trusts", *command))
    # RAUC would look at this only after `before_writing`.
    if f"compatible={manifest['compatible']}" not in _RAUC_SETTINGS.read_text().splitlines():
        raise RouterError(f"{bundle} is for another kind of machine: {manifest['compatible']}")
    return str(manifest["version"] or "unknown")[:48]


def install(bundle: Path, version: str, seconds: int) -> None:
    """Writes the other slot, and has the next boot try it for `seconds`."""
    _DAMAGE.unlink(missing_ok=True)
    try:
        _run(f"{bundle} was not installed", "rauc", "install", bundle.absolute())
    except RouterError:
        if _DAMAGE.exists():
            raise RouterError(f"{bundle} is damaged or has been altered; nothing was written") from None
        raise
    with bootenv.changing() as env:
        env.trial, env.trial_version = bootenv.other(bootenv.running()), version
        env.trial_seconds = str(seconds)


def before_writing() -> None:
    """RAUC's handler. dm-verity checks only what is read, so all is read before the old slot is given up."""
    _refuse_on_trial()
    try:
        for image in Path(os.environ["RAUC_BUNDLE_MOUNT_POINT"]).iterdir():
            with image.open("rb", buffering=0) as file:
                while file.read(1 << 20):
                    pass
    except OSError:
        _DAMAGE.touch()
        raise
    with bootenv.changing() as env:
        env.slot = bootenv.running()
        env.set_version(bootenv.other(env.slot), "")
        env.forget_trial()


def rollback() -> str:
    """The slot that boots next. It is the running one if the next boot was to leave it."""
    running = bootenv.running()
    other = bootenv.other(running)
    with bootenv.changing() as env:
        if env.trial:
            env.forget_trial()
        elif env.tried == running:
            env.reason = "it was rolled back by hand"
        elif env.slot != running:  # it was chosen from GRUB's menu, or a rollback is pending
            env.slot = running
        elif env.version(other):
            env.slot = other
        else:
            held = "failed its trial" if env.tried else "is empty"
            raise RouterError(f"there is nothing to go back to: slot {other} {held}")
    return env.slot


def reset() -> None:
    _refuse_on_trial()
    with bootenv.changing() as env:
        if env.trial:
            raise RouterError(
                "an upgrade is pending; reboot first, or cancel it with `routelet system rollback`"
            )
        env.reset = "1"


def reboot() -> None:
    _run("cannot reboot", "systemctl", "reboot")
