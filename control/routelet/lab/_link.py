"""Links, and the places on nodes that they join."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from routelet.lab._clock import Clock
from routelet.model import Interface

if TYPE_CHECKING:
    from routelet._engine._native import Port, Wire


class Node(Protocol):
    name: str

    def _attach(self, place: Attachment, port: Port, peer: Attachment) -> None: ...

    def _detach(self, interface: str) -> None: ...

    def _interface(self, name: str) -> Interface: ...


@dataclass(frozen=True)
class Attachment:
    """An interface that a node is to have, for `Lab.link`. Get one from the node's `at`."""

    _node: Node
    _name: str
    _fields: Mapping[str, Any]

    def __str__(self) -> str:
        return f"{self._node.name}.{self._name}"


class Link:
    """A cable. While it is down, neither end has carrier."""

    def __init__(self, _clock: Clock, _wire: Wire, _ends: tuple[Attachment, Attachment]) -> None:
        self._clock, self._wire, self._ends = _clock, _wire, _ends

    def down(self) -> None:
        self._set(up=False)

    def up(self) -> None:
        self._set(up=True)

    def _set(self, *, up: bool) -> None:
        self._wire.set_up(up)
        self._clock.settle()

    def __repr__(self) -> str:
        return f"<Link {self._ends[0]} {self._ends[1]}>"
