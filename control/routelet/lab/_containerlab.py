"""Builds a containerlab topology in a lab.

An FRR node is a router with its own FRR. Any other Linux node is a namespace host, whose kernel forwards and
translates if it is told to. Each has a container, for its binds and its commands.
"""

import re
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import Any, Literal, Protocol, cast

from routelet._formats import containerlab
from routelet._formats.ip import commands
from routelet._formats.ip.context import Context
from routelet._formats.ip.words import Words
from routelet._formats.netem import Qdisc, read_qdisc
from routelet._formats.yaml_file import Part
from routelet._testbed import Bind, Container, Namespace, Process, wait_until
from routelet._testbed.container import OWN_PLACES
from routelet.lab._frr_files import read_frr_files
from routelet.lab._frr_router import FrrRouter
from routelet.lab._link import Attachment, Link, Node
from routelet.lab._namespace_host import NamespaceHost
from routelet.lab._router import LabRouter
from routelet.lab._switch import Switch
from routelet.lab._topology import Topology
from routelet.lab._veth import VethWatcher
from routelet.model import ExistsError, InvalidError, NotFoundError, RouterError

_ROUTER_CONFIG = PurePath("/etc/routelet/routelet.toml")
_EXEC_SECONDS = 30
_STARTS_FRR = re.compile(r"frrinit\.sh|docker-start|watchfrr|\b(service|systemctl) (\w+ )?frr\b")
# `link add` of a type that the router must make itself, since it cannot forward by the kernel's.
_ADDS_OWN_TYPE = re.compile(r"l\w* a\w* .*\btype (vlan|dummy|bond|vrf)\b")
_REMOVES_DEFAULT = re.compile(
    r"ip (-[46] )?r\w* d\w* (default|0\.0\.0\.0/0)( via 172\.20\.20\.1)?( dev eth0)?"
)
# Files remove or replace the default route of Docker's eth0. A host has this one for that, and never uses it.
_MANAGEMENT = (
    "tuntap add eth0 mode tap",
    "address add 172.20.20.2/24 dev eth0 scope link",
    "link set eth0 up",
    "route add default via 172.20.20.1 metric 1000",
)


class _Lab(Protocol):
    """What building needs of a `Lab`."""

    _topology: Topology
    _cleanups: ExitStack
    _links: list[Link]

    @property
    def nodes(self) -> Mapping[str, Node]: ...

    def _router(
        self, name: str, config: Path | None, frr: Path | str, workers: int, daemons: Sequence[str]
    ) -> LabRouter: ...

    def host(self, name: str, *, namespace: Literal[True]) -> NamespaceHost: ...

    def switch(self, name: str) -> Switch: ...

    def link(self, one: Attachment, other: Attachment) -> Link: ...


@contextmanager
def _at(part: Part) -> Iterator[None]:
    try:
        yield
    except (InvalidError, ExistsError, NotFoundError) as error:
        raise part.error(str(error)) from None


def _source_of(file: PurePath, binds: Mapping[PurePath, Path]) -> Path | None:
    """The machine's file that a node sees there, by a bind of the file or of a folder above it."""
    target = next((each for each in (file, *file.parents) if each in binds), None)
    return source if target and (source := binds[target] / file.relative_to(target)).exists() else None


