"""The lab: its nodes, their links, and their shared clock."""

import os
import random
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import MappingProxyType
from typing import Literal, SupportsBytes, TypeVar, Unpack, overload

from routelet._engine.dataplane import create_wire
from routelet._engine.engine import Engine
from routelet._engine.timekeeping import NEVER
from routelet.config import Config, load
from routelet.lab import _script
from routelet.lab._capture import Captures, LinkCapture, save_recent
from routelet.lab._clock import Clock, RealClock
from routelet.lab._drawing import Drawing, draw
from routelet.lab._faults import FaultFields
from routelet.lab._frr_router import FrrRouter
from routelet.lab._host import Host
from routelet.lab._journey import Journey, PathTracer
from routelet.lab._link import Attachment, Link, Node
from routelet.lab._namespace_host import NamespaceHost
from routelet.lab._packet_log import PacketLog
from routelet.lab._reachability import Pinging, Reachability, ping_all, usual_ends
from routelet.lab._router import LabRouter
from routelet.lab._sandbox import Sandbox
from routelet.lab._switch import Switch
from routelet.lab._topology import Topology, addresses_near
from routelet.model import ExistsError, InvalidError, NotFoundError, UnreachableError, _convert
from routelet.model._closing import Closing
from routelet.model._convert import IPAddress
from routelet.model._keywords import spelled_out
from routelet.model._settings import Dataplane
from routelet.model._value import convert

N = TypeVar("N", bound=Node)
File = str | os.PathLike[str]

_CLOCKS = {"virtual": Clock, "real": RealClock}


def _with_frr(node: Node) -> FrrRouter:
    if not isinstance(node, FrrRouter):
        raise InvalidError(f"{node.name} has no FRR", "daemon")
    return node


