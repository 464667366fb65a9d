"""Entering a network namespace, on the calling thread only."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

DIRECTORY = Path("/run/netns")
_PRESENT = Path("/proc/thread-self/ns/net")
_CLONE_NEWPID, _CLONE_NEWNET = 0x2000_0000, 0x4000_0000
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def _coming_back() -> Iterator[None]:
    with _PRESENT.open("rb") as home:
        try:
            yield
        finally:
            if not os.path.samestat(os.fstat(home.fileno()), _PRESENT.stat()):
                _check(_libc.setns(home.fileno(), _CLONE_NEWNET))


def create() -> BinaryIO:
    """A namespace with no name, which goes when this file and its sockets are closed."""
    with _coming_back():
        _check(_libc.unshare(_CLONE_NEWNET))
        return _PRESENT.open("rb")


@contextlib.contextmanager
def inside(namespace: BinaryIO) -> Iterator[None]:
    with _coming_back():
        _check(_libc.setns(namespace.fileno(), _CLONE_NEWNET))
        yield


@contextlib.contextmanager
def entered(name: str | None) -> Iterator[None]:
    """Sockets, TAPs and sysctls opened in this block stay in the namespace. None is the present one."""
    if name is None:
        yield
        return
    with (DIRECTORY / name).open("rb") as namespace, inside(namespace):
        yield


@contextlib.contextmanager
def children_beside(pid: int) -> Iterator[None]:
    """Programs that the calling thread starts in this block are in that process's PID namespace."""
    with Path("/proc/self/ns/pid").open("rb") as home, Path(f"/proc/{pid}/ns/pid").open("rb") as theirs:
        _check(_libc.setns(theirs.fileno(), _CLONE_NEWPID))
        try:
            yield
        finally:
            _check(_libc.setns(home.fileno(), _CLONE_NEWPID))
