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
    def __init__(self, namespace: Namespace, interface: Interface, port: Port) -> None:
        self.interface = interface
        self._port = port
        with ExitStack() as opened:
            self._descriptor = open_tap(interface.name, namespace.name, DescriptorStore()).descriptor
            opened.callback(os.close, self._descriptor)
            mtu = f" mtu {interface.mtu}" if interface.mtu else ""
            namespace.ip(
                *(f"address add {address} dev {interface.name}" for address in interface.addresses),
                f"link set dev {interface.name} address {interface.mac}{mtu} up",
            )
            self._stop = os.eventfd(0, os.EFD_CLOEXEC)
            opened.callback(os.close, self._stop)
            self._thread = threading.Thread(target=self._run, name="tap", daemon=True)
            self._thread.start()
            self._opened = opened.pop_all()

    def set_carrier(self, carrier: bool) -> None:
        with suppress(OSError):  # a program may have deleted the device
            fcntl.ioctl(self._descriptor, _TUNSETCARRIER, struct.pack("i", carrier))

    def close(self) -> None:
        with self._opened:
            os.eventfd_write(self._stop, 1)
            self._thread.join()
            self._port.close()

    def _run(self) -> None:
        poll = select.poll()
        for descriptor in (self._stop, self._descriptor, self._port.arm()):
            poll.register(descriptor, select.POLLIN)
        while self._stop not in (ready := dict(poll.poll())):
            if ready.get(self._descriptor, 0) & select.POLLERR:  # it has been deleted
                return
            with suppress(OSError):  # there is no more
                for _ in range(_BURST):
                    self._port.send(os.read(self._descriptor, _LONGEST_FRAME)[len(_NO_OFFLOADS) :])
            for _ in range(_BURST):
                if not (frame := self._port.receive()):
                    break
                with suppress(OSError):  # the device is down
                    os.write(self._descriptor, _NO_OFFLOADS + frame)
            self._port.arm()
