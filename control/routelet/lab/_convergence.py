"""Waits until the FRRs of a lab have nothing left to do, and their routers hold what they chose.

Silence alone proves nothing, since a protocol can sit on a timer for many seconds. So each poll lists what
the topology says must still happen, and the quiet period covers only what no daemon reports.
"""

import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from ipaddress import ip_address

from routelet._testbed import Frr
from routelet.lab._errors import ConvergenceError
from routelet.lab._frr_router import FrrRouter
from routelet.lab._link import Node
from routelet.lab._protocols import Peer, Protocol, Seen, read_differences, read_interfaces, read_protocols
from routelet.lab._topology import Topology
from routelet.lab._wiring import Wiring
from routelet.model import _convert
from routelet.model._value import convert

_PAUSE = 0.25  # seconds between polls
_SHOWN = 20  # lines in an error's message


def converge(
    nodes: Iterable[Node], topology: Topology, timeout: float, quiet: float, ignore: str | Iterable[str]
) -> None:
    timeout, quiet = convert("timeout", _convert.seconds, timeout), convert("quiet", _convert.seconds, quiet)
    ignored = convert("ignore", _patterns, ignore)
    routers = [node for node in nodes if isinstance(node, FrrRouter)]
    deadline = time.monotonic() + timeout
    before, quiet_since = None, 0.0
    while routers:
        began = time.monotonic()  # time that passes during the poll does not count as quiet
        snapshot = _Snapshot(routers, topology)
        pending = [line for line in snapshot.pending() if not any(word.search(line) for word in ignored)]
        now = time.monotonic()
        if pending or snapshot.progress != before:
            quiet_since = now
        if not pending and max(began - quiet_since, 0) >= quiet:
            return
        if now >= deadline:
            raise _timed_out(timeout, pending or [f"routes or sessions changed within the last {quiet:g} s"])
        before = snapshot.progress
        time.sleep(_PAUSE)


def pending_now(nodes: Iterable[Node], topology: Topology) -> list[str]:
    return [*_Snapshot([node for node in nodes if isinstance(node, FrrRouter)], topology).pending()]


def _patterns(words: str | Iterable[str]) -> list[re.Pattern[str]]:
    """Each matches a whole word, so that 10.0.0.1 does not match 10.0.0.10, nor OSPF OSPFv3."""
    several = [words] if isinstance(words, str) else _convert.several(words)
    return [re.compile(rf"(?<![\w.:-]){re.escape(str(word))}(?![\w.-]|:[\w:])") for word in several]


def _timed_out(timeout: float, pending: list[str]) -> ConvergenceError:
    more = [f"and {len(pending) - _SHOWN} more"] * (len(pending) > _SHOWN)
    lines = "".join(f"\n  {line}" for line in pending[:_SHOWN] + more)
    error = ConvergenceError(f"the lab has not converged after {timeout:g} s:{lines}")
    error.pending = tuple(pending)
    return error


def _unsynchronised(router: FrrRouter, instances: Mapping[str | None, Frr]) -> Iterator[str]:
    """What FRR has yet to take in, and what the router has yet to hear from zebra."""
    if "zebra" in instances[None].killed:
        return
    status, seen = router.status(), {vrf: read_interfaces(frr) for vrf, frr in instances.items()}
    for each in router.interfaces:
        if each.name in status.twins and each._type.carries_packets:
            theirs = seen.get(each.vrf, seen[None]).get(each.name, Seen())
            if bool(each.up and (each.carrier or theirs.blind)) != theirs.works:
                yield f"zebra has yet to see {each.name} go {'down' if theirs.works else 'up'}"
            elif theirs.works:
                unseen = (address for address in each.addresses if address not in theirs.addresses)
                yield from (f"zebra has yet to see {address} on {each.name}" for address in unseen)
        elif each._own_port and each._type.twin:
            yield f"{each.name} has no twin" + "".join(f"; {line}" for line in status.warnings)
    if time.monotonic() < router._own_frr().maps_apply_at:
        yield "BGP has yet to apply its route maps (see bgp route-map delay-timer)"
    connected = {each.vrf for each in status.fpm if each.connected}
    for vrf, frr in instances.items():
        if vrf not in connected:
            yield f"zebra{f' in VRF {vrf}' if vrf else ''} has not connected to the router yet"
            continue
        for route in read_differences(router._engine, frr, vrf):
            zebras, ours = route.expected or "nothing", route.found or "nothing"
            yield f"for {route.dst} in table {route.table} zebra has {zebras}, and the router {ours}"


