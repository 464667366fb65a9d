"""The router and its transactions."""

import os
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Any, Self, SupportsBytes

from routelet._protocol import KINDS, Backend, Change
from routelet._protocol.capture import CaptureRequest
from routelet._protocol.client import Client
from routelet._protocol.wire import DEFAULT_SOCKET
from routelet.api import _sections
from routelet.api._capture import Capture, File
from routelet.api._child import Child
from routelet.api._collections import (
    Changes,
    Collection,
    InterfaceChanges,
    Interfaces,
    RouteChanges,
    Routes,
    RuleChanges,
    Rules,
    TableChanges,
    Tables,
)
from routelet.api._configuration import Configuration
from routelet.api._events import Events
from routelet.api._firewall import Connections, FirewallChanges, FirewallControl
from routelet.api._flows import FlowChanges, FlowTables, SwitchChanges, SwitchCollection
from routelet.api._hooks import Hooks
from routelet.api._openflow import OpenFlowChanges, OpenFlowControl
from routelet.api._ping import ping
from routelet.api._sflow import SflowChanges, SflowControl
from routelet.api._xfrm import Xfrm, XfrmChanges
from routelet.model import (
    Address,
    Echo,
    Flow,
    Group,
    Interface,
    InvalidError,
    Meter,
    Neighbour,
    Ping,
    Route,
    Rule,
    Stats,
    Status,
    Table,
    Trace,
    Unconfirmed,
    Vrf,
    _convert,
)
from routelet.model import _keywords as k
from routelet.model._closing import Closing
from routelet.model._convert import IPAddress
from routelet.model._display import Displayed, Section
from routelet.model._value import convert
from routelet.packet import Packet


def _untyped(kind: str) -> tuple[Any, Any, Any]:
    cls: Any = KINDS[kind].cls
    return cls, k.any_fields(cls), k.any_fields(cls)


def _other_kinds(holder: object) -> list[str]:
    """The features' kinds that have no attribute yet. One such as xfrm_states is under its first word."""
    return [kind for kind in KINDS if kind.partition("_")[0] not in vars(holder)]


class Transaction:
    """Changes that take effect together when the `with` block ends, or not at all.

    They wait in the client until then, so reads inside the block see the state before it.
    """

    def __init__(self, commit: Callable[[list[Change]], object], backend: Backend) -> None:
        self._commit = commit
        self._changes: list[Change] | None = None
        to = self._buffer, backend
        self.interfaces = InterfaceChanges(Interface, k.InterfaceFields, k.InterfaceQuery, *to)
        self.addresses = Changes(Address, k.AddressFields, k.AddressQuery, *to)
        self.neighbours = Changes(Neighbour, k.NeighbourFields, k.NeighbourQuery, *to)
        self.tables = TableChanges(Table, k.TableFields, k.TableFields, *to)
        self.vrfs = Changes(Vrf, k.VrfFields, k.VrfFields, *to)
        self.routes = RouteChanges(Route, k.RouteFields, k.RouteQuery, *to)
        self.rules = RuleChanges(Rule, k.RuleFields, k.RuleFields, *to)
        self.flows = FlowChanges(Flow, k.FlowFields, k.FlowFields, *to)
        self.groups = SwitchChanges(Group, k.GroupFields, k.GroupFields, *to)
        self.meters = SwitchChanges(Meter, k.MeterFields, k.MeterFields, *to)
        self.firewall = FirewallChanges(self._buffer)
        self.openflow = OpenFlowChanges(self._buffer)
        self.sflow = SflowChanges(self._buffer)
        self.xfrm = XfrmChanges(self._buffer, backend)
        for kind in _other_kinds(self):
            setattr(self, kind, Changes(*_untyped(kind), *to))

    def _buffer(self, change: Change) -> None:
        if self._changes is None:
            raise InvalidError("a transaction takes changes only inside its `with` block")
        self._changes.append(change)

    def __enter__(self) -> Self:
        if self._changes is not None:
            raise InvalidError("this transaction is open already")
        self._changes = []
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        changes, self._changes = self._changes, None
        if changes is not None and error is None:
            self._commit(changes)


