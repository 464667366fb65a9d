"""Reads one FRR's `show` commands into the few facts that tell whether routing has settled."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from ipaddress import ip_interface
from typing import Any, NamedTuple

from routelet._engine.engine import Engine
from routelet._frr.compare import Difference, against_frr
from routelet._frr.zebra import Zebra
from routelet._testbed import Frr
from routelet.model._convert import IPInterface

_ISIS_NEIGHBOUR = re.compile(r"^ *(\S+) +(\S+) +([123]) +(\w+) .* ([0-9a-f.]{14}) *$", re.M)
_OSPF_SILENT = ("Down", "Loopback")


class Peer(NamedTuple):
    """`address` is an IP or MAC address, and `dev` its interface, where the protocol tells them."""

    name: str
    address: str | None
    dev: str | None
    state: str
    up: bool
    was_up: bool = False
    shut: bool = False


@dataclass
class Protocol:
    peers: list[Peer] = field(default_factory=list)
    speaks_on: set[str] = field(default_factory=set)  # where it looks for neighbours by itself
    busy: list[str] = field(default_factory=list)  # each follows the protocol's name in a sentence
    databases: dict[str, object] = field(default_factory=dict)  # by level
    levels: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # joined, by interface
    progress: object = None  # changes as long as the protocol exchanges updates
    killed: bool = False  # its daemon, on purpose


def _show(frr: Frr, daemon: str, what: str) -> Any:
    """A protocol that has no instance answers with nothing, or with a sentence."""
    answer = frr.ask(daemon, f"show {what} json").lstrip()
    return json.loads(answer) if answer.startswith(("{", "[")) else {}


def _bgp(frr: Frr) -> Protocol:
    bgp = Protocol(progress=(updates := []))
    for name, peer in _show(frr, "bgpd", "bgp neighbors").items():
        if not isinstance(peer, dict):
            continue
        unnumbered = "bgpNeighborAddr" in peer
        address = peer["bgpNeighborAddr"] if unnumbered else name
        up = peer["bgpState"] == "Established"
        reason = not up and (peer.get("lastNotificationReason") or peer.get("lastResetDueTo"))
        bgp.peers.append(
            Peer(
                name,
                None if address == "none" else address,
                name if unnumbered else None,
                f"{peer['bgpState']} ({reason})" if reason else peer["bgpState"],
                up,
                was_up=peer["connectionsEstablished"] > 0,
                shut=peer.get("adminShutDown", False),
            )
        )
        counts = peer["messageStats"]
        updates.append((counts["updatesSent"], counts["updatesRecv"]))
        if up and (counts["depthInq"] or counts["depthOutq"] or _awaits_end_of_rib(peer)):
            bgp.busy.append(f"is exchanging routes with {name}")
    return bgp


def _awaits_end_of_rib(peer: dict[str, Any]) -> bool:
    """RFC 4724, 2: a speaker with this capability marks the end of its first routes, in each family."""
    capabilities = peer.get("neighborCapabilities", {})
    families = capabilities.get("multiprotocolExtensions", {})
    return capabilities.get("gracefulRestart") == "advertisedAndReceived" and any(
        families[name].get("advertisedAndReceived")
        and name not in peer["gracefulRestartInfo"]["endOfRibRecv"]
        for name in families
    )


def _add_ospf_peer(ospf: Protocol, peer: Peer, *, plain: bool, unacknowledged: int) -> None:
    """RFC 2328, 10.4: two `plain` routers, neither of them designated, stay in 2-Way."""
    ospf.peers.append(peer._replace(up=peer.state == "Full" or (plain and peer.state in ("2-Way", "Twoway"))))
    if unacknowledged:
        ospf.busy.append(f"is flooding to {peer.name} on {peer.dev}")


def _forget_former_ids(ospf: Protocol) -> None:
    """A router may say hello before it has read its id. That neighbour lingers for the dead interval."""
    adjacent = {(peer.dev, peer.address) for peer in ospf.peers if peer.up}
    ospf.peers = [peer for peer in ospf.peers if peer.up or (peer.dev, peer.address) not in adjacent]


def _ospf(frr: Frr) -> Protocol:
    ospf = Protocol()
    interfaces = _show(frr, "ospfd", "ip ospf interface").get("interfaces", {})
    for dev, interface in interfaces.items():
        if interface.get("state", "Down") not in _OSPF_SILENT and not interface.get("timerPassiveIface"):
            ospf.speaks_on.add(dev)
    for name, entries in _show(frr, "ospfd", "ip ospf neighbor").get("neighbors", {}).items():
        for entry in entries:
            dev, (state, _, role) = entry["ifaceName"].rpartition(":")[0], entry["nbrState"].partition("/")
            _add_ospf_peer(
                ospf,
                Peer(name, entry["ifaceAddress"], dev, state, up=False),
                plain=role == "DROther" == interfaces.get(dev, {}).get("state"),
                unacknowledged=entry["linkStateRetransmissionListCounter"],
            )
    _forget_former_ids(ospf)
    instance = _show(frr, "ospfd", "ip ospf")
    if "spfTimerDueInMsecs" in instance:
        ospf.busy.append("is about to compute its routes")
    ospf.progress = [area["spfExecutedCounter"] for area in instance.get("areas", {}).values()]
    return ospf


def _ospf6(frr: Frr) -> Protocol:
    ospf = Protocol()
    interfaces = _show(frr, "ospf6d", "ipv6 ospf6 interface")
    for dev, interface in interfaces.items():
        speaks = interface.get("attachedToArea") and interface["ospf6InterfaceState"] not in _OSPF_SILENT
        if speaks and not interface.get("timerPassiveIface"):
            ospf.speaks_on.add(dev)
    for key, entry in _show(frr, "ospf6d", "ipv6 ospf6 neighbor detail").items():
        name, _, dev = key.partition("%")
        own = interfaces.get(dev, {})
        _add_ospf_peer(
            ospf,
            Peer(name, entry["linkLocalAddress"], dev, entry["neighborState"], up=False),
            plain=own.get("ospf6InterfaceState") == "DROther" and name not in (own["dr"], own["bdr"]),
            unacknowledged=entry["reTransListCount"],
        )
    _forget_former_ids(ospf)
    if _show(frr, "ospf6d", "ipv6 ospf6").get("spfTimerActive"):
        ospf.busy.append("is about to compute its routes")
    return ospf


def _isis(frr: Frr) -> Protocol:
    """From text, since isisd's JSON loses all but one entry of a list in FRR 8."""
    isis = Protocol()
    circuits = frr.ask("isisd", "show isis interface detail")
    isis.speaks_on = {*re.findall(r"Interface: (\S+), State: Up, Active", circuits)}
    for name, dev, levels, state, snpa in _ISIS_NEIGHBOUR.findall(frr.ask("isisd", "show isis neighbor")):
        mac = bytes.fromhex(snpa.replace(".", "")).hex(":")
        isis.peers.append(Peer(name, mac, dev, state, state == "Up"))
        if state == "Up":
            isis.levels[dev].update("12" if levels == "3" else levels)
    parts = re.split(r"IS-IS Level-(\d) link-state database", frr.ask("isisd", "show isis database detail"))
    for level, database in zip(parts[1::2], parts[2::2], strict=True):
        isis.databases[level] = sorted(re.findall(r"(0x\w{8} +0x\w{4}) +\d", database))  # without purged LSPs
        own = "".join(re.findall(r"^\S+\.00-\w\w +\*.*\n(?:  .*\n)*", database, re.M))
        wide, narrow = (re.findall(rf"  {kind} Reachability: (\S+)", own) for kind in ("Extended", "IS"))
        listed = wide or narrow
        routers = [node for node in listed if node.endswith(".00")]  # an empty LAN may stay listed
        if not len(routers) <= sum(level in joined for joined in isis.levels.values()) <= len(listed):
            isis.busy.append(f"has yet to advertise its level {level} adjacencies (see lsp-gen-interval)")
    if "Pending" in frr.ask("isisd", "show isis spf-delay-ietf"):
        isis.busy.append("is about to compute its routes")
    isis.progress = isis.databases
    return isis


