"""Gives the router what other programs have done in the kernel, as the owner "kernel"."""

import itertools
import logging
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from routelet._daemon.kernel.findings import Findings
from routelet._engine.engine import Engine
from routelet._protocol import Change, RouteBatch
from routelet.model import Address, Interface, InvalidError, Neighbour, Route, RouterError, Rule

_OWNER = "kernel"
_MOST_REFUSALS = 16  # each of which costs a transaction

_log = logging.getLogger(__name__)


class Imports:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._last: dict[str, list[Any]] = {}
        self._committer: threading.Thread | None = None

    def committing(self) -> bool:
        """Whether the commit that this thread is being told of is our own."""
        return self._committer is threading.current_thread()

    def set_interface(self, name: str, fields: Mapping[str, object], warnings: list[str]) -> None:
        words = ", ".join(f"{key} = {value}" for key, value in fields.items())
        if error := self._commit(Change("set", "interfaces", where={"name": name}, update=fields)):
            warnings.append(f"a change to the twin {name} ({words}) is undone: {error}")
        else:
            _log.info("%s takes %s from its twin", name, words)

    def sync_macvlans(self, found: Mapping[str, Mapping[str, Any]], warnings: list[str]) -> bool:
        """`found` has the fields of each. Returns whether any came or went."""
        with self._engine.locked() as core:
            links = core.state.links
        held = {name: link.value.parent for name, link in links.items() if link.imported}
        gone = [name for name, parent in held.items() if found.get(name, {}).get("parent") != parent]
        changed = bool(gone) and not self._commit(
            *(Change("flush", "interfaces", where={"name": n}) for n in gone)
        )
        for name in found.keys() - held.keys():
            try:
                error = self._commit(Change("add", "interfaces", [Interface(name=name, **found[name])]))
            except InvalidError as invalid:
                error = invalid
            if error:
                warnings.append(f"the macvlan {name} is not imported, and its frames are dropped: {error}")
            changed |= not error
        return changed

    def sync(self, kind: str, found: Iterable[Sequence[Any]], findings: Findings) -> None:
        """Leaves the router with the values `found` in each namespace. One that it refuses is diverted."""
        values = [value for namespace in found for value in namespace]
        where = {"owner": _OWNER} | ({"table": "all"} if kind == "routes" else {})
        if values == self._last.get(kind, []) and self._engine.count(kind, where) == len(values):
            return
        for refusals in itertools.count():
            # A value may be giving way to a diversion, which must be there first.
            self._engine.slow_path.divert(kind, findings.diversions, keep_old=True)
            batch = RouteBatch.of(values) if kind == "routes" else values
            if not (error := self._commit(Change("sync", kind, batch, export=False))):
                self._last[kind] = values
                return
            if error.index is None or not values or refusals == _MOST_REFUSALS:
                findings.divert(f"the kernel's {kind} are not imported: {error}")
                return
            refused = values.pop(error.index)
            findings.divert(f"the kernel's {refused!r} is not imported: {error}", **_reach(refused))

    def _commit(self, *changes: Change) -> RouterError | None:
        self._committer = threading.current_thread()
        try:
            self._engine.commit(changes, _OWNER)
        except RouterError as error:
            return error
        finally:
            self._committer = None
        return None


def _reach(value: Address | Neighbour | Route | Rule) -> dict[str, Any]:
    """Selectors for all the traffic that it may bear on."""
    if isinstance(value, Address):
        return {"dst": value.address.network}
    if isinstance(value, Neighbour):
        return {"oif": value.dev}
    return {"dst": value.dst} if isinstance(value, Route) else {"family": value.family}
