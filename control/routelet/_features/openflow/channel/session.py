"""One connection's side of the protocol. It is given bytes, and never waits."""

import time
from collections.abc import Callable, Iterable, Iterator
from struct import Struct
from typing import Any, ClassVar, Protocol

from routelet._engine.core import Core
from routelet._features.openflow.channel import multipart
from routelet._features.openflow.channel.datapath import Datapath
from routelet._features.openflow.channel.peer import CALLER, CONTROLLER, Peer, Role
from routelet._features.openflow.numbered import Numbered
from routelet._features.openflow.wire import flows, framing, groups, meters, ports
from routelet._features.openflow.wire.framing import HEADER, PAUSE, Type, exactly, leading, message
from routelet.model import Flow, LimitError, RouterError
from routelet.model._flows.actions import TABLES
from routelet.model._flows.codes import Code
from routelet.model._flows.values import Selection

TURN_SECONDS = 0.004  # after which a session gives up the writer's lock, and the thread
# Bytes that a controller has not read. Past the first it loses packet-ins. Past the second it is dropped,
# since it could not tell that it had lost any other message.
PACKET_IN_BACKLOG, MAX_BACKLOG = 256 << 10, 16 << 20

_DELETIONS = 128  # in one turn
_NOTHING = Struct("")
_FEATURES = Struct("!QIBB2xI4x")
_CAPABILITIES = 0xF  # statistics of flows, tables, ports and groups
_CONFIG = Struct("!HH")
_DROP_FRAGMENTS = 1
_TABLE_MOD = Struct("!B3xI")
_OLD_TABLE_CONFIG = 3  # bits that meant something in earlier versions
_PORT = Struct("!I4x")
_ROLE = Struct("!I4xQ")
_KEEP_ROLE = 0
_ASYNC = Struct("!6I")  # for each of these a bitmap of reasons, and then a slave's
_ASYNC_TYPES = Type.PACKET_IN, Type.PORT_STATUS, Type.FLOW_REMOVED
_ASYNC_REASONS, _ASYNC_DEFAULT = (7, 7, 7, 7, 15, 15), (3, 0, 7, 7, 15, 0)
_CHANGES = {
    Type.SET_CONFIG, Type.PACKET_OUT, Type.FLOW_MOD, Type.GROUP_MOD, Type.PORT_MOD, Type.TABLE_MOD,
    Type.METER_MOD,
}  # fmt: skip


class Output(Protocol):
    def write(self, data: bytes) -> None: ...
    def get_write_buffer_size(self) -> int: ...
    def is_closing(self) -> bool: ...
    def abort(self) -> None: ...


def _change(objects: Numbered[Any], command: int, subject: Any) -> None:
    """Carries out a group-mod or a meter-mod, whose `subject` is a value or, to delete, an id."""
    if command == groups.DELETE:
        objects.delete(objects.ids(subject))
    else:
        (objects.add if command == groups.ADD else objects.modify)(subject)


