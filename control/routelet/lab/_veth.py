"""Makes a topology file's links act as veths do: `ip link set DEV down` at either end takes the carrier."""

import fcntl
import os
import select
import socket
import struct
import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress

from routelet._testbed import Namespace
from routelet.lab._link import Link

_RTMGRP_LINK, _SIOCGIFFLAGS, _IFF_UP = 1, 0x8913, 1
_IFREQ = struct.Struct("16sH22x")


class VethWatcher:
    """A thread that reads the devices' states whenever the kernel says that one has changed."""

    def __init__(self, links: Iterable[Link], namespaces: Mapping[str, Namespace]) -> None:
        self._links = [*links]
        self._sockets: dict[str, socket.socket] = {}  # by node
        with ExitStack() as opened:
            for node, namespace in namespaces.items():
                self._sockets[node] = opened.enter_context(
                    namespace.socket(socket.AF_NETLINK, socket.SOCK_RAW)
                )
                self._sockets[node].bind((0, _RTMGRP_LINK))
            self._follow()
            self._alarm = os.eventfd(0, os.EFD_CLOEXEC)
            opened.callback(os.close, self._alarm)
            self._thread = threading.Thread(target=self._run, name="veths", daemon=True)
            self._thread.start()
            self._opened = opened.pop_all()

    def close(self) -> None:
        with self._opened:
            os.eventfd_write(self._alarm, 1)
            self._thread.join()

    def _run(self) -> None:
        poll = select.poll()
        for descriptor in (self._alarm, *map(socket.socket.fileno, self._sockets.values())):
            poll.register(descriptor, select.POLLIN)
        while self._alarm not in dict(poll.poll()):
            for each in self._sockets.values():
                with suppress(OSError):  # there is no more
                    while each.recv(1, socket.MSG_DONTWAIT):
                        pass
            self._follow()

    def _follow(self) -> None:
        for link in self._links:
            link._set_lowered(any(self._is_down(end.node.name, end.name) for end in link.ends))

    def _is_down(self, node: str, device: str) -> bool:
        """False for a switch's port, and for a device that has left the node's namespace."""
        with suppress(KeyError, OSError):
            answer = fcntl.ioctl(self._sockets[node], _SIOCGIFFLAGS, _IFREQ.pack(device.encode(), 0))
            return not _IFREQ.unpack(answer)[1] & _IFF_UP
        return False
