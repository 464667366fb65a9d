"""The OpenFlow channel's settings."""

from typing import Unpack, cast

from routelet._protocol import Backend, Change
from routelet.api._collections import Submit
from routelet.model import OpenFlow
from routelet.model._keywords import OpenFlowFields, spelled_out


class OpenFlowChanges:
    """The changes that the OpenFlow channel takes."""

    def __init__(self, _submit: Submit) -> None:
        self._submit = _submit

    @spelled_out
    def set(self, **fields: Unpack[OpenFlowFields]) -> None:
        """Changes these fields of `OpenFlow`, and keeps the others."""
        self._submit(Change("set", "openflow", update=fields))

    def off(self) -> None:
        """Disconnects every controller, and forgets the settings."""
        self._submit(Change("flush", "openflow"))


class OpenFlowControl(OpenFlowChanges):
    """How controllers reach the router's switch."""

    def __init__(self, _submit: Submit, _backend: Backend) -> None:
        super().__init__(_submit)
        self._backend = _backend

    def get(self) -> OpenFlow | None:
        """The settings, or None if there are none."""
        return cast(OpenFlow | None, next(iter(self._backend.select("openflow", {})), None))
