"""Finds the chains of iptables-legacy that transit must meet. They change without notice."""

import ctypes
import errno
import os
import socket
import struct
from pathlib import Path

from routelet._daemon.kernel.findings import Findings
from routelet._daemon.kernel.nftables import TRANSIT_HOOKS

_GET_INFO, _GET_ENTRIES = 64, 65
_INFO = struct.Struct("32sI5I5III")  # name, hooks in use, where each one's rules start and end, count, size
_ENTRIES = struct.Struct("32sI4x")  # name and size, before the entries
_VERDICT, _DROP = struct.Struct("i"), -1
# A socket's family and level, and the offset of the verdict in the entry that holds a chain's policy.
_PROGRAMS = {
    "ip": ("inet", socket.AF_INET, socket.IPPROTO_IP, 144),
    "ip6": ("inet6", socket.AF_INET6, socket.IPPROTO_IPV6, 200),
}

_libc = ctypes.CDLL(None, use_errno=True)


def find(findings: Findings) -> None:
    """In the calling thread's namespace."""
    for prefix, (family, domain, level, verdict_at) in _PROGRAMS.items():
        try:
            # To ask for a table that is not listed would create it.
            tables = Path(f"/proc/thread-self/net/{prefix}_tables_names").read_bytes().split()
        except FileNotFoundError:
            continue
        except PermissionError:
            findings.warnings.append(
                f"transit bypasses {prefix}tables-legacy, whose tables only root can list"
            )
            continue
        for table in tables:
            with socket.socket(domain, socket.SOCK_DGRAM) as handle:
                hooks = _busy_hooks(handle, level, table, verdict_at)
            for hook in hooks:
                cause = f"{prefix}tables-legacy has a {hook.upper()} chain in its {table.decode()} table"
                findings.divert(cause, family=family)


def _busy_hooks(handle: socket.socket, level: int, table: bytes, verdict_at: int) -> list[str]:
    """Those with a rule, or whose policy is to drop."""
    while True:
        _, used, *offsets, _, size = _INFO.unpack(_ask(handle, level, _GET_INFO, table, _INFO.size))
        try:
            reply = _ask(handle, level, _GET_ENTRIES, _ENTRIES.pack(table, size), _ENTRIES.size + size)
            break
        except OSError as error:
            if error.errno != errno.EAGAIN:  # the table has just been replaced
                raise
    starts, ends = offsets[:5], offsets[5:]

    def drops(hook: int) -> bool:
        return bool(_VERDICT.unpack_from(reply, _ENTRIES.size + ends[hook] + verdict_at)[0] == _DROP)

    return [name for n, name in TRANSIT_HOOKS.items() if used >> n & 1 and (starts[n] != ends[n] or drops(n))]


def _ask(handle: socket.socket, level: int, option: int, question: bytes, size: int) -> bytes:
    """getsockopt(2), with a buffer that carries the question in, as Python's cannot."""
    buffer, length = ctypes.create_string_buffer(question, size), ctypes.c_uint(size)
    if _libc.getsockopt(handle.fileno(), level, option, buffer, ctypes.byref(length)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return buffer.raw