class Lab(Closing):
    """A network in this process.

    Virtual time passes only in blocking calls, and a run with the same `seed` repeats exactly. With
    `clock="real"` the nodes work in the background, and blocking calls wait.
    """

    def __init__(self, *, clock: str = "virtual", seed: int = 0) -> None:
        self._seed = seed
        self._nodes: dict[str, Node] = {}
        self._links: list[Link] = []
        self._stopped: set[Node] = set()  # or closed
        self._closed = False
        self._cleanups = ExitStack()  # run by close(), the last first, while the nodes still work
        self._clock = _CLOCKS[convert("clock", lambda name: _convert.choice(name, _CLOCKS), clock)]()
        self._sandbox = Sandbox(self.close, real_time=not self._clock.virtual)
        self._topology = Topology()
        self._packet_log = PacketLog(self._nodes, self._links, self._topology)
        self._captures = Captures(self._clock, self._links)
        if self._clock.virtual:
            self._clock.add(self._step_wires)  # the first stepper, so that the others find the time set
        self._warnings: tuple[str, ...] = ()
        _script.made.get([]).append(self)

    @staticmethod
    def load(path: File) -> "Lab":
        """The lab of a containerlab topology file, which needs root, or the one that a .py script builds.

        What the file asks for and cannot have is a `ConfigError`, or one of the lab's `warnings`.
        """
        file = Path(convert("path", _convert.path, path))
        if file.suffix == ".py":
            return _script.run_script(file, Lab)
        from routelet._formats.containerlab import Topology as TopologyFile
        from routelet.lab._containerlab import Builder

        topology = TopologyFile(file)
        with ExitStack() as failed:
            lab = Lab(clock="real")
            failed.callback(lab.close)
            lab._warnings = tuple(Builder(lab, topology).build())
            for sentence in lab._warnings:
                warnings.warn(f"{file}: {sentence}", stacklevel=2)
            failed.pop_all()
        return lab

    @property
    def warnings(self) -> tuple[str, ...]:
        """A sentence for each thing in its topology file that was ignored, or that failed."""
        return self._warnings

    @property
    def nodes(self) -> Mapping[str, Node]:
        """The routers, hosts and switches by name, in the order of their making."""
        return MappingProxyType(self._nodes)

    @property
    def links(self) -> tuple[Link, ...]:
        return tuple(self._links)

    @property
    def time(self) -> float:
        """The seconds since the lab was made, by its clock."""
        return self._clock.seconds

    @overload
    def router(
        self, name: str, *, config: File | Config | None = ..., frr: File, workers: int = ...
    ) -> FrrRouter: ...

    @overload
    def router(
        self, name: str, *, config: File | Config | None = ..., frr: None = ..., workers: int = ...
    ) -> LabRouter: ...

    def router(
        self, name: str, *, config: File | Config | None = None, frr: File | None = None, workers: int = 1
    ) -> LabRouter:
        """With `config`, a file or a `Config`, it has all that it says, but links in place of its ports.

        With `frr`, the path or the text of an frr.conf, it has an FRR of its own. That needs root.
        """
        return self._router(name, config, frr, workers)

    def _router(
        self,
        name: str,
        config: File | Config | None,
        frr: File | None,
        workers: int,
        daemons: Sequence[str] | None = None,
    ) -> LabRouter:
        seed, virtual = self._seed_for(name), self._clock.virtual
        loaded = Config() if config is None else config
        if not isinstance(loaded, Config):
            if "\n" in convert("config", _convert.path, loaded):
                raise InvalidError("takes the file's name, and not its text", "config")
            loaded = load(loaded)
        rates = {key: rate for key, rate in loaded.dataplane.to_dict().items() if key.endswith("_per_second")}
        settings = Dataplane(workers=workers, handoff=True, **rates)
        if virtual and settings.workers != 1:
            raise InvalidError('several workers need Lab(clock="real")', "workers")
        engine = Engine(settings, virtual=virtual, seed=seed, clock=self._clock if virtual else None)
        router = (LabRouter if frr is None else FrrRouter)(engine, name)
        try:
            if config is not None:
                router._configure(loaded)
            if isinstance(router, FrrRouter):
                router._start_frr(self._sandbox, frr, daemons)
        except BaseException:
            router.close()
            raise
        if virtual:
            self._clock.add(engine.step)
        router._unplug = lambda: self._set_power(router, on=False)
        return self._add(router)

    @overload
    def host(self, name: str, *, namespace: Literal[False] = ...) -> Host: ...

    @overload
    def host(self, name: str, *, namespace: Literal[True]) -> NamespaceHost: ...

    def host(self, name: str, *, namespace: bool = False) -> Host | NamespaceHost:
        """With `namespace`, it is a network namespace that runs real programs. That needs root."""
        if convert("namespace", _convert.flag, namespace):
            seed, record = self._seed_for(name), self._packet_log.record
            return self._add(NamespaceHost(self._sandbox, self._clock, name, seed, self._topology, record))
        return self._add(Host(self._clock, name, self._seed_for(name), self._topology, self._packet_log))

    def switch(self, name: str, *, ageing_time: float = 300) -> Switch:
        """It forgets an address `ageing_time` seconds after it last heard it."""
        self._check_name(name)
        return self._add(Switch(self._clock, name, ageing_time))

    @spelled_out
    def link(self, one: Attachment, other: Attachment, **faults: Unpack[FaultFields]) -> Link:
        """Joins two interfaces, each from a node's `at`. It takes the keywords of `Link.set`."""
        self._check_open()
        for end in (one, other):
            if not isinstance(end, Attachment) or self._nodes.get(end.node.name) is not end.node:
                raise InvalidError(f"{end} is not what at() gives for a node of this lab")
        self._topology.refuse_loop(one.node, other.node)
        wire = create_wire(real_time=not self._clock.virtual, seed=self._derive_seed(f"{one} {other}"))
        link = Link(self._clock, wire, (one, other), self._captures)
        link.set(sender=None, **faults)
        self._captures.update([link])
        link._set_powered(self._stopped.isdisjoint((one.node, other.node)))
        wire.set_paused(True)  # what one end announces must wait until the other has its interface
        ports = wire.open(False), wire.open(True)
        one.node._attach(one, ports[0], other)
        try:
            other.node._attach(other, ports[1], one)
        except BaseException:
            one.node._detach(one.name)
            link._announce()
            raise
        wire.set_paused(False)
        self._links.append(link)
        self._topology.add(link)
        link._announce()
        for node in self._nodes.values():
            if isinstance(node, NamespaceHost):  # a link anywhere may bring a router to its switch
                node._find_gateways(self._gateways)
        return link

    def trace(self, sender: Host | NamespaceHost | LabRouter, packet: SupportsBytes | bytes) -> Journey:
        """Where the packet would go if `sender` sent it now. Nothing is sent, resolved or counted."""
        self._check_open()
        if not isinstance(sender, Pinging) or self._nodes.get(sender.name) is not sender:
            raise InvalidError(f"{sender!r} is not a router or a host of this lab", "sender")
        return PathTracer(self._topology).follow(sender, packet)

    def capture(self, file: File) -> LinkCapture:
        """Writes the frames that enter any link from now on, later links too, to a pcapng file."""
        return self._captures.open(None, file)

    def draw(self, file: File | None = None, *, journey: Journey | None = None) -> Drawing:
        """The lab as SVG, which is also written to `file`. `journey` is what `trace` gives."""
        self._check_open()
        drawing = draw(self._nodes.values(), self._links, journey)
        if file is not None:
            drawing._save(file)
        return drawing

    def _repr_svg_(self) -> str | None:
        return None if self._closed else str(self.draw())

    def advance(self, seconds: float) -> None:
        """Lets time pass, with everything that is due in it. With the real clock, it sleeps."""
        self._check_open()
        self._clock.run(convert("seconds", _convert.seconds, seconds))

    def converge(self, *, timeout: float = 60, quiet: float = 1, ignore: str | Iterable[str] = ()) -> None:
        """Waits until each FRR has its neighbours, and the routers have held its routes for `quiet` seconds.

        `ignore` names what not to wait for: addresses, interfaces, protocols or routers.
        """
        from routelet.lab._convergence import converge

        self._check_open()
        converge(self._nodes.values(), self._topology, timeout, quiet, ignore)

    def stop(self, node: Node | str, *, daemon: str | None = None) -> None:
        """Cuts a node's power: its links lose carrier, its programs end, and it forgets what it has learnt.

        With `daemon`, such as "bgpd", it kills only that one of a router's FRR.
        """
        found = self._node(node, "node")
        if daemon is not None:
            _with_frr(found)._own_frr().stop_daemon(daemon)
        elif found not in self._stopped:
            self._set_power(found, on=False)
            found._stop()

    def start(self, node: Node | str, *, daemon: str | None = None) -> None:
        """Undoes `stop`. A node has its configuration still, and FRR reads its frr.conf again."""
        found = self._node(node, "node")
        if daemon is not None:
            _with_frr(found)._own_frr().start_daemon(daemon)
        elif found in self._stopped:
            found._start()
            self._set_power(found, on=True)

    def restart(self, node: Node | str, *, daemon: str | None = None, downtime: float = 0) -> None:
        """`stop`, and after `downtime` seconds `start`."""
        seconds = convert("downtime", _convert.seconds, downtime)
        self.stop(node, daemon=daemon)
        self.advance(seconds)
        self.start(node, daemon=daemon)

    def ping_all(
        self,
        sources: Node | str | Iterable[Node | str] | None = None,
        targets: Node | str | Iterable[Node | str] | None = None,
        *,
        count: int = 1,
        timeout: float = 5,
    ) -> Reachability:
        """Pings each address of each target from each source. The result is true if all of them replied.

        Both are by default the hosts or, if there are fewer than two, the routers as well.
        """
        self._check_open()
        ends = self._ends(sources, "sources"), self._ends(targets, "targets")
        return ping_all(*ends, count, timeout, virtual=self._clock.virtual)

    def __exit__(self, *_: object) -> None:
        if self not in _script.made.get(()):
            self.close()

    def close(self) -> None:
        self._closed = True
        if self in (loading := _script.made.get([])):
            loading.remove(self)
        with ExitStack() as steps:  # each runs, from the last, even if another fails
            steps.callback(self._sandbox.close)
            for link in self._links:
                steps.callback(link._close)
            for node in self._nodes.values():
                steps.callback(node._close)
            steps.callback(self._nodes.clear)
            steps.callback(self._links.clear)
            steps.callback(self._topology.clear)
            steps.callback(self._clock.close)
            steps.callback(self._captures.close)
            steps.callback(self._cleanups.close)

    def __repr__(self) -> str:
        state = "closed" if self._closed else f"of {len(self._nodes)} nodes and {len(self._links)} links"
        return f"<Lab {state} at {self.time:g} s>"

    def _check_open(self) -> None:
        if self._closed:
            raise UnreachableError("the lab has been closed")

    def _add(self, node: N) -> N:
        self._nodes[node.name] = node
        return node

    def _node(self, given: Node | str, field: str) -> Node:
        self._check_open()
        found = self._nodes.get(given if isinstance(given, str) else getattr(given, "name", ""))
        if found is None or given not in (found, found.name):
            raise NotFoundError(
                f"the lab has no node {given}; it has {', '.join(self._nodes) or 'none'}", field
            )
        return found

    def _ends(self, given: Node | str | Iterable[Node | str] | None, field: str) -> list[Pinging]:
        if given is None:
            return usual_ends(self._nodes.values())
        listed = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
        nodes = [self._node(each, field) for each in listed]
        if switch := next((node for node in nodes if isinstance(node, Switch)), None):
            raise InvalidError(f"{switch.name} is a switch, which has no address", field)
        return [node for node in nodes if isinstance(node, Pinging)]

    def _set_power(self, node: Node, *, on: bool) -> None:
        """All its links change at one moment, so that nothing fails over from one to the next."""
        (self._stopped.discard if on else self._stopped.add)(node)
        links = [link for link in self._links if any(end.node is node for end in link.ends)]
        for link in links:
            link._set_powered(self._stopped.isdisjoint(end.node for end in link.ends))
        for link in links:
            link._announce()

    def _derive_seed(self, purpose: str) -> int:
        """It depends on nothing else in the lab, so that adding a node changes no other node's seed."""
        return random.Random(f"{self._seed}/{purpose}").getrandbits(64)

    def _seed_for(self, name: str) -> int:
        self._check_name(name)
        return self._derive_seed(name)

    def _check_name(self, name: str) -> None:
        self._check_open()
        if convert("name", _convert.name, name) in self._nodes:
            raise ExistsError(f"the lab has a node named {name}", "name")

    def _step_wires(self, now: int) -> tuple[bool, int]:
        return False, min([link._wire.advance(now) for link in self._links], default=NEVER)

    def _gateways(self, end: Attachment) -> list[IPAddress]:
        """For each family that has one: the peer's address, or that of the one router beyond switches."""
        own = end.node._interface(end.name)
        routers = self._topology.routers(end.node, end.name, end._fields.get("vlan"))
        return [near[0] for version in (4, 6) if len(near := addresses_near(own, routers, version)) == 1]

    def _save_recent(self, path: str | os.PathLike[str]) -> int:
        """Writes the start of each link's last few hundred frames as pcapng, and returns how many."""
        return save_recent(self._links, self._clock, path)
