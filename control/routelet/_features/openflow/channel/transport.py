"""Makes and takes connections, and moves their bytes. One thread serves them all, in turns."""

import asyncio
import logging
import socket
import threading
import time
from contextlib import ExitStack, suppress
from typing import cast

from routelet._engine.engine import Engine
from routelet._features.openflow.channel.datapath import Datapath
from routelet._features.openflow.channel.endpoints import cause, open_socket, place
from routelet._features.openflow.channel.fail_mode import FailMode
from routelet._features.openflow.channel.peer import Peer, Plan
from routelet._features.openflow.channel.session import PACKET_IN_BACKLOG, TURN_SECONDS, Session
from routelet._features.openflow.wire.framing import Type, message
from routelet.model import OpenFlow, RouterError
from routelet.model._openflow_channel import Endpoint

MAX_CALLERS = 32
_FIRST_RETRY, _LONGEST_RETRY = 0.25, 8  # seconds
_HANDSHAKE_SECONDS = 10
_CALLER_PROBE = 60  # seconds; a caller may be a command whose output someone is paging through
_FAIL_PROBES = 3  # for how many the switch waits for a controller, before it falls back
_REST = 1 / 8  # of the time that it has worked
_CHUNK = 1 << 16

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_log = logging.getLogger("routelet.openflow")


