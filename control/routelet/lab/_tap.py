"""A namespace host's interface: a TAP, and a thread that moves frames between it and a link."""

import fcntl
import os
import select
import struct
import threading
from contextlib import ExitStack, suppress

from routelet._daemon.kernel.tap import open_tap
from routelet._daemon.systemd import DescriptorStore
from routelet._engine._native import Port
from routelet._testbed import Namespace
from routelet.model import Interface
from routelet.model._link_type import MAX_MTU

_TUNSETCARRIER = 0x4004_54E2
_LONGEST_FRAME = MAX_MTU + 64
_BURST = 64
_NO_OFFLOADS = bytes(10)  # the struct virtio_net_hdr that precedes each frame


class Tap:
    """Whoever holds `lock` may swap `port` for one that wraps it, and must then call `wake`."""

    def __init__(self, namespace: Namespace, interface: Interface, port: Port) -> None:
        self.interface = interface
        self.port, self.lock = port, threading.Lock()
        self._closed = False
        with ExitStack() as opened:
            self._descriptor = open_tap(interface.name, namespace.name, DescriptorStore()).descriptor
            opened.callback(os.close, self._descriptor)
            mtu = f" mtu {interface.mtu}" if interface.mtu else ""
            namespace.ip(
                *(f"address add {address} dev {interface.name}" for address in interface.addresses),
                f"link set dev {interface.name} address {interface.mac}{mtu} up",
            )
            self._alarm = os.eventfd(0, os.EFD_CLOEXEC)
            opened.callback(os.close, self._alarm)
            self._thread = threading.Thread(target=self._run, name="tap", daemon=True)
            self._thread.start()
            self._opened = opened.pop_all()

    def set_carrier(self, carrier: bool) -> None:
        with suppress(OSError):  # a program may have deleted the device
            fcntl.ioctl(self._descriptor, _TUNSETCARRIER, struct.pack("i", carrier))

    def wake(self) -> None:
        """Has the thread ask its port again what to wait on."""
        with self.lock:
            if not self._closed:
                os.eventfd_write(self._alarm, 1)

    def close(self) -> None:
        with self._opened:
            with self.lock:
                self._closed = True
                os.eventfd_write(self._alarm, 1)
            self._thread.join()
            self.port.close()

    def _run(self) -> None:
        while not self._closed:
            poll = select.poll()
            with self.lock:
                self._move_frames()
                for descriptor in (self._alarm, self._descriptor, self.port.arm()):
                    poll.register(descriptor, select.POLLIN)
            ready = dict(poll.poll())
            if ready.get(self._descriptor, 0) & select.POLLERR:  # it has been deleted
                return
            if self._alarm in ready:
                os.eventfd_read(self._alarm)

    def _move_frames(self) -> None:
        with suppress(OSError):  # there is no more
            for _ in range(_BURST):
                self.port.send(os.read(self._descriptor, _LONGEST_FRAME)[len(_NO_OFFLOADS) :])
        for _ in range(_BURST):
            if not (frame := self.port.receive()):
                break
            with suppress(OSError):  # the device is down
                os.write(self._descriptor, _NO_OFFLOADS + frame)
