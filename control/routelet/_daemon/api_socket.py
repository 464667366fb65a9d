"""The place in the file system of the API's socket, and of any other that is as private."""

import grp
import os
import pwd
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from routelet.model import InUseError, MachineError

_CREDENTIALS = struct.Struct("iII")  # struct ucred


@contextmanager
def listening(
    name: str, group: str | None, purpose: str = "API", elsewhere: str = "name another with --socket"
) -> Iterator[socket.socket]:
    """A socket that its owner and `group` may use. Whatever is made for it is removed afterwards."""
    path, gid = Path(name), _gid(group)
    with ExitStack() as made:
        listener = made.enter_context(socket.socket(socket.AF_UNIX))
        try:
            _make_directories(path, made)
            _remove_stale(path, elsewhere)
            listener.bind(name)
            made.callback(_remove_own, path, path.lstat())
            path.chmod(0o660)
            os.chown(path, -1, gid)
            listener.listen()  # last, since until now nobody can connect, whatever the mode
        except OSError as error:
            cure = f"run as root, or {elsewhere}" if isinstance(error, PermissionError) else elsewhere
            raise MachineError(
                f"cannot make the {purpose} socket {name}: {error.strerror or error}; {cure}"
            ) from None
        yield listener


def uid_of(client: socket.socket) -> int:
    """Who is calling, by the kernel's word and not by its own."""
    _, uid, _ = _CREDENTIALS.unpack(
        client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    )
    return int(uid)


def user_name(uid: int) -> str:
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return str(uid)


def _gid(group: str | None) -> int:
    try:
        gid = grp.getgrnam(group).gr_gid if group else -1
    except KeyError:
        raise MachineError(f"there is no group {group}; make it with groupadd", "api.group") from None
    if group and os.geteuid() and gid not in (os.getegid(), *os.getgroups()):
        raise MachineError(f"this user is not in the group {group}; join it, or run as root", "api.group")
    return gid


def _make_directories(path: Path, made: ExitStack) -> None:
    for directory in reversed(path.parents):
        if not directory.exists():
            directory.mkdir()
            made.callback(_remove_if_empty, directory)
            directory.chmod(0o755)


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def _remove_stale(path: Path, elsewhere: str) -> None:
    if not os.path.lexists(path):
        return
    if not path.is_socket():
        raise InUseError(f"{path} exists and is not a socket; remove it, or {elsewhere}")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            with suppress(BlockingIOError):  # a full backlog is a sign of life too
                probe.connect(str(path))
        except ConnectionRefusedError:
            path.unlink()
            return
    raise InUseError(f"a router is already running on the socket {path}; stop it, or {elsewhere}")


def _remove_own(path: Path, ours: os.stat_result) -> None:
    with suppress(OSError):
        if os.path.samestat(path.lstat(), ours):
            path.unlink()