class Router(Closing, Displayed):
    """A router. Get one from `Router.connect`, `Router.start` or `Lab.router`.

    What it adds belongs to `owner`, unless the value names another. `socket` is the path of a daemon's.
    """

    def __init__(self, _backend: Backend, *, owner: str = "api") -> None:
        self._backend = _backend
        self._child: Child | None = None
        self.socket: str | None = None
        self.owner: str = convert("owner", _convert.name, owner)
        to = self._submit, _backend
        self.interfaces = Interfaces(Interface, k.InterfaceFields, k.InterfaceQuery, *to)
        self.addresses = Collection(Address, k.AddressFields, k.AddressQuery, *to)
        self.neighbours = Collection(Neighbour, k.NeighbourFields, k.NeighbourQuery, *to)
        self.tables = Tables(Table, k.TableFields, k.TableFields, *to)
        self.vrfs = Collection(Vrf, k.VrfFields, k.VrfFields, *to)
        self.routes = Routes(Route, k.RouteFields, k.RouteQuery, *to)
        self.rules = Rules(Rule, k.RuleFields, k.RuleFields, *to)
        self.flows = FlowTables(Flow, k.FlowFields, k.FlowFields, *to)
        self.groups = SwitchCollection(Group, k.GroupFields, k.GroupFields, *to)
        self.meters = SwitchCollection(Meter, k.MeterFields, k.MeterFields, *to)
        self.firewall = FirewallControl(self._submit, _backend)
        self.connections = Connections(_backend)
        self.openflow = OpenFlowControl(self._submit, _backend)
        self.sflow = SflowControl(self._submit, _backend)
        self.xfrm = Xfrm(self._submit, _backend)
        for kind in _other_kinds(self):
            setattr(self, kind, Collection(*_untyped(kind), *to))
        self.hooks = Hooks(_backend)
        self.config = Configuration(_backend)

    @staticmethod
    def connect(
        socket: str | os.PathLike[str] | None = None, *, owner: str = "api", timeout: float | None = 300
    ) -> "Router":
        """Connects to a running daemon. A call that it leaves unanswered for `timeout` seconds fails.

        The default `socket` is the command line's: `$ROUTELET_SOCKET`, or else /run/routelet/api.sock.
        """
        if socket is None:
            socket = os.environ.get("ROUTELET_SOCKET") or DEFAULT_SOCKET
        path, owner = convert("socket", _convert.path, socket), convert("owner", _convert.name, owner)
        router = Router(Client(path, timeout), owner=owner)
        router.socket = path
        return router

    @staticmethod
    def start(
        config: str | os.PathLike[str],
        *,
        socket: str | os.PathLike[str] | None = None,
        state: str | os.PathLike[str] | None = None,
        owner: str = "api",
        timeout: float = 60,
    ) -> "Router":
        """Runs a daemon on the file `config`, as a child that `close()` stops, and connects to it.

        It listens at `socket`, or else at a private one, whatever the file says. Its history ends with it,
        unless `state` names a directory to keep that in.
        """
        child = Child(
            convert("config", _convert.path, config),
            None if socket is None else convert("socket", _convert.path, socket),
            None if state is None else convert("state", _convert.path, state),
            convert("timeout", _convert.period, timeout),
        )
        try:
            router = Router.connect(child.socket, owner=owner)
        except BaseException:
            child.stop()
            raise
        router._child = child
        return router

    def _submit(self, change: Change) -> object:
        return self._commit([change], None)

    def _commit(self, changes: list[Change], confirm_within: float | None) -> object:
        outcome = self._backend.commit(changes, self.owner, confirm_within)
        if any(change.kind == "firewall" for change in changes):
            self._backend.ask("firewall", "wait", {})  # for the kernel to have it too
        return outcome

    def transaction(self, *, confirm_within: float | None = None) -> Transaction:
        """With `confirm_within`, the router reverts it unless `confirm` comes within that many seconds."""
        seconds = (
            None if confirm_within is None else convert("confirm_within", _convert.period, confirm_within)
        )
        return Transaction(lambda changes: self._commit(changes, seconds), self._backend)

    def confirm(self) -> None:
        """Keeps this owner's unconfirmed transaction. If it is too late, that is a `NotFoundError`."""
        self._backend.conclude(self.owner, True)

    def revert(self) -> Unconfirmed:
        """Takes back this owner's unconfirmed transaction now. The result says what had to be `skipped`."""
        return self._backend.conclude(self.owner, False)

    def events(self, *kinds: str, timeout: float | None = None, limit: int = 10_000) -> Events:
        """Starts listening to these kinds, or to all. Beyond `limit` unread events, it reports an overflow.

        The kinds are interface, address, neighbour, route, rule, table, vrf, firewall, sflow, flow, group,
        meter, openflow, "xfrm state", "xfrm policy" and transaction.
        """
        return Events(self._backend, kinds, timeout, limit)

    def ping(
        self,
        dst: str | IPAddress,
        *,
        src: str | IPAddress | None = None,
        dev: str | None = None,
        via: str | IPAddress | None = None,
        vrf: str | None = None,
        count: int = 3,
        interval: float = 1,
        timeout: float = 5,
        size: int = 56,
        progress: Callable[[Echo], None] | None = None,
    ) -> Ping:
        """Sends `count` echo requests with `size` bytes of data, and waits up to `timeout` seconds for each.

        They follow the rules and routes, bound to `dev` or `vrf` if given, unless `via` names a gateway.
        `progress` is given each echo as it ends.
        """
        way = {"dst": dst, "src": src, "dev": dev, "via": via, "vrf": vrf}
        pace = {"count": count, "interval": interval, "timeout": timeout, "size": size}
        return ping(self._backend, way | pace, progress)

    def trace(
        self,
        packet: SupportsBytes | bytes,
        *,
        iif: str = "lo",
        oif: str | None = None,
        vrf: str | None = None,
        fwmark: int | None = None,
    ) -> Trace:
        """Runs an IP packet or an Ethernet frame through the real stages, with no side effect.

        With `iif="lo"` the packet is the router's own, and may be bound to an `oif` or a `vrf`.
        `fwmark` stands in for the interface's mark.
        """
        if not isinstance(packet, SupportsBytes | bytearray):
            raise InvalidError(f"{packet!r} is not a packet; make one with routelet.packet.udp() or the like")
        if isinstance(packet, Packet) and packet.src is None and iif != "lo":
            raise InvalidError(f"is required for a packet that arrives on {iif}", "src")
        return self._backend.trace(bytes(packet), {"iif": iif, "oif": oif, "vrf": vrf, "fwmark": fwmark})

    def capture(
        self,
        *interfaces: str,
        filter: str | None = None,
        direction: str = "inout",
        sample: int = 1,
        snaplen: int | None = None,
        count: int | None = None,
        duration: float | None = None,
        file: File | None = None,
    ) -> Capture:
        """Starts copying the frames of these interfaces, or of all, that match tcpdump's `filter`.

        `direction` is `in`, `out`, `inout`, `drop` or `all`. It keeps one match in `sample`, and ends after
        `count` frames or `duration` seconds. `file` is a path or a binary file to write pcapng to.
        """
        request = CaptureRequest(
            interfaces=interfaces,
            filter=filter,
            direction=direction,
            sample=sample,
            snaplen=snaplen,
            count=count,
            duration=duration,
        )
        return Capture(self._backend, request, file)

    def status(self) -> Status:
        return self._backend.status()

    def stats(self) -> Stats:
        return self._backend.stats()

    def restart(self) -> None:
        """Restarts the daemon from its file, keeping the twins, FRR's routes and the neighbours.

        It is refused if the file could not start. What scripts have added goes, and open streams end.
        """
        self._backend.restart()

    def close(self) -> None:
        """Disconnects. Stops the router too, unless it came from `connect`."""
        self._backend.close()
        if self._child:
            self._child.stop()

    def __repr__(self) -> str:
        return f"<Router at {self.socket}>" if self.socket else "<Router>"

    def _sections(self) -> Iterable[Section]:
        return _sections.router(self._backend, getattr(self, "name", "router"))