class Transport:
    def __init__(self, engine: Engine, fail_mode: FailMode) -> None:
        self._plan = Plan(OpenFlow())
        self._plans = asyncio.Queue[Plan | None]()
        self._stirred = asyncio.Event()
        self._fallback: asyncio.TimerHandle | None = None
        self._worked = 0.0  # seconds since the last rest
        self._loop = asyncio.new_event_loop()
        self._datapath = Datapath(engine, fail_mode, self._wake)
        engine.watch(lambda kinds: None if kinds.isdisjoint(("interfaces", "carrier")) else self._wake())
        self._thread = threading.Thread(target=self._run, name="openflow", daemon=True)
        self._thread.start()

    def follow(self, plan: Plan | None) -> None:
        self._loop.call_soon_threadsafe(self._plans.put_nowait, plan)

    def close(self) -> None:
        """Not under the writer's lock, which the thread may be waiting for."""
        self.follow(None)
        self._thread.join()

    def _wake(self) -> None:
        with suppress(RuntimeError):  # once the loop has closed
            self._loop.call_soon_threadsafe(self._stirred.set)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._follow_plans())

    async def _follow_plans(self) -> None:
        self._loop.add_reader(self._datapath.switch.bell, self._datapath.announce_packets)
        watching = asyncio.create_task(self._watch())
        tasks: dict[Peer, asyncio.Task[None]] = {}
        while plan := await self._plans.get():
            await _cancel([tasks.pop(peer) for peer in tasks.keys() - plan.peers])
            if self._plan.listener and self._plan.listener is not plan.listener:
                self._plan.listener.socket.close()
            self._plan, self._datapath.id = plan, plan.settings.datapath_id or 0
            for peer in plan.peers - tasks.keys():
                tasks[peer] = asyncio.create_task(self._listen(peer) if peer.passive else self._call(peer))
            if not self._fallback:  # for the controller that a restart has cut off
                self._time_fallback()
        await _cancel([watching])

    async def _watch(self) -> None:
        while await self._stirred.wait():
            self._stirred.clear()
            self._datapath.catch_up()

    def _time_fallback(self) -> None:
        if self._fallback:
            self._fallback.cancel()
        grace = _FAIL_PROBES * self._plan.settings.inactivity_probe
        self._fallback = self._loop.call_later(grace, self._datapath.fall_back)

    async def _call(self, peer: Peer) -> None:
        pause = _FIRST_RETRY
        while True:
            began = time.monotonic()
            try:
                async with asyncio.timeout(_HANDSHAKE_SECONDS):
                    stream = await self._connect(Endpoint.parse(peer.address))
            except OSError as error:
                peer.fail(cause(error))
            else:
                await self._converse(peer, stream)
            if time.monotonic() - began > _HANDSHAKE_SECONDS + _LONGEST_RETRY:
                pause = _FIRST_RETRY
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_RETRY)

    async def _connect(self, endpoint: Endpoint) -> Stream:
        with ExitStack() as unused:
            connection = unused.enter_context(open_socket(endpoint, self._plan.settings.netns))
            connection.setblocking(False)
            await self._loop.sock_connect(connection, place(endpoint))
            if connection.getsockname() == connection.getpeername():  # as TCP can, where nothing listens
                raise OSError("nothing listens there")
            unused.pop_all()
        if endpoint.scheme != "ssl" or not self._plan.tls:
            return await asyncio.open_connection(sock=connection)
        return await asyncio.open_connection(sock=connection, ssl=self._plan.tls.client, server_hostname="")

    async def _listen(self, peer: Peer) -> None:
        listener = self._plan.listener
        assert listener
        # The oldest first, each with whether it is past TLS's handshake.
        callers: dict[asyncio.Task[None], bool] = {}

        async def serve(connection: socket.socket) -> None:
            try:
                stream = await self._accept(connection, peer.address.startswith("ssl:"))
            except OSError as error:
                peer.fail(cause(error))
            else:
                callers[cast(asyncio.Task[None], asyncio.current_task())] = True
                await self._converse(peer, stream)

        try:
            while True:
                try:
                    connection, _ = await self._loop.sock_accept(listener.socket)
                except OSError:  # it has been withdrawn, or the process has no descriptor left
                    await asyncio.sleep(1)
                    continue
                if len(callers) >= MAX_CALLERS:  # or strangers could shut controllers out
                    await _cancel([task for task, is_known in callers.items() if not is_known][:1])
                if len(callers) >= MAX_CALLERS:
                    connection.close()
                    peer.fail(f"{MAX_CALLERS} callers were connected already")
                    continue
                callers[task := asyncio.create_task(serve(connection))] = False
                task.add_done_callback(callers.pop)
                await asyncio.sleep(0)  # for the task to take the connection
        finally:
            await _cancel([*callers])

    async def _accept(self, connection: socket.socket, secure: bool) -> Stream:
        reader = asyncio.StreamReader()
        transport, protocol = await self._loop.connect_accepted_socket(
            lambda: asyncio.StreamReaderProtocol(reader),
            connection,
            ssl=self._plan.tls.server if secure and self._plan.tls else None,
            ssl_handshake_timeout=_HANDSHAKE_SECONDS if secure else None,
        )
        return reader, asyncio.StreamWriter(transport, protocol, reader, self._loop)

    async def _converse(self, peer: Peer, stream: Stream) -> None:
        _, writer = stream
        writer.transport.set_write_buffer_limits(4 * PACKET_IN_BACKLOG, 2 * PACKET_IN_BACKLOG)
        session = Session(self._datapath, peer, writer.transport)
        try:
            await self._exchange(session, stream)
        except (OSError, RouterError) as error:
            session.failure = session.failure or cause(error)
        except Exception:
            _log.exception("a bug has ended the OpenFlow connection of %s", peer.address)
        finally:
            writer.transport.abort()
            if session.is_open and not peer.passive:
                self._time_fallback()
            session.close()
            self._stirred.set()
        if session.failure or not peer.passive:
            peer.fail(session.failure or "it hung up")

    async def _exchange(self, session: Session, stream: Stream) -> None:
        reader, writer = stream
        probed = False
        while not session.failure:
            probe = _CALLER_PROBE if session.peer.passive else self._plan.settings.inactivity_probe
            try:
                async with asyncio.timeout(probe if session.is_open else _HANDSHAKE_SECONDS):
                    data = await reader.read(_CHUNK)
            except TimeoutError:
                if probed or not session.is_open:
                    raise
                writer.write(message(Type.ECHO_REQUEST, 0))
                probed = True
                continue
            if not data:
                return
            probed, resumed = False, time.monotonic()
            for _ in session.receive(data):
                self._rest(time.monotonic() - resumed)
                try:
                    async with asyncio.timeout(2 * probe):
                        await writer.drain()  # so a controller that does not read is not read either
                except TimeoutError:
                    raise OSError("it stopped reading") from None
                await asyncio.sleep(0)
                resumed = time.monotonic()

    def _rest(self, worked: float) -> None:
        """Python's locks are not fair, so under a flood the whole thread must stop for others to get them."""
        self._worked += worked
        if self._worked >= TURN_SECONDS:
            time.sleep(_REST * self._worked)
            self._worked = 0


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
