"""The ways in: the host's keys, and the one user's home, keys and password."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from routelet_guest import notices, places
from routelet_guest.system import read, run, update, write


def prepare() -> None:
    for kind in ("ed25519", "ecdsa"):
        if not (key := places.HOST_KEYS / f"ssh_host_{kind}_key").exists():
            with TemporaryDirectory() as scratch:
                run("ssh-keygen", "-q", "-t", kind, "-N", "", "-C", "", "-f", f"{scratch}/key")
                write(key.with_suffix(".pub"), read(Path(scratch, "key.pub")))
                write(key, read(Path(scratch, "key")), 0o600)
    for directory in (places.HOME, places.AUTHORIZED_KEYS.parent, places.SCRIPTS):
        directory.mkdir(parents=True, exist_ok=True)
        shutil.chown(directory, places.USER, places.USER)
    if hashed := read(places.PASSWORD).strip():
        run("chpasswd", "--encrypted", stdin=f"{places.USER}:{hashed}\n")


def authorise(keys: Sequence[str]) -> None:
    lines = [*read(places.AUTHORIZED_KEYS).splitlines(), *keys]
    write(places.AUTHORIZED_KEYS, "".join(f"{line}\n" for line in dict.fromkeys(lines)), 0o600)
    shutil.chown(places.AUTHORIZED_KEYS, places.USER, places.USER)


def set_password(password: str) -> None:
    """As with cloud-init, one that looks like a hash is taken for one."""
    is_hashed = password.startswith("$") and password.count("$") >= 3
    run("chpasswd", *["--encrypted"] * is_hashed, stdin=f"{places.USER}:{password}\n")
    remember_password()


def remember_password() -> None:
    """/etc/shadow is lost at a reboot, with the rest of the root."""
    entries = (line.split(":") for line in read(Path("/etc/shadow")).splitlines())
    hashed = next(entry[1] for entry in entries if entry[0] == places.USER)
    update(places.PASSWORD, hashed, 0o600)
    notices.update_console()
