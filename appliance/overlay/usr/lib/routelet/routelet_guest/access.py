"""The ways in: the host's keys, and the one user's home, keys and password."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from routelet_guest import notices, places
from routelet_guest.system import read, run, update, write


def prepare() -> None:
    # First, since until then the console asks for no password, and what follows can fail.
    if hashed := read(places.PASSWORD).strip():
        _set_hash(hashed)
    for kind in ("ed25519", "ecdsa"):
        if not (key := places.HOST_KEYS / f"ssh_host_{kind}_key").exists():
            with TemporaryDirectory() as scratch:
                run("ssh-keygen", "-q", "-t", kind, "-N", "", "-C", "", "-f", f"{scratch}/key")
                write(key.with_suffix(".pub"), read(Path(scratch, "key.pub")))
                write(key, read(Path(scratch, "key")), 0o600)
    for directory in (places.HOME, places.AUTHORIZED_KEYS.parent, places.SCRIPTS):
        directory.mkdir(parents=True, exist_ok=True)
        shutil.chown(directory, places.USER, places.USER)


def authorise(keys: Sequence[str]) -> None:
    lines = [*read(places.AUTHORIZED_KEYS).splitlines(), *keys]
    write(places.AUTHORIZED_KEYS, "".join(f"{line}\n" for line in dict.fromkeys(lines)), 0o600)
    shutil.chown(places.AUTHORIZED_KEYS, places.USER, places.USER)


def allow_ssh_passwords(allowed: bool) -> None:
    write(places.SSH_PASSWORDS, f"PasswordAuthentication {'yes' if allowed else 'no'}\n")


def set_password(password: str) -> None:
    """As with cloud-init, one that looks like a hash is taken for one."""
    if password == places.LOCKED or (password.startswith("$") and password.count("$") >= 3):
        _set_hash(password)
    else:
        run("chpasswd", stdin=f"{places.USER}:{password}\n")
    remember_password()


def _set_hash(hashed: str) -> None:
    run("chpasswd", "--encrypted", stdin=f"{places.USER}:{hashed}\n")


def _current_hash() -> str:
    entries = (line.split(":") for line in read(Path("/etc/shadow")).splitlines())
    return next(entry[1] for entry in entries if entry[0] == places.USER)


def close_console() -> None:
    """Once there is a key, the console no longer takes the empty password."""
    if not _current_hash() and re.search(r"(?m)^\s*[^#\s]", read(places.AUTHORIZED_KEYS)):
        _set_hash(places.LOCKED)
        write(places.PASSWORD, places.LOCKED, 0o600)


def remember_password() -> None:
    """/etc/shadow is lost at a reboot, with the rest of the root."""
    close_console()
    update(places.PASSWORD, _current_hash(), 0o600)
    notices.update_console()
