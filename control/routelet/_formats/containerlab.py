"""Reads a containerlab topology file. What a lab cannot do is refused, or else named in a warning."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path, PurePath
from typing import Literal, NamedTuple

from routelet._formats import netem, yaml_file
from routelet._formats.files import FileName, read_text
from routelet._formats.yaml_file import Part

FRR_FOLDER = PurePath("/etc/frr")

_FRR_KINDS, _SWITCH_KINDS = ("frr", "frrouting"), ("bridge", "ovs-bridge")
_MTU = "9500"  # containerlab's default
_OBEYED_KEYS = "kind group image binds exec cmd entrypoint env sysctls startup-config extras network-mode"
# These bear only on Docker or on a picture, so they are ignored with no warning.
_IDLE_KEYS = "labels position image-pull-policy privileged cap-add runtime auto-remove enforce-startup-config"
_NODE_KEYS = f"{_OBEYED_KEYS} {_IDLE_KEYS}".split()
_END_KEYS = ("ipv4", "ipv6", "netem")
_ROUTER_IMAGE = re.compile(r"(^|[/_-])(frr|routelet)")
# Images that start no service, so that a node loses nothing by not running them.
_PLAIN_IMAGE = re.compile(r"(^|/)(alpine|busybox|debian|ubuntu)(:|$)|multitool|netshoot")
_VARIABLE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)(?:(:?)([-=+])([^}]*))?\})", re.ASCII)


class Node(NamedTuple):
    part: Part
    name: str
    role: Literal["router", "host", "switch"]
    binds: Mapping[PurePath, Path]  # by target
    daemons: list[str] | None  # as `extras.frr.daemons` has them
    variables: Mapping[str, str]
    sysctls: Mapping[str, str]
    main: list[str]  # its entrypoint and cmd
    execs: list[list[str]]
    has_management: bool


class End(NamedTuple):
    node: str
    interface: str
    mac: str | None
    addresses: list[str]
    faults: dict[str, float]  # of what it sends


class Link(NamedTuple):
    part: Part
    ends: list[End]
    mtu: int


def _substituted(found: re.Match[str]) -> str:
    """As a shell would, except that a variable with no value and no default is left for a node's shell."""
    if found[0] == "$$":
        return "$"
    value = os.environ.get(found[1] or found[2])
    if not found[4]:
        return found[0] if value is None else value
    is_set = bool(value) if found[3] else value is not None
    default = _VARIABLE.sub(_substituted, found[5])
    return default * is_set if found[4] == "+" else str(value) if is_set else default