class Session:
    def __init__(self, datapath: Datapath, peer: Peer, output: Output) -> None:
        self.peer, self.role = peer, Role.EQUAL
        self.failure: str | None = None  # why the connection must end
        self._datapath, self._switch, self._output = datapath, datapath.switch, output
        self._owner = CALLER if peer.passive else CONTROLLER
        self._async: tuple[int, ...] = _ASYNC_DEFAULT
        self._miss_send_len = 128  # which is only reported, since a packet-in always has the whole frame
        self._unread = bytearray()
        self._replies: list[bytes] = []  # which wait for the batch to be in force
        # A request that outlasts its turn, and the lock: the parts of its reply, its xid, and itself.
        self._unfinished: tuple[Iterable[bytes], int, bytes] | None = None
        self._refused_xid: int | None = None  # of a multipart request that has parts to come
        output.write(framing.HELLO)

    @property
    def is_open(self) -> bool:
        return self in self.peer.sessions

    def close(self) -> None:
        self.peer.sessions.discard(self)
        self._datapath.sessions.discard(self)

    def reasons(self, type: int) -> int:
        """A bitmap of those for which it wants this asynchronous message."""
        return self._async[2 * _ASYNC_TYPES.index(type) + (self.role == Role.SLAVE)]

    def offer(self, type: int, data: bytes) -> None:
        backlog = self._output.get_write_buffer_size()
        if type == Type.PACKET_IN and backlog > PACKET_IN_BACKLOG:
            self.peer.lost_packet_ins += 1
        elif backlog > MAX_BACKLOG:
            self.failure = f"it left {MAX_BACKLOG >> 20} MiB unread"
            self._output.abort()
        elif not self._output.is_closing():
            self.peer.packet_ins += type == Type.PACKET_IN
            self._output.write(data)

    def receive(self, data: bytes) -> Iterator[None]:
        """Carries out every whole message. It yields between turns, and after each part of a long reply."""
        self._unread += data
        while self._next_length():
            with self._datapath.batch() as core:
                self._take_turn(core)
            self._output.write(b"".join(self._replies))
            self._replies.clear()
            yield from self._finish_request()
            yield

    def _next_length(self) -> int:
        """That of the next message, if it has all come."""
        if self.failure or self.peer.is_retired or len(self._unread) < HEADER.size:
            return 0
        length = max(self._unread[2] << 8 | self._unread[3], HEADER.size)
        return length if length <= len(self._unread) else 0

    def _take_turn(self, core: Core) -> None:
        end = time.monotonic() + TURN_SECONDS
        while length := self._next_length():
            request = bytes(self._unread[:length])
            version, type, stated_length, xid = HEADER.unpack_from(request)
            try:
                if stated_length != length:
                    self.failure = f"it sent a message of {stated_length} bytes, so the next cannot be found"
                    raise Code.BAD_LEN.refusal(self.failure)
                if not self.is_open:
                    self._greet(version, type, xid, request[HEADER.size :])
                else:
                    self._handle(core, version, type, xid, request)
            except RouterError as error:
                if type == Type.PACKET_OUT and isinstance(error, LimitError) and not error.code:
                    return  # to try it again, once the workers have sent those before it
                self._replies.append(self._refusal(error, xid, request))
            del self._unread[:length]
            self.peer.received += 1
            if self._unfinished or time.monotonic() > end:
                return

    def _refusal(self, error: RouterError, xid: int, request: bytes) -> bytes:
        self.peer.refused += 1
        return framing.error(error.code if isinstance(error.code, Code) else Code.EPERM, xid, request)

    def _finish_request(self) -> Iterator[None]:
        if self._unfinished:
            (parts, xid, request), self._unfinished = self._unfinished, None
            try:
                for part in parts:
                    self._output.write(part)
                    yield
            except RouterError as error:
                self._output.write(self._refusal(error, xid, request))

    def _greet(self, version: int, type: int, xid: int, body: bytes) -> None:
        if type != Type.HELLO or not framing.speaks_our_version(version, body):
            self.failure = "it does not speak OpenFlow 1.3"
            sentence = b"routelet speaks only OpenFlow 1.3; give ovs-ofctl -O OpenFlow13"
            self._replies.append(
                framing.error(Code.INCOMPATIBLE, xid, sentence, min(version, framing.VERSION))
            )
            return
        self._datapath.join(self)
        self.peer.admit(self)

    def _handle(self, core: Core, version: int, type: int, xid: int, request: bytes) -> None:
        body = request[HEADER.size :]
        if type in (Type.HELLO, Type.ERROR):  # an error for an error could go on for ever
            return
        if version != framing.VERSION:
            raise Code.BAD_VERSION.refusal(f"a message has the version {version}")
        if type in _CHANGES:
            self._refuse_slave()
        if type == Type.MULTIPART_REQUEST:
            self._multipart(core, xid, request)
        elif type == Type.FLOW_MOD:
            self._flow_mod(xid, request)
        elif not (handler := self._HANDLERS.get(type)):
            code = Code.BAD_EXPERIMENTER if type == Type.EXPERIMENTER else Code.BAD_TYPE
            raise code.refusal(f"a switch takes no message of the type {type}")
        elif (reply := handler(self, core, body)) is not None:
            self._replies.append(message(Type(type + 1), xid, reply))  # a reply's type follows its request's

    def _refuse_slave(self) -> None:
        if self.role == Role.SLAVE:
            raise Code.IS_SLAVE.refusal("a slave may only read")

    def _multipart(self, core: Core, xid: int, request: bytes) -> None:
        kind, flags, body = leading(framing.MULTIPART, request[HEADER.size :])
        more = flags & framing.MORE
        if xid == self._refused_xid:
            self._refused_xid = xid if more else None
            return
        self._refused_xid = xid if more else None
        if kind == multipart.TABLE_FEATURES and body:
            self._refuse_slave()
        elif more:
            raise Code.MULTIPART_BUFFER_OVERFLOW.refusal("only table features may come in parts")
        self._switch.commit()  # so that it sees the changes before it
        entries = multipart.answer(core, kind, body)
        self._refused_xid = None
        if not more:
            self._unfinished = framing.multipart_reply(kind, xid, entries), xid, request

    def _features(self, core: Core, body: bytes) -> bytes:
        exactly(_NOTHING, body)
        return _FEATURES.pack(self._datapath.id, 0, TABLES, 0, _CAPABILITIES)

    def _get_config(self, core: Core, body: bytes) -> bytes:
        exactly(_NOTHING, body)
        return _CONFIG.pack(self._datapath.drops_fragments, self._miss_send_len)

    def _set_config(self, core: Core, body: bytes) -> None:
        flags, miss_send_len = exactly(_CONFIG, body)
        if flags & ~_DROP_FRAGMENTS:
            raise Code.BAD_CONFIG_FLAGS.refusal("fragments can only pass or be dropped")
        self._datapath.drops_fragments, self._miss_send_len = bool(flags), miss_send_len

    def _packet_out(self, core: Core, body: bytes) -> None:
        self._switch.packet_out(*ports.decode_packet_out(body))

    def _flow_mod(self, xid: int, request: bytes) -> None:
        change = flows.decode_flow_mod(request[HEADER.size :], self._owner)
        if isinstance(change, Flow):
            self._switch.flows.add(change)
            return
        selection = change.selection if isinstance(change, flows.Modification) else change
        if self._switch.needs_search(selection):
            self._unfinished = self._search_and_change(selection, change), xid, request
        else:
            self._change_flows(change)

    def _search_and_change(
        self, selection: Selection, change: flows.Modification | Selection
    ) -> Iterator[bytes]:
        """Only the change holds the lock. A flow that others add meanwhile counts as added after it."""
        found: list[Flow] = []
        for page in self._switch.search(selection):
            found += page
            yield PAUSE
        # A deletion cannot fail, so it takes turns. The lowest priority goes first, or it would be uncovered.
        found.sort(key=lambda flow: (flow.table, flow.priority))
        size = _DELETIONS if change is selection else len(found) or 1
        for start in range(0, len(found) or 1, size):
            with self._datapath.batch():
                if not start:
                    self._refuse_slave()
                if not self.peer.is_retired:
                    self._change_flows(change, found[start : start + size])
            yield PAUSE

    def _change_flows(self, change: flows.Modification | Selection, among: list[Flow] | None = None) -> None:
        if isinstance(change, flows.Modification):
            self._switch.flows.modify(*change, among)
        else:
            self._switch.flows.flush(change, among)

    def _group_mod(self, core: Core, body: bytes) -> None:
        _change(self._switch.groups, *groups.decode_group_mod(body, self._owner))

    def _meter_mod(self, core: Core, body: bytes) -> None:
        _change(self._switch.meters, *meters.decode_meter_mod(body, self._owner))

    def _port_mod(self, core: Core, body: bytes) -> None:
        self._switch.configure_port(*ports.decode_port_mod(body, self._switch.ports()))
        self._switch.commit()
        self._datapath.announce_ports(core)

    def _table_mod(self, core: Core, body: bytes) -> None:
        table, config = exactly(_TABLE_MOD, body)
        if table >= TABLES and table != flows.ALL_TABLES:
            raise Code.BAD_TABLE_MOD_TABLE.refusal(f"there is no table {table}")
        if config & ~_OLD_TABLE_CONFIG:
            raise Code.BAD_TABLE_CONFIG.refusal("a table has no settings")

    def _barrier(self, core: Core, body: bytes) -> bytes:
        exactly(_NOTHING, body)
        return b""

    def _queues(self, core: Core, body: bytes) -> bytes:
        (number,) = exactly(_PORT, body)
        multipart.chosen_ports(core, number, Code.BAD_QUEUE_PORT)
        return _PORT.pack(number)

    def _role(self, core: Core, body: bytes) -> bytes:
        role, generation = exactly(_ROLE, body)
        if role > max(Role):
            raise Code.BAD_ROLE.refusal(f"there is no role {role}")
        if role != _KEEP_ROLE:
            self._datapath.change_role(self, Role(role), generation)
        return _ROLE.pack(self.role, self._datapath.generation)

    def _get_async(self, core: Core, body: bytes) -> bytes:
        exactly(_NOTHING, body)
        return _ASYNC.pack(*self._async)

    def _set_async(self, core: Core, body: bytes) -> None:
        self._async = tuple(a & b for a, b in zip(exactly(_ASYNC, body), _ASYNC_REASONS, strict=True))

    # Each returns the body of its reply, if it has one.
    _HANDLERS: ClassVar[dict[int, Callable[["Session", Core, bytes], bytes | None]]] = {
        Type.ECHO_REQUEST: lambda self, core, body: body,
        Type.ECHO_REPLY: lambda self, core, body: None,
        Type.FEATURES_REQUEST: _features,
        Type.GET_CONFIG_REQUEST: _get_config,
        Type.SET_CONFIG: _set_config,
        Type.PACKET_OUT: _packet_out,
        Type.GROUP_MOD: _group_mod,
        Type.PORT_MOD: _port_mod,
        Type.TABLE_MOD: _table_mod,
        Type.BARRIER_REQUEST: _barrier,
        Type.QUEUE_GET_CONFIG_REQUEST: _queues,
        Type.ROLE_REQUEST: _role,
        Type.GET_ASYNC_REQUEST: _get_async,
        Type.SET_ASYNC: _set_async,
        Type.METER_MOD: _meter_mod,
    }