class _Snapshot:
    """The state of every FRR at about one moment."""

    def __init__(self, routers: Sequence[FrrRouter], topology: Topology) -> None:
        self._routers = [router for router in routers if router._frr and not router._frr.stopped]
        self._wiring = Wiring(routers, topology)
        self._protocols: dict[str, dict[str, Protocol]] = {}
        self._unsynchronised: dict[str, list[str]] = {}
        self.progress: list[object] = []  # equal in two snapshots if nothing happened between them
        for router in self._routers:
            with router._own_frr().ready() as instances:
                protocols = self._protocols[router.name] = read_protocols(instances)
                self._unsynchronised[router.name] = [*_unsynchronised(router, instances)]
            self.progress.append([each.messages for each in router.status().fpm])
            self.progress += [
                ([p.name for p in each.peers if p.up], each.progress) for each in protocols.values()
            ]

    def pending(self) -> Iterator[str]:
        for router in self._routers:
            lines = [*self._unsynchronised[router.name]]
            for name, protocol in self._protocols[router.name].items():
                lines += [f"{name} {line}" for line in self._protocol(router, name, protocol)]
            yield from (f"{router.name}: {line}" for line in dict.fromkeys(lines))

    def _protocol(self, router: FrrRouter, name: str, protocol: Protocol) -> Iterator[str]:
        yield from protocol.busy
        for peer in protocol.peers:
            who = f"neighbour {peer.name}" + (f" on {peer.dev}" if peer.dev not in (None, peer.name) else "")
            if self._is_cut_off(router, peer) or self._is_killed(router, name, peer):
                if peer.up:
                    yield f"has yet to notice that {who} is cut off"
            elif not peer.up and not peer.shut and not self._is_shut_by_peer(router, name, peer):
                yield f"{who} is {peer.state}"
        for dev in sorted(protocol.speaks_on):
            facing = [
                (other, theirs, f"{other}.{its}")
                for other, its in self._wiring.facing(router.name, dev)
                if (theirs := self._protocols.get(other, {}).get(name)) and its in theirs.speaks_on
            ]
            if len({peer.address for peer in protocol.peers if peer.dev == dev}) < len(facing):
                yield f"lacks a neighbour on {dev}, which faces {', '.join(place for *_, place in facing)}"
            for other, theirs, _ in facing:
                for level in protocol.levels[dev] & theirs.databases.keys():
                    if protocol.databases.get(level) != theirs.databases[level]:
                        yield f"has a level {level} database that differs from that of {other}"

    def _is_cut_off(self, router: FrrRouter, peer: Peer) -> bool:
        if self._wiring.is_cut(router.name, peer.dev) or self._wiring.is_isolated(router.name, peer.address):
            return True
        if peer.dev or not peer.address:
            return False
        address = ip_address(peer.address)
        route = router.routes.lookup(address)
        for each in router.interfaces:
            if any(address in own.network for own in each.addresses) and (
                not route or route.dev == each.name
            ):
                return self._wiring.is_cut(router.name, each.name)
        return peer.was_up and not route  # one that was never reached is more likely a mistake

    def _is_killed(self, router: FrrRouter, name: str, peer: Peer) -> bool:
        """Whether the daemon at the other end of the session has been stopped."""
        others = self._nodes_behind(router.name, peer)
        return bool(others) and all(
            self._protocols.get(each, {}).get(name, Protocol()).killed for each in others
        )

    def _is_shut_by_peer(self, router: FrrRouter, name: str, peer: Peer) -> bool:
        """Whether the other end of the session is shut down on purpose."""
        return any(
            theirs.shut and router.name in self._nodes_behind(other, theirs)
            for other in self._nodes_behind(router.name, peer)
            for theirs in self._protocols.get(other, {}).get(name, Protocol()).peers
        )

    def _nodes_behind(self, router: str, peer: Peer) -> set[str]:
        return {
            node for node, _ in self._wiring.owners(peer.address) or self._wiring.facing(router, peer.dev)
        }
