"""A twin's TAP or TUN: made anew, or taken over from the last daemon."""

import fcntl
import os
import socket
import struct
from pathlib import Path
from typing import NamedTuple

from routelet import _netns
from routelet._daemon.systemd import DescriptorStore

_TUNSETIFF, _TUNGETIFF, _TUNGETDEVNETNS = 0x4004_54CA, 0x8004_54D2, 0x54E3
_IFF_TUN, _IFF_TAP, _IFF_NO_PI, _IFF_VNET_HDR, _IFF_TUN_EXCL = 0x0001, 0x0002, 0x1000, 0x4000, 0x8000
_REQUEST = struct.Struct("16sH22x")  # struct ifreq: a name and flags


class Tap(NamedTuple):
    descriptor: int
    ifindex: int
    key: str  # in the store
    is_tun: bool


def open_tap(name: str, netns: str | None, store: DescriptorStore, *, is_tun: bool = False) -> Tap:
    mode = _IFF_TUN if is_tun else _IFF_TAP | _IFF_VNET_HDR
    key = f"twin/{netns or ''}/{name}"
    with _netns.entered(netns):
        descriptor = store.take(key)
        if descriptor is not None:
            if _is_still(descriptor, name, mode):
                return Tap(descriptor, socket.if_nametoindex(name), key, is_tun)
            store.remove(key)
            os.close(descriptor)
        descriptor = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        try:
            flags = mode | _IFF_NO_PI | _IFF_TUN_EXCL
            fcntl.ioctl(descriptor, _TUNSETIFF, _REQUEST.pack(name.encode(), flags))
            tap = Tap(descriptor, socket.if_nametoindex(name), key, is_tun)
        except OSError:
            os.close(descriptor)
            raise
    store.put(key, descriptor)
    return tap


def _is_still(descriptor: int, name: str, mode: int) -> bool:
    """While no daemon ran, the device may have been deleted, renamed or moved to another namespace."""
    try:
        present, flags = _REQUEST.unpack(fcntl.ioctl(descriptor, _TUNGETIFF, bytes(_REQUEST.size)))
        with os.fdopen(fcntl.ioctl(descriptor, _TUNGETDEVNETNS), "rb") as home:
            here = os.path.samestat(os.fstat(home.fileno()), Path("/proc/thread-self/ns/net").stat())
    except OSError:
        return False
    return here and bool(flags & mode and present.partition(b"\0")[0] == name.encode())
