"""Turns zebra's next hops, inline or numbered, into the engine's paths."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from ipaddress import ip_address
from typing import NamedTuple

from attrs import evolve

from routelet._daemon.kernel.devices import Device
from routelet._engine.fpm import Hop, NextHopMessage
from routelet._engine.path import Path
from routelet.model import InvalidError, NextHop

UNRESOLVED, KERNEL, MANAGEMENT = Path("unresolved"), Path("kernel"), Path("management")

_ENCAPSULATIONS = {1: "mpls", 5: "srv6", 7: "srv6"}  # LWTUNNEL_ENCAP_MPLS, _SEG6 and _SEG6_LOCAL
_MAX_RETIRED = 4096


class Refusal(Exception):
    """The data plane cannot do as zebra means. The argument is the name that the route is counted under."""


@functools.lru_cache(maxsize=4096)  # each transaction of a table's load names the same few again
def _checked(hop: Hop, dev: str) -> NextHop:
    via = ip_address(hop.gateway) if any(hop.gateway) else None
    try:
        return NextHop(via=via, dev=dev, weight=hop.weight, onlink=hop.onlink and via is not None)
    except InvalidError:
        raise Refusal("bad_gateway") from None


class _Leg(NamedTuple):
    """One next hop, as the path of a route that has no other."""

    path: Path
    shares: bool = False  # the data plane can spread flows over it and others


def _joined(legs: Sequence[_Leg], weights: Iterable[int]) -> Path:
    """Legs by management are left out. If the data plane cannot carry another, the kernel has all."""
    weighted = [(leg, weight) for leg, weight in zip(legs, weights, strict=True) if leg.path != MANAGEMENT]
    if not weighted:
        return MANAGEMENT
    legs = [leg for leg, _ in weighted]
    if all(leg.shares for leg in legs):
        hops = ((leg.path.nexthops[0], weight) for leg, weight in weighted)
        return Path(nexthops=tuple(hop if hop.weight == n else evolve(hop, weight=n) for hop, n in hops))
    return legs[0].path if len(set(legs)) == 1 else KERNEL


class NextHops:
    """One connection's next-hop ids.

    A deleted id is only retired. It leaves the groups that have other members, but routes that still
    name it keep forwarding, since zebra may be about to move them.
    """

    def __init__(self, device: Callable[[int], Device | None]) -> None:
        self._device = device
        self._singles: dict[int, _Leg | str] = {}  # a string is a refusal
        self._groups: dict[int, Sequence[tuple[int, int]]] = {}
        self._groups_with: defaultdict[int, set[int]] = defaultdict(set)
        self._retired: dict[int, None] = {}  # oldest first

    def inline(self, hops: Sequence[Hop]) -> Path:
        return _joined([*map(self._leg, hops)], (hop.weight for hop in hops))

    def _leg(self, hop: Hop) -> _Leg:
        if hop.encapsulation is not None:
            raise Refusal(_ENCAPSULATIONS.get(hop.encapsulation, "encapsulation"))
        if not (device := self._device(hop.ifindex)):
            raise Refusal("unknown_interface")
        if device.role in ("tunnel", "management"):
            return _Leg(KERNEL if device.role == "tunnel" else MANAGEMENT)
        if device.role == "vrf" and any(hop.gateway):
            raise Refusal("bad_gateway")
        return _Leg(Path(nexthops=(_checked(hop, device.name),)), shares=device.role == "interface")

    def path(self, id: int) -> Path:
        """What `id` means now. A group has those of its members that have arrived."""
        listed = self._groups.get(id, [(id, 1)])
        if not (known := [(member, weight) for member, weight in listed if member in self._singles]):
            return UNRESOLVED
        members = [(member, weight) for member, weight in known if member not in self._retired] or known
        return _joined([self._single(member) for member, _ in members], (weight for _, weight in members))

    def _single(self, id: int) -> _Leg:
        leg = self._singles[id]
        if isinstance(leg, str):
            raise Refusal(leg)
        return leg

    def update(self, messages: Iterable[NextHopMessage]) -> set[int]:
        """Takes definitions and deletions, and gives the ids whose meaning may have changed."""
        changed = set()
        for message in messages:
            if message.delete:
                self._retired[message.id] = None
            else:
                self._define(message)
                changed.add(message.id)
            changed.update(self._groups_with.get(message.id, ()))
        return changed

    def expire(self) -> list[int]:
        """Forgets the oldest retired ids beyond a limit, and gives them."""
        expired = []
        while len(self._retired) > _MAX_RETIRED:
            expired.append(next(iter(self._retired)))
            self._forget(expired[-1])
        return expired

    def _define(self, message: NextHopMessage) -> None:
        self._forget(message.id)
        if message.members:
            self._groups[message.id] = message.members
            for member, _ in message.members:
                self._groups_with[member].add(message.id)
            return
        try:
            self._singles[message.id] = self._leg(message.hop) if message.hop else _Leg(Path("blackhole"))
        except Refusal as refusal:
            self._singles[message.id] = str(refusal)

    def _forget(self, id: int) -> None:
        self._retired.pop(id, None)
        self._singles.pop(id, None)
        for member, _ in self._groups.pop(id, ()):
            self._groups_with[member].discard(id)
            if not self._groups_with[member]:
                del self._groups_with[member]