class Topology:
    def __init__(self, path: FileName) -> None:
        file, text = read_text(path)
        self.folder = Path(path).absolute().parent
        self._ignored: dict[str, list[str]] = defaultdict(list)  # places, by what is said of them
        top = Part(file, "", None)
        if re.search(r"^[^#\n]*\{\{[- .$]", text, re.M):
            raise top.error("is a Go template; give the file that containerlab renders from it")
        top = yaml_file.parse(file, _VARIABLE.sub(_substituted, text))
        self._name = top.get("name").text()
        self._topology = topology = top.get("topology")
        self._only(top, ("name", "prefix", "topology"))
        self._only(topology, ("defaults", "kinds", "groups", "nodes", "links"))
        self.nodes = {name: self._node(name, part) for name, part in topology.get("nodes").entries()}
        if not self.nodes:
            raise topology.get("nodes").error("a topology needs some")
        self.links = [self._link(part) for part in topology.get("links").items()]

    @property
    def warnings(self) -> list[str]:
        return [f"{', '.join(dict.fromkeys(places))}: {said}" for said, places in self._ignored.items()]

    def _only(self, part: Part, known: Collection[str]) -> None:
        for key, value in part.entries():
            if key not in known:
                why = ", since a lab has no management network" * key.startswith(("mgmt", "ports"))
                why = why or "".join(
                    f"; did you mean {each}?" for each in get_close_matches(key, known, 1, 0.7)
                )
                self._ignored[f"ignored{why}"].append(value.place)

    def _levels(self, node: Part) -> list[Part]:
        """Where a node's settings come from, the weakest first."""
        defaults, kinds, groups = map(self._topology.get, ("defaults", "kinds", "groups"))
        group = groups.get(_last([defaults, node], "group").text())
        kind = kinds.get(_last([defaults, group, node], "kind").text())
        return [defaults, kind, groups.get(_last([defaults, kind, node], "group").text()), node]

    def _node(self, name: str, part: Part) -> Node:
        levels = self._levels(part)
        kind, image, mode = (_last(levels, key).text() for key in ("kind", "image", "network-mode"))
        if kind not in ("linux", *_FRR_KINDS, *_SWITCH_KINDS):
            found = (
                f"its kind is {kind}" if kind else "it has no kind, which to containerlab means nokia_srlinux"
            )
            raise part.error(f"{found}, and a lab runs only linux, frr and bridge nodes")
        if mode not in ("", "bridge", "none"):
            raise part.error(
                f"its network-mode is {mode}, but each of a lab's nodes has a network of its own"
            )
        for level in levels:
            self._only(level, _NODE_KEYS)
            self._only(level.get("extras"), ("frr",))
            self._only(level.get("extras").get("frr"), ("daemons",))
        if kind in _SWITCH_KINDS:
            self._only(part, ("kind", "group", "labels", "position"))
            return Node(part, name, "switch", {}, None, {}, {}, [], [], False)

        binds = dict(self._bind(name, each) for level in levels for each in level.get("binds").items())
        entrypoint, cmd = (self._words(name, _last(levels, key)) for key in ("entrypoint", "cmd"))
        is_router = (
            kind in _FRR_KINDS
            or any(target.is_relative_to(FRR_FOLDER) for target in binds)
            or (bool(_ROUTER_IMAGE.search(image)) and not entrypoint)
        )
        if (startup := _last(levels, "startup-config")).text():
            if not is_router or "\n" in startup.text():
                raise startup.error("must be the name of an FRR node's frr.conf")
            binds[FRR_FOLDER / "frr.conf"] = self._path(name, startup, startup.text())
        if image and not (is_router or entrypoint or cmd or _PLAIN_IMAGE.search(image)):
            self._ignored[
                f"runs nothing of the image {image}; start this machine's programs by cmd or exec"
            ] += [name]
        daemons = _last([level.get("extras").get("frr") for level in levels], "daemons")
        if daemons.value and not is_router:
            self._ignored["extras.frr is ignored, since only an FRR node has daemons"] += [name]
        return Node(
            part,
            name,
            "router" if is_router else "host",
            binds,
            [each.text() for each in daemons.items()] or None,
            _merged(levels, "env"),
            _merged(levels, "sysctls"),
            entrypoint + cmd,
            [
                words
                for level in levels
                for each in level.get("exec").items()
                if (words := self._words(name, each))
            ],
            mode != "none",
        )

    def _expanded(self, node: str, text: str) -> str:
        lab = f"clab-{self._name}"
        for word, value in (
            ("NodeName", node),
            ("LabName", lab),
            ("NodeDir", f"{self.folder}/{lab}/{node}"),
            ("Dir", f"{self.folder}/{lab}"),
        ):
            text = text.replace(f"__clab{word}__", value)
        return text

    def _words(self, node: str, part: Part) -> list[str]:
        try:
            return shlex.split(self._expanded(node, part.text()))
        except ValueError as error:
            raise part.error(f"cannot be split into words: {str(error).lower()}") from None

    def _path(self, node: str, part: Part, given: str) -> Path:
        path = self.folder / os.path.expanduser(self._expanded(node, given))  # noqa: PTH111 (which never raises)
        if not os.path.exists(path):  # noqa: PTH110 (likewise)
            raise part.error(f"there is no {path}")
        return path

    def _bind(self, node: str, part: Part) -> tuple[PurePath, Path]:
        source, target, *_ = *part.text().split(":"), ""
        target = os.path.normpath(self._expanded(node, target))
        if not source or not re.match(r"/[^/]", target):
            raise part.error(f"{part.text()!r} is not SOURCE:/TARGET")
        return PurePath(target), self._path(node, part, source)

    def _link(self, part: Part) -> Link:
        if (kind := part.get("type").text()) not in ("", "veth", "veth-stitch"):
            raise part.error(f"its type is {kind}, and a lab has only veth links, between its own nodes")
        self._only(part, ("type", "endpoints", "mtu", "vars", "labels", *_END_KEYS))
        if len(ends := part.get("endpoints").items()) != 2:
            raise part.get("endpoints").error(f"must be two, and are {len(ends)}")
        if not re.fullmatch(r"[0-9]{1,5}", mtu := part.get("mtu").text() or _MTU):
            raise part.get("mtu").error(f"{mtu!r} is not a number of bytes")
        return Link(part, [self._end(part, number, end) for number, end in enumerate(ends)], int(mtu))

    def _end(self, link: Part, number: int, part: Part) -> End:
        """In the brief form it is text, and its settings are in the link's lists."""
        absent = part._replace(value=None)
        if isinstance(part.value, dict):
            self._only(part, ("node", "interface", "mac", "vars", *_END_KEYS))
            node, interface, own = part.get("node").text(), part.get("interface").text(), part
        else:
            (node, _, interface), own = part.text().partition(":"), absent
        if not interface:
            raise part.error('names no interface; write "NODE:INTERFACE"')
        if node not in self.nodes:
            outside = node in ("host", "mgmt-net", "macvlan")
            raise part.error(
                f"{node} is outside the lab, which is sealed" if outside else f"there is no node {node!r}"
            )

        def setting(key: str) -> Part:
            return own.get(key) if own.get(key).value else [*link.get(key).items(), absent, absent][number]

        addresses = [address for key in ("ipv4", "ipv6") if (address := setting(key).text())]
        return End(node, interface, own.get("mac").text() or None, addresses, self._faults(setting("netem")))

    def _faults(self, part: Part) -> dict[str, float]:
        self._only(part, netem.CONTAINERLAB_KEYS)
        faults = {}
        for key, (keyword, units) in netem.CONTAINERLAB_KEYS.items():
            try:
                if (word := part.get(key).text()) not in ("", "0"):
                    faults[keyword] = netem.quantity(word, units)
            except ValueError as error:
                raise part.get(key).error(str(error)) from None
        return faults


def _last(levels: list[Part], key: str) -> Part:
    parts = [level.get(key) for level in levels]
    return next((part for part in reversed(parts) if part.value), parts[-1])


def _merged(levels: list[Part], key: str) -> dict[str, str]:
    return {name: value.text() for level in levels for name, value in level.get(key).entries()}
