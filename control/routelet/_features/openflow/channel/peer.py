"""The addresses that the channel is to serve, and what has happened at each."""

import logging
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple, Protocol

from routelet.model import ControllerStatus, OpenFlow

if TYPE_CHECKING:
    from routelet._features.openflow.channel.endpoints import Listener, Tls

# The owners of what comes by each kind of connection. A controller's flows go when the switch falls back.
CONTROLLER, CALLER = "controller", "openflow"

_log = logging.getLogger("routelet.openflow")


class Role(IntEnum):
    EQUAL = 1
    MASTER = 2
    SLAVE = 3


class Connection(Protocol):
    """A session, as those who share it see it."""

    peer: "Peer"
    role: Role

    def reasons(self, type: int) -> int: ...
    def offer(self, type: int, data: bytes) -> None: ...


@dataclass(eq=False)
class Peer:
    """A controller, or if `passive` all who call the listener. The channel's thread keeps its counts."""

    address: str
    passive: bool
    is_retired: bool = False  # set under the writer's lock, after which nothing that it sends takes effect
    sessions: set[Connection] = field(default_factory=set)  # those that have said hello
    connections: int = 0
    received: int = 0
    refused: int = 0
    packet_ins: int = 0
    lost_packet_ins: int = 0
    error: str | None = None

    def admit(self, session: Connection) -> None:
        self.sessions.add(session)
        self.connections += 1
        if not self.passive:
            self.error = None
            _log.info("the controller %s is connected", self.address)

    def fail(self, why: str) -> None:
        if why != self.error:
            who = "a caller at" if self.passive else "the controller"
            _log.warning("%s %s is not connected: %s", who, self.address, why)
        self.error = why

    def status(self) -> ControllerStatus:
        roles = [session.role for session in self.sessions.copy()]
        highest = (role.name.lower() for role in (Role.MASTER, Role.EQUAL, Role.SLAVE) if role in roles)
        return ControllerStatus(
            address=self.address,
            passive=self.passive,
            connected=len(roles),
            role=next(highest, None),
            connections=self.connections,
            received=self.received,
            refused=self.refused,
            packet_ins=self.packet_ins,
            lost_packet_ins=self.lost_packet_ins,
            error=self.error,
        )


class Plan(NamedTuple):
    """Settings, with what has been opened for them. A connection lasts while its `Peer` is in the plan."""

    settings: OpenFlow
    peers: tuple[Peer, ...] = ()
    listener: "Listener | None" = None
    tls: "Tls | None" = None
