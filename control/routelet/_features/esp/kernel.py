"""Follows the kernel's states and policies for the router's xfrm interfaces, on a thread of its own."""

import contextlib
import logging
import os
import select
import threading
from collections.abc import Set

from routelet import _netns
from routelet._daemon.kernel.netlink import Netlink
from routelet._daemon.systemd import DescriptorStore
from routelet._engine.engine import Engine
from routelet._features.esp import kernel_tables
from routelet._features.esp.engine import extension
from routelet._features.esp.kernel_mirror import Mirror, clash, withdraw
from routelet.model import ExistsError

_RETRY_SECONDS = 2
_MOST_WARNINGS = 10
_KINDS = frozenset(("interfaces", "xfrm_states", "xfrm_policies"))

_log = logging.getLogger(__name__)


class XfrmFollower:
    """While the router has no xfrm interface, it sleeps and has no netlink socket."""

    def __init__(self, engine: Engine, netns: str | None, _: DescriptorStore) -> None:
        self._engine, self._netns = engine, netns
        self.warnings: tuple[str, ...] = ()  # other threads read it, so it is replaced and never changed
        self._mirror: Mirror | None = None
        self._thread = threading.Thread(target=self._run, name="xfrm", daemon=True)
        self._stopping = threading.Event()
        self._lock = threading.Lock()  # a late commit must not write to the descriptor's next owner
        self._wake = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        with engine.locked() as core:
            self._esp = extension(core)

    def start(self) -> None:
        self._engine.watch(self._committed)
        self._esp.follower = self
        if not self._step(committed=True):
            os.eventfd_write(self._wake, 1)
        self._thread.start()

    def close(self) -> None:
        """The kernel keeps its states, which are the IKE daemon's to delete."""
        with self._lock:
            self._stopping.set()
        os.eventfd_write(self._wake, 1)
        if self._thread.is_alive():
            self._thread.join()
        self._esp.follower = None
        if self._mirror:
            self._mirror.tables.close()
        os.close(self._wake)

    def check(self, if_ids: Set[int]) -> None:
        """Of interfaces that are being added."""
        with _netns.entered(self._netns), contextlib.closing(Netlink()) as netlink:
            devices = kernel_tables.devices(netlink)
        for if_id in devices.keys() & if_ids:
            raise ExistsError(clash(if_id, devices[if_id]), "if_id")

    def _committed(self, kinds: frozenset[str]) -> None:
        if kinds & _KINDS and threading.current_thread() is not self._thread:
            with self._lock:
                if not self._stopping.is_set():
                    os.eventfd_write(self._wake, 1)

    def _run(self) -> None:
        while True:
            poll = select.poll()
            for each in (self._wake, *(self._mirror.descriptors if self._mirror else ())):
                poll.register(each, select.POLLIN)
            timeout = self._mirror.timeout() if self._mirror else None
            if committed := self._wake in dict(poll.poll(timeout and 1000 * timeout)):
                os.eventfd_read(self._wake)
            if self._stopping.is_set():
                return
            if not self._step(committed=committed):
                self._stopping.wait(_RETRY_SECONDS)
                os.eventfd_write(self._wake, 1)

    def _step(self, *, committed: bool) -> bool:
        """Returns whether it succeeded."""
        try:
            if committed:
                self._follow_interfaces()
            if self._mirror:
                self._mirror.step()
        except Exception as error:  # without this thread, the tunnels would stop unexplained
            if self._mirror:
                self._mirror.tables.is_stale = True
            self._report([f"the router is not following the kernel's IPsec states: {error!r}"])
            return False
        self._report([*self._mirror.warnings] if self._mirror else [])
        return True

    def _report(self, warnings: list[str]) -> None:
        if (more := len(warnings) - _MOST_WARNINGS) > 1:
            warnings[_MOST_WARNINGS:] = [f"there are {more} more such warnings about IPsec"]
        for warning in warnings:
            if warning not in self.warnings:
                _log.warning("%s", warning)
        self.warnings = tuple(warnings)

    def _follow_interfaces(self) -> None:
        with self._engine.locked() as core:
            values = (link.value for link in core.state.links.values())
            interfaces = {each.if_id: each.name for each in values if each.if_id}
        if not interfaces:
            if self._mirror:
                self._mirror.tables.close()
            self._mirror = None
            withdraw(self._engine)
        elif self._mirror:
            self._mirror.serve(interfaces)
        else:
            with _netns.entered(self._netns):
                if tables := kernel_tables.open_tables():
                    self._mirror = Mirror(self._engine, tables, interfaces)


FOLLOWERS = {"esp": XfrmFollower}
