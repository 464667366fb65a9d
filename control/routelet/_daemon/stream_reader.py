"""The base of the daemon's services that read one of the engine's streams on a thread of their own."""

import threading
from abc import ABC, abstractmethod

from routelet._engine.engine import Engine
from routelet._protocol import Where


class StreamReader(ABC):
    """Its thread starts at once, so a subclass sets its own attributes before it calls `__init__`."""

    def __init__(self, name: str, engine: Engine, kind: str, arguments: Where) -> None:
        self._engine, self._stream = engine, engine.open(kind, arguments)
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stream.close()
        self._thread.join()

    @abstractmethod
    def _run(self) -> None:
        """Returns once the stream has closed."""
