"""Logs which device the `gpu` engine has taken, and when it falls back to the CPU."""

import logging

from routelet._daemon.stream_reader import StreamReader
from routelet._engine.engine import Engine

_PERIOD = 1.0  # between looks at a device that works; without one, the thread sleeps until a table changes

_log = logging.getLogger(__name__)


class GpuLog(StreamReader):
    def __init__(self, engine: Engine) -> None:
        super().__init__("gpu", engine, "events", {"kinds": ["table"], "limit": 1})

    def _run(self) -> None:
        told = None
        while not self._stream.closed:
            with self._engine.locked() as core:
                gpu, warnings = core.extensions["gpu"].status()["gpu"], [*core.extensions["gpu"].warnings()]
            if gpu and told != (gpu.device, gpu.error):
                if not gpu.error:
                    _log.info("the gpu engine uses %s", gpu.device)
                for warning in warnings:
                    _log.warning("%s", warning)
            told = gpu and (gpu.device, gpu.error)
            self._stream.exchange(None, _PERIOD if gpu and not gpu.error else None)


SERVICES = {"gpu": GpuLog}
