"""Logs which device the `gpu` engine has taken, and when it falls back to the CPU."""

import logging
import threading

from routelet._engine.engine import Engine

_PERIOD = 1.0  # between looks at a device that works; without one, the thread sleeps until a table changes

_log = logging.getLogger(__name__)


class GpuLog:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._events = engine.open("events", {"kinds": ["table"], "limit": 1})
        self._thread = threading.Thread(target=self._follow, name="gpu", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._events.close()
        self._thread.join()

    def _follow(self) -> None:
        told = None
        while not self._events.closed:
            with self._engine.locked() as core:
                gpu, warnings = core.extensions["gpu"].status()["gpu"], [*core.extensions["gpu"].warnings()]
            if gpu and told != (gpu.device, gpu.error):
                if not gpu.error:
                    _log.info("the gpu engine uses %s", gpu.device)
                for warning in warnings:
                    _log.warning("%s", warning)
            told = gpu and (gpu.device, gpu.error)
            self._events.exchange(None, _PERIOD if gpu and not gpu.error else None)


SERVICES = {"gpu": GpuLog}
