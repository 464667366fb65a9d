"""The switch as all its controllers share it: who is master, and the messages that nobody asked for."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from routelet._engine.core import Core
from routelet._engine.writer import Writer
from routelet._features.openflow.channel.fail_mode import FailMode
from routelet._features.openflow.channel.multipart import megabits
from routelet._features.openflow.channel.peer import Connection, Role
from routelet._features.openflow.switch import switch_of
from routelet._features.openflow.wire import flows, ports
from routelet._features.openflow.wire.framing import Type
from routelet.model import Flow
from routelet.model._flows.codes import Code

_INVALID_TTL = 2  # a packet-in's reason


class Datapath:
    """One thread uses it. Any other may call `wake`, which must have that thread call `catch_up`."""

    def __init__(self, writer: Writer, fail_mode: FailMode, wake: Callable[[], object]) -> None:
        self.id = 0
        self.drops_fragments = False
        self.sessions: set[Connection] = set()  # those that have said hello
        self._writer, self._fail_mode, self._wake = writer, fail_mode, wake
        self._generation: int | None = None
        self._removed = deque[tuple[Flow, int]]()
        self._configured = {"drop_fragments": False, "packet_ins": False, "invalid_ttl": False}
        with writer.locked() as core, switch_of(core).batch() as self.switch:
            self.switch.configure()  # which makes its bell
            self.switch.on_removed.append(self._on_removed)
            self._ports = self.switch.ports()

    @contextmanager
    def batch(self) -> Iterator[Core]:
        """Holds the writer's lock. At its end the changes are in force, and controllers know of them."""
        with self._writer.locked() as core:
            with self.switch.batch():
                yield core
                wanted = self._wanted()
                if wanted != self._configured:
                    self.switch.configure(packet_ins_per_second=None, **wanted)
            self._configured = wanted
        while self._removed:
            flow, reason = self._removed.popleft()
            self._announce(Type.FLOW_REMOVED, reason, flows.encode_removed(flow, reason))

    def _wanted(self) -> dict[str, bool]:
        reasons = 0
        for session in self.sessions:
            reasons |= session.reasons(Type.PACKET_IN)
        return {
            "drop_fragments": self.drops_fragments,
            "packet_ins": bool(reasons),
            "invalid_ttl": bool(reasons >> _INVALID_TTL & 1),
        }

    def catch_up(self) -> None:
        """With what others have done to ports and flows, and with sessions that have ended."""
        with self.batch() as core:
            self.announce_ports(core)

    def announce_ports(self, core: Core) -> None:
        before, self._ports = self._ports, self.switch.ports()
        for number in sorted(before | self._ports):
            old, new = before.get(number), self._ports.get(number)
            if old != new:
                reason = ports.ADDED if not old else ports.MODIFIED if new else ports.DELETED
                port = new or before[number]
                self._announce(
                    Type.PORT_STATUS, reason, ports.encode_status(reason, port, megabits(core, port))
                )

    def announce_packets(self) -> None:
        for packet in self.switch.read_packet_ins():
            self._announce(Type.PACKET_IN, packet.reason, ports.encode_packet_in(packet))

    def _announce(self, type: Type, reason: int, message: bytes) -> None:
        for session in self.sessions:
            if session.reasons(type) >> reason & 1:
                session.offer(type, message)

    def _on_removed(self, flow: Flow, reason: int) -> None:
        self._removed.append((flow, reason))
        if len(self._removed) == 1:
            self._wake()

    def join(self, session: Connection) -> None:
        """In a batch."""
        self.sessions.add(session)
        if not session.peer.passive:
            self._fail_mode.set_controlled(self.switch, True)

    def fall_back(self) -> None:
        """Unless a controller is connected."""
        if all(session.peer.passive for session in self.sessions):
            with self.batch():
                self._fail_mode.set_controlled(self.switch, False)

    def change_role(self, session: Connection, role: Role, generation: int) -> None:
        """Section 6.3.6. Generations are compared so that they may wrap around."""
        if role != Role.EQUAL:
            if self._generation is not None and (generation - self._generation) >> 63 & 1:
                raise Code.STALE.refusal("a later generation has been seen")
            self._generation = generation
        for other in self.sessions:
            if other.role == role == Role.MASTER:
                other.role = Role.SLAVE
        session.role = role

    @property
    def generation(self) -> int:
        return (1 << 64) - 1 if self._generation is None else self._generation
