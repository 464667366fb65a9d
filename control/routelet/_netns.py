"""Entering a named network namespace, on the calling thread only."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path

DIRECTORY = Path("/run/netns")
_CLONE_NEWNET = 0x4000_0000
_libc = ctypes.CDLL(None, use_errno=True)


def _setns(descriptor: int) -> None:
    if _libc.setns(descriptor, _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def entered(name: str | None) -> Iterator[None]:
    """Sockets, TAPs and sysctls opened in this block stay in the namespace. None is the present one."""
    if name is None:
        yield
        return
    with Path("/proc/thread-self/ns/net").open("rb") as home, (DIRECTORY / name).open("rb") as target:
        _setns(target.fileno())
        try:
            yield
        finally:
            _setns(home.fileno())
