"""Who is at the other end of a loopback connection. FPM itself has no authentication."""

import os
import pwd
import socket
import struct
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from routelet import _netns


def trusted_users() -> set[int]:
    users = {0, os.geteuid()}
    with suppress(KeyError):
        users.add(pwd.getpwnam("frr").pw_uid)
    return users


def peer_user(connection: socket.socket, netns: str | None) -> int | None:
    """The user whose socket is connected to this one, or None if it has been closed."""
    theirs, ours = _spellings(*connection.getpeername()[:2]), _spellings(*connection.getsockname()[:2])
    with _netns.entered(netns):
        tables = [path.read_text() for path in Path("/proc/thread-self/net").glob("tcp*")]
    for line in (line for table in tables for line in table.splitlines()[1:]):
        _, local, remote, _, _, _, _, user, _, inode, *_ = line.split()
        # A socket that its process has closed has no inode, and is listed as root's.
        if local in theirs and remote in ours and inode != "0":
            return int(user)
    return None


def _spellings(host: str, port: int) -> set[str]:
    """As /proc/net/tcp and tcp6 write an endpoint: the address is in host-endian words."""
    forms = [ip_address(form).packed for form in ([host] if ":" in host else [host, f"::ffff:{host}"])]
    return {
        "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", form)) + f":{port:04X}"
        for form in forms
    }