def _bfd(frr: Frr) -> Protocol:
    bfd = Protocol()
    for entry in _show(frr, "bfdd", "bfd peers"):
        address, state = entry["peer"], entry["status"]
        bfd.peers.append(
            Peer(address, address, entry.get("interface"), state, state == "up", shut=state == "shutdown")
        )
    return bfd


_READERS = {
    "BGP": ("bgpd", _bgp),
    "OSPF": ("ospfd", _ospf),
    "OSPFv3": ("ospf6d", _ospf6),
    "IS-IS": ("isisd", _isis),
    "BFD": ("bfdd", _bfd),
}


def read_protocols(instances: Mapping[str | None, Frr]) -> dict[str, Protocol]:
    """Those of a router's FRRs, which are by VRF, together."""
    protocols: dict[str, Protocol] = {}
    for vrf, frr in instances.items():
        for name, (daemon, read) in _READERS.items():
            if daemon not in frr.processes:
                continue
            found = Protocol(killed=True) if daemon in frr.killed else read(frr)
            if vrf:  # whose database is not the one that neighbours are compared by
                main = protocols.get(name, Protocol(killed=found.killed))
                found = replace(
                    main,
                    peers=main.peers + found.peers,
                    speaks_on=main.speaks_on | found.speaks_on,
                    busy=main.busy + found.busy,
                    progress=(main.progress, found.progress),
                )
            protocols[name] = found
    return protocols


class Seen(NamedTuple):
    """An interface, as zebra has it. With `no link-detect`, it is `blind` to the carrier."""

    works: bool = False
    blind: bool = False
    addresses: frozenset[IPInterface] = frozenset()


def read_interfaces(frr: Frr) -> dict[str, Seen]:
    found = {}
    for name, interface in _show(frr, "zebra", "interface").items():
        blind = interface.get("administrativeStatus") == "up" and "operationalStatus" not in interface
        addresses = frozenset(ip_interface(each["address"]) for each in interface.get("ipAddresses", ()))
        found[name] = Seen(blind or interface.get("operationalStatus") == "up", blind, addresses)
    return found


class _OwnZebra(Zebra):
    def __init__(self, engine: Engine, frr: Frr, vrf: str | None) -> None:
        super().__init__(engine, vrf, None)
        self._frr = frr

    def _ask(self, *commands: str) -> str:
        return "".join(self._frr.ask("zebra", command) for command in commands)


def read_differences(engine: Engine, frr: Frr, vrf: str | None) -> list[Difference]:
    """Between the routes that zebra has selected and the router's, as `routelet audit` finds them."""
    return against_frr(engine, _OwnZebra(engine, frr, vrf))
