"""sFlow's settings, and its datagrams."""

from typing import Unpack, cast

from routelet._protocol import Backend, Change
from routelet.api._collections import Submit
from routelet.model import Sflow
from routelet.model._closing import Closing
from routelet.model._keywords import SflowFields, spelled_out


class SflowChanges:
    """The changes that sFlow takes."""

    def __init__(self, _submit: Submit) -> None:
        self._submit = _submit

    @spelled_out
    def set(self, **fields: Unpack[SflowFields]) -> None:
        """Changes these fields of `Sflow`, and keeps the others. To turn it on takes `collectors`."""
        self._submit(Change("set", "sflow", update=fields))

    def off(self) -> None:
        """Stops it, and forgets its settings."""
        self._submit(Change("flush", "sflow"))


class SflowDatagrams(Closing):
    """The UDP payloads that the agent has made since `Router.sflow.datagrams` returned this."""

    def __init__(self, _backend: Backend) -> None:
        self._stream = _backend.open("sflow", {})

    def read(self, timeout: float | None = 0) -> list[bytes]:
        """Those that have not been read. If there are none, it waits up to `timeout` seconds for some."""
        return [*(self._stream.exchange(None, timeout) or ())]

    def close(self) -> None:
        self._stream.close()


class SflowControl(SflowChanges):
    """The router's sFlow agent."""

    def __init__(self, _submit: Submit, _backend: Backend) -> None:
        super().__init__(_submit)
        self._backend = _backend

    def get(self) -> Sflow | None:
        """The settings, or None if it is off."""
        return cast(Sflow | None, next(iter(self._backend.select("sflow", {})), None))

    def datagrams(self) -> SflowDatagrams:
        """Starts keeping copies of what the collectors get. A lab's router sends them nowhere else."""
        return SflowDatagrams(self._backend)
