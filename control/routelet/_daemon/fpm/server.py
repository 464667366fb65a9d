"""Keeps a listener in each namespace that a zebra may run in, as VRFs come and go."""

import threading
from typing import TYPE_CHECKING

from routelet._daemon.fpm.listener import Listener
from routelet._daemon.fpm.site import Site, TwinSite
from routelet._daemon.kernel import Kernel
from routelet._engine.engine import Engine
from routelet.config import Fpm
from routelet.model import FpmStatus, MachineError

if TYPE_CHECKING:
    from routelet._daemon.kernel.namespace import Namespace

_FOLLOW_SECONDS = 1.0  # zebra itself tries again every three


class FpmServer:
    """Without `settings` it does nothing."""

    def __init__(self, engine: Engine, kernel: Kernel, settings: Fpm | None) -> None:
        self._engine = engine
        self._settings = settings
        self._kernel = kernel
        self._listeners: dict[Namespace | None, Listener] = {}
        self._failures: list[MachineError] = []
        self._closing = threading.Event()
        self._follower = threading.Thread(target=self._follow, args=[settings], name="fpm-vrfs", daemon=True)

    def start(self) -> None:
        if not self._settings:
            return
        if not self._kernel.namespaces():
            self._listeners[None] = Listener(self._engine, self._settings, Site(self._engine))
            return
        self._match(self._settings)
        if self._failures:
            raise self._failures[0]
        self._follower.start()

    def close(self) -> None:
        self._closing.set()
        if self._follower.is_alive():
            self._follower.join()
        for listener in self._listeners.values():
            listener.close()

    def withdraw(self) -> None:
        """After `close`: deletes the routes that its zebras gave."""
        while self._listeners:
            self._listeners.popitem()[1].withdraw()

    def status(self) -> tuple[FpmStatus, ...]:
        return tuple(listener.status() for listener in self._listeners.copy().values())

    def warnings(self) -> tuple[str, ...]:
        warnings = (
            warning for listener in self._listeners.copy().values() for warning in listener.warnings()
        )
        return (*map(str, self._failures), *warnings)

    def _follow(self, settings: Fpm) -> None:
        while not self._closing.wait(_FOLLOW_SECONDS):
            self._match(settings)

    def _match(self, settings: Fpm) -> None:
        namespaces = self._kernel.namespaces()
        for gone in self._listeners.keys() - namespaces:
            listener = self._listeners.pop(gone)
            listener.close()
            listener.withdraw()
        failures = []
        for namespace in namespaces:
            if namespace not in self._listeners:
                try:
                    site = TwinSite(self._engine, self._kernel, namespace)
                    self._listeners[namespace] = Listener(self._engine, settings, site)
                except MachineError as error:
                    failures.append(error)
        self._failures = failures