class Builder:
    def __init__(self, lab: _Lab, topology: containerlab.Topology) -> None:
        self._lab, self._topology = lab, topology
        self._warnings = topology.warnings
        self._namespaces: dict[str, Namespace] = {}
        self._containers: dict[str, Container] = {}

    def build(self) -> list[str]:
        """Gives a sentence for each thing in the file that was not done."""
        nodes = sorted(self._topology.nodes.values(), key=lambda node: node.role != "router")
        for node in self._topology.nodes.values():
            with _at(node.part):
                self._add(node)
        early = {node.name: self._set_sysctls(node) for node in nodes}
        for link in self._topology.links:
            with _at(link.part):
                self._join(link)
        mains = {}
        for node in (node for node in nodes if node.role != "switch"):
            if isinstance(router := self._lab.nodes[node.name], FrrRouter):
                self._await(router)
            for problem in early[node.name] and self._set_sysctls(node):  # it may name a link's interface
                self._warn(node, problem)
            mains[node.name] = self._containers[node.name].boot()
            for words in node.execs:
                self._execute(node, words)
        self._lab._cleanups.callback(VethWatcher(self._lab._links, self._namespaces).close)
        for node in nodes:
            self._review(node, mains.get(node.name))
        return self._warnings

    def _warn(self, node: containerlab.Node, sentence: str) -> None:
        self._warnings.append(f"{node.name}: {sentence}")

    def _add(self, node: containerlab.Node) -> None:
        made: FrrRouter | NamespaceHost
        if node.role == "switch":
            self._lab.switch(node.name)
            return
        if node.role == "router":
            files = read_frr_files(node, partial(self._warn, node))
            binds, config = files.binds, _source_of(_ROUTER_CONFIG, files.binds)
            made = cast(FrrRouter, self._lab._router(node.name, config, files.config, 1, files.daemons))
            namespace = made._own_frr().namespace
            namespace.sysctl("ipv6/conf/all/forwarding", 1)
        else:
            binds, made = node.binds, self._lab.host(node.name, namespace=True)
            namespace = made._open()
            ends = {end[:2] for link in self._topology.links for end in link.ends}
            if node.has_management and (node.name, "eth0") not in ends:
                namespace.ip(*_MANAGEMENT)
                namespace.sysctl("ipv4/conf/eth0/ignore_routes_with_linkdown", 1)
        namespace.sysctl("ipv4/ip_forward", 1)  # a container inherits that from Docker's machine
        container = made._contain([*self._usable(node, binds)], node.variables, self._topology.folder)
        if node.role == "host":
            container.main = node.main
        elif node.main:
            self._warn(
                node, f"`{shlex.join(node.main)}` is not run, since the lab starts FRR; move it to exec"
            )
        self._namespaces[node.name], self._containers[node.name] = namespace, container

    def _usable(self, node: containerlab.Node, binds: Mapping[PurePath, Path]) -> Iterator[Bind]:
        for target, source in binds.items():
            is_special = any(map(source.resolve().is_relative_to, OWN_PLACES))
            if is_special or not (source.is_file() or source.is_dir()):
                self._warn(node, f"{source} is not bound, since it would reach out of the lab")
            else:
                yield Bind(source, target)

    def _set_sysctls(self, node: containerlab.Node) -> list[str]:
        problems = []
        for key, value in node.sysctls.items():
            scope, _, rest = key.replace(".", "/").partition("/")
            try:
                if scope == "net":
                    self._namespaces[node.name].sysctl(rest.lstrip("/"), value)
                else:
                    problems.append(f"the sysctl {key} is not set, since only those of net are a node's own")
            except OSError as error:
                problems.append(f"the sysctl {key} cannot be set to {value}: {error.strerror}")
        return problems

    def _join(self, link: containerlab.Link) -> None:
        places = [self._place(end, link.mtu) for end in link.ends]
        made = self._lab.link(*places)
        for end, place in zip(link.ends, places, strict=True):
            made.set(sender=place, **cast(Any, end.faults))

    def _place(self, end: containerlab.End, mtu: int) -> Attachment:
        node = cast(Switch | FrrRouter | NamespaceHost, self._lab.nodes[end.node])
        if isinstance(node, Switch):
            if end.addresses:
                raise InvalidError(f"{node.name} is a bridge, and can have no address")
            return node.at(end.interface)
        if isinstance(node, FrrRouter) and node._config:
            own = (each.name for each in node._config.interfaces if each.port == f"af_packet:{end.interface}")
            if name := next(own, None):
                if end.mac:
                    said = f"the mac of {end.interface} is ignored, since routelet.toml has that port"
                    self._warn(self._topology.nodes[end.node], said)
                return node.at(name, *end.addresses)
        return node.at(end.interface, *end.addresses, mac=end.mac, mtu=mtu)

    def _await(self, router: FrrRouter) -> None:
        frr = router._own_frr()
        with frr.ready():
            wait_until(frr.has_its_twins, f"{router.name}'s interfaces to reach its namespace")

    def _execute(self, node: containerlab.Node, words: list[str]) -> None:
        """As in containerlab, a command that fails does not stop the others."""
        if node.role == "router" and _REMOVES_DEFAULT.fullmatch(" ".join(words)):
            return  # it has none of Docker's, and would lose FRR's
        made, title = self._lab.nodes[node.name], f"`{shlex.join(words)}`"
        try:
            if (qdisc := read_qdisc(words)) and self._lab._topology.leg_from(made, qdisc.dev):
                self._impair(node, qdisc, title)
            elif isinstance(made, FrrRouter) and _STARTS_FRR.search(title):
                self._warn(node, f"{title} is not run, since the lab starts FRR")
            elif not (isinstance(made, FrrRouter) and self._tell_router(made, words)):
                process = self._containers[node.name].spawn(*words)
                if process.wait(_EXEC_SECONDS):
                    self._warn(node, _failure(title, process))
        except subprocess.TimeoutExpired:
            self._warn(node, f"{title} has not ended in {_EXEC_SECONDS} s, and is left running")
        except (RouterError, ValueError) as error:
            self._warn(node, f"{title} failed: {error}")

    def _impair(self, node: containerlab.Node, qdisc: Qdisc, title: str) -> None:
        """The link does it, since transit never meets a twin's qdisc."""
        leg = self._lab._topology.leg_from(self._lab.nodes[node.name], qdisc.dev)
        assert leg
        leg.link.set(sender=leg.start, **cast(Any, qdisc.faults))
        if qdisc.ignored:
            self._warn(node, f"{title} is applied to the link, without `{' '.join(qdisc.ignored)}`")

    def _tell_router(self, router: FrrRouter, words: list[str]) -> bool:
        """Gives it an `ip` command that its twins could not pass on. Returns whether this is one."""
        family = {"-4": "inet", "-6": "inet6"}.get("".join(words[1:2]))
        rest = words[1 + bool(family) :]
        apart = {vrf.name for vrf in router.vrfs if vrf.netns}
        own = {each.name for each in router.interfaces if each.vrf in apart or each._type.has_members}
        if PurePath(words[0]).name != "ip" or not (
            _ADDS_OWN_TYPE.match(" ".join(rest)) or {*rest} & (apart | own)
        ):
            return False
        request = commands.parse(Words(rest, Context(family, lambda kind: router._engine.select(kind, {}))))
        if isinstance(request, list):
            router._commit(request, None)
            self._await(router)
        return True

    def _review(self, node: containerlab.Node, main: Process | None) -> None:
        if main and main.poll():
            self._warn(node, _failure(f"`{shlex.join(node.main)}`", main))
        if isinstance(router := self._lab.nodes[node.name], FrrRouter):
            for warning in router.status().warnings:
                if not warning.startswith("fpm"):  # which pass as FRR settles
                    self._warn(node, warning)
            if not self._namespaces[node.name].is_on("ipv4/ip_forward"):
                self._warn(node, "ip_forward is 0, but a router forwards whatever that says")


def _failure(title: str, process: Process) -> str:
    said = " ".join(process.log().strip().splitlines()[-2:])
    return f"{title} ended with status {process.returncode}: {said}".removesuffix(": ")
