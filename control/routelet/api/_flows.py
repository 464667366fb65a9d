"""The switch's collections, which take ovs-ofctl's text in place of a value."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

from routelet._protocol import Change
from routelet.api._collections import Changes, Collection, F, Q, V
from routelet.api._synced import Synced
from routelet.model import Flow, Interface, _convert
from routelet.model._flows.text import fields_of, value_of
from routelet.model._value import convert


class SwitchChanges(Changes[V, F, Q]):
    """The changes that the switch's objects take. The first argument may be the text that ovs-ofctl takes."""

    def _where(self, first: object, keywords: dict[str, Any]) -> dict[str, Any]:
        if isinstance(first, self._class) and not keywords:
            return super()._where(first, keywords)
        text = first if isinstance(first, str) else None
        given = super()._where(first, keywords) if text is None else keywords
        return fields_of(
            self._class,
            text,
            given,
            lambda: cast(Sequence[Interface], self._backend.select("interfaces", {})),
        )

    def _value(self, first: object, keywords: dict[str, Any]) -> V:
        if isinstance(first, self._class) and not keywords:
            return first
        return cast(V, value_of(self._class, self._where(first, keywords)))


class FlowChanges(SwitchChanges[Flow, F, Q]):
    """The changes that flows take. `delete` wants just that match, and `flush` takes all that it covers."""

    def sync(self, flows: Iterable[Flow | str]) -> None:
        """Leaves this owner with exactly these flows. Those that are as they were keep their counts."""
        self._submit(Change("sync", self._kind, self._pack(self._values(flows))))

    def _values(self, flows: Iterable[Flow | str]) -> list[Flow]:
        return [self._value(each, {}) for each in convert("flows", _convert.several, flows)]

    def _exact(self) -> Sequence[str]:
        return "match", "table", "priority"


class SwitchCollection(Collection[V, F, Q], SwitchChanges[V, F, Q]):
    """The switch's groups or meters, by id."""


class FlowTables(Collection[Flow, F, Q], FlowChanges[F, Q]):
    """The flows of all the switch's tables. A query's match takes all the flows that it covers."""

    def sync(self, flows: Iterable[Flow | str]) -> Synced[Flow]:  # type: ignore[override]
        """Leaves this owner with exactly these flows, and says what that changed."""
        return self._sync(self._values(flows))
