"""The API socket that `routelet` finds inside a lab's node.

The router runs in the lab's process, to which a device or a namespace of any name is the machine's own.
"""

import socket
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from routelet._daemon.api_server import ApiServer
from routelet._engine.engine import Engine
from routelet._protocol import Change
from routelet.model import InvalidError, Status

Placing = Callable[[Sequence[Change]], AbstractContextManager[list[Change]]]


class NodeApi(ApiServer):
    """`placing` gives the changes' VRFs namespaces of the lab's, for the time of their commit."""

    def __init__(
        self, listener: socket.socket, engine: Engine, status: Callable[[], Status], placing: Placing
    ) -> None:
        self._placing = placing
        super().__init__(listener, engine, status)

    def _commit(self, changes: Sequence[Change], owner: str, confirm_within: float | None = None) -> object:
        for change in (each for each in changes if each.kind == "interfaces"):
            for port in (change.update.get("port"), *(getattr(each, "port", None) for each in change.values)):
                if port and not str(port).startswith("ring:"):
                    raise InvalidError(f"{port} would be the machine's; a node's ports are its links", "port")
        with self._placing(changes) as placed:
            return super()._commit(placed, owner, confirm_within)
