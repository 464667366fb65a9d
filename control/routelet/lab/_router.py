"""A router in a lab."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from routelet._engine import Engine
from routelet.api import Router
from routelet.lab._link import Attachment
from routelet.model import Interface, NotFoundError
from routelet.model._convert import IPInterface

if TYPE_CHECKING:
    from routelet._engine._native import Port


class LabRouter(Router):
    """A `Router` that links can join. It is the same data plane that the daemon runs."""

    def __init__(self, _engine: Engine, _name: str) -> None:
        super().__init__(_engine)
        self._engine = _engine
        self.name = _name

    def at(self, name: str, *addresses: str | IPInterface, **fields: Any) -> Attachment:
        """A new interface, for `Lab.link`. It takes the other fields of an `Interface` as keywords."""
        return Attachment(self, name, {"addresses": addresses, **fields})

    def _attach(self, place: Attachment, port: Port, peer: Attachment) -> None:
        with self._engine.plugged(f"ring:{place._name}", port):
            self.interfaces.add(place._name, port=f"ring:{place._name}", **place._fields)

    def _detach(self, interface: str) -> None:
        self.interfaces.delete(interface)

    def _interface(self, name: str) -> Interface:
        if not (interface := self.interfaces.find(name)):
            raise NotFoundError(f"{self.name} no longer has the interface {name}")
        return interface

    def __repr__(self) -> str:
        return f"<LabRouter {self.name}>"
