"""Serves one zebra, across its connections and restarts, on a thread of its own."""

import errno
import logging
import os
import select
import socket
import threading
import time
from collections import Counter
from contextlib import suppress

from routelet import _netns
from routelet._daemon.fpm.peer import peer_user, trusted_users
from routelet._daemon.fpm.resync import Resync
from routelet._daemon.fpm.session import Session
from routelet._daemon.fpm.site import Site
from routelet._daemon.kernel import table_dump
from routelet._engine.engine import Engine
from routelet.config import Fpm
from routelet.model import FpmStatus, MachineError, NotFoundError
from routelet.model._defaults import STAND_IN_GATEWAY

_READ_SIZE = 1 << 20  # about 16,000 routes to a transaction
_TICK_MILLISECONDS = 500
_STALL_SECONDS = 15  # for which zebra may leave acknowledgements unread; it allows us as long
_CURES = {
    errno.EADDRINUSE: "stop the program that has it, or name another port",
    errno.EADDRNOTAVAIL: "bring the namespace's lo up",
    errno.EACCES: "run as root, or name a port above 1023",
}

_log = logging.getLogger(__name__)


class Listener:
    def __init__(self, engine: Engine, settings: Fpm, site: Site) -> None:
        self._engine = engine
        self._site = site
        self._acknowledge = settings.acknowledge
        self._name = f"fpm: vrf {site.vrf.name}" if site.vrf else "fpm"
        self._socket = _listen(settings, site.netns)
        self._listen = f"{settings.listen.rpartition(':')[0]}:{self._socket.getsockname()[1]}"
        self._feed = engine.feed()
        self._tables: set[int] = set()  # that have been given routes
        pids = table_dump.netlink_ports(site.netns)
        self._resync = Resync(settings.hold_time, lambda: self._feed.count_stale(self._tables), pids)
        # After a restart, zebra takes seconds to connect and replay.
        session = Session(self._feed, site)
        session.restore()
        self._tables = session.tables
        self._feed.mark(self._tables)

        # Only the thread writes these. It replaces rather than changes what `status` and `warnings` read.
        self._connection: socket.socket | None = None
        self._messages = 0
        self._refused: Counter[str] = Counter()
        self._stand_ins: frozenset[str] = frozenset()
        self._complaint = ""

        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="fpm", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._socket.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._socket.close()

    def withdraw(self) -> None:
        """Deletes the routes of a listener that has been closed."""
        self._feed.mark(self._tables)
        self._feed.sweep(self._tables)

    def status(self) -> FpmStatus:
        return FpmStatus(
            listen=self._listen,
            vrf=self._site.vrf.name if self._site.vrf else None,
            connected=self._connection is not None,
            messages=self._messages,
            refused=self._refused,
        )

    def warnings(self) -> list[str]:
        warnings = []
        if self._tables and not self._connection:
            warnings.append(f"{self._name}: zebra has gone; its last routes are in use until it returns")
        for dev in filter(self._lacks_its_stand_in, sorted(self._stand_ins)):
            warnings.append(
                f"{self._name}: routes on {dev} have {STAND_IN_GATEWAY} in place of their IPv6 gateway, "
                "and zebra has made no neighbour for it; set `fpm use-next-hop-groups` in FRR"
            )
        unresolved, first = self._feed.count_type(self._tables, "unresolved")
        if first:
            warnings.append(
                f"{self._name}: zebra has not sent the next hops of {unresolved:,} routes, such as "
                f"{first.dst}, so they take the slow path; take `no zebra nexthop kernel enable` and "
                "`zebra nexthop proto only` out of frr.conf, or set `no fpm use-next-hop-groups`"
            )
        if diverted := self._feed.diversions():
            warnings.append(
                f"{self._name}: transit to {diverted[0].match.dst or 'anywhere'} takes the slow path, "
                f"because zebra has routes that no table can hold, {len(diverted):,} in all"
            )
        return warnings

    def _lacks_its_stand_in(self, dev: str) -> bool:
        hop = {"via": STAND_IN_GATEWAY, "dev": dev, "table": "all"}
        neighbour = {"dst": STAND_IN_GATEWAY, "dev": dev, "state": "permanent"}
        try:
            return not self._engine.count("neighbours", neighbour) and bool(self._engine.count("routes", hop))
        except NotFoundError:  # the interface has been deleted
            return False

    def _run(self) -> None:
        while not self._closing.is_set():
            try:
                if connection := self._accept():
                    with connection:
                        self._serve(connection)
            except Exception as error:  # zebra reconnects and replays, which is the way to recover
                if not self._closing.is_set():
                    self._complain(f"dropped the connection: {error}")
                    self._closing.wait(0.1)

    def _accept(self) -> socket.socket | None:
        connection, _ = self._socket.accept()
        user = None
        with suppress(OSError):
            user = peer_user(connection, self._site.netns)
        if user not in trusted_users():
            who = "a program that had already closed it" if user is None else f"user {user}"
            self._complain(f"refused a connection from {who}; only root and frr may connect")
        elif self._connection:
            self._complain("refused a second connection; run one zebra in each namespace")
        else:
            return connection
        connection.close()
        return None

    def _serve(self, connection: socket.socket) -> None:
        session = Session(self._feed, self._site, connection.sendall if self._acknowledge else None)
        connection.settimeout(_STALL_SECONDS)
        self._connection = connection
        _log.info("%s: zebra connected", self._name)
        try:
            session.restore(except_tables=self._site.replayed())
            self._resync.connected(time.monotonic())
            self._converse(connection, session)
        finally:
            if not self._closing.is_set():
                _log.info("%s: zebra disconnected; its routes stay in use", self._name)
                self._feed.mark(self._tables | session.tables)
            self._tables = self._tables | session.tables
            self._connection = None

    def _converse(self, connection: socket.socket, session: Session) -> None:
        sockets = select.poll()
        sockets.register(connection, select.POLLIN)
        sockets.register(self._socket, select.POLLIN)
        while not self._closing.is_set():
            ready = dict(sockets.poll(_TICK_MILLISECONDS))
            # The connection is served first: if it has ended, a newcomer is its successor, not a rival.
            if connection.fileno() in ready:
                if not self._receive(connection, session):
                    return
            elif ready:
                self._accept()
            if self._resync.sweep_is_due(time.monotonic()):
                session.keep_those_in_kernel()
                swept = self._feed.sweep(self._tables)
                _log.info("%s: deleted the routes that zebra did not repeat: %d", self._name, swept)

    def _receive(self, connection: socket.socket, session: Session) -> bool:
        """Whether the connection goes on."""
        if not (data := connection.recv(_READ_SIZE)):
            return False
        decoded, refused = session.receive(data)
        for reason in refused.keys() - self._refused.keys():
            _log.warning("%s: refused a route: %s; `routelet audit` lists them all", self._name, reason)
        self._refused = self._refused + refused
        self._stand_ins = frozenset(session.stand_ins)
        self._tables = self._tables | session.tables
        self._messages += decoded.messages
        if decoded.pid is not None:
            self._resync.heard(decoded.pid, decoded.messages)
        if decoded.error:
            self._complain(decoded.error)
        return not decoded.error

    def _complain(self, complaint: str) -> None:
        # A client that is turned away tries again every few seconds.
        if complaint != self._complaint:
            _log.warning("%s: %s", self._name, complaint)
        self._complaint = complaint


def _listen(settings: Fpm, netns: str | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings._host else socket.AF_INET
    try:
        with _netns.entered(netns):
            return socket.create_server((settings._host, settings._port), family=family)
    except OSError as error:
        number = error.errno or 0
        place = f"{settings.listen} in the namespace {netns}" if netns else settings.listen
        cure = f"; {_CURES[number]}" if number in _CURES else ""
        raise MachineError(f"cannot listen on {place}: {os.strerror(number)}{cure}", "fpm.listen") from None
