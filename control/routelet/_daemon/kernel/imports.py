"""Gives the router what other programs have put in the kernel, as the owner "kernel"."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

from routelet._engine import Engine
from routelet._protocol import Change, RouteBatch
from routelet.model import RouterError

_OWNER = "kernel"


class Imports:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._last: dict[str, list[Any]] = {}
        self._committer: threading.Thread | None = None

    def committing(self) -> bool:
        """Whether the commit that this thread is being told of is our own."""
        return self._committer is threading.current_thread()

    def sync(self, kind: str, found: Iterable[Sequence[Any]], warnings: list[str]) -> None:
        """Leaves the router with the values `found` in each namespace. One that it refuses is left out."""
        values = [value for namespace in found for value in namespace]
        where = {"owner": _OWNER} | ({"table": "all"} if kind == "routes" else {})
        if values == self._last.get(kind, []) and self._engine.count(kind, where) == len(values):
            return
        while error := self._commit(kind, values):
            if error.index is None or not values:
                warnings.append(f"the kernel's {kind} are not imported: {error}")
                return
            warnings.append(f"the kernel's {values.pop(error.index)!r} is not imported: {error}")
        self._last[kind] = values

    def _commit(self, kind: str, values: list[Any]) -> RouterError | None:
        change = Change("sync", kind, RouteBatch.of(values) if kind == "routes" else values, export=False)
        self._committer = threading.current_thread()
        try:
            self._engine.commit([change], _OWNER)
        except RouterError as error:
            return error
        finally:
            self._committer = None
        return None
