"""Turns zebra's next hops, inline or numbered, into the engine's paths."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from ipaddress import ip_address

from attrs import evolve

from routelet._engine import Path
from routelet._engine.fpm import Hop, NextHopMessage
from routelet.model import InvalidError, NextHop

UNRESOLVED = Path()

_ENCAPSULATIONS = {1: "mpls", 5: "srv6", 7: "srv6"}  # LWTUNNEL_ENCAP_MPLS, _SEG6 and _SEG6_LOCAL
_MAX_RETIRED = 4096


class Refusal(Exception):
    """A route cannot be installed as zebra means it. The argument is the name that it is counted under."""


@functools.lru_cache(maxsize=4096)  # each transaction of a table's load names the same few again
def _checked(hop: Hop, dev: str) -> NextHop:
    via = ip_address(hop.gateway) if any(hop.gateway) else None
    try:
        return NextHop(via=via, dev=dev, weight=hop.weight, onlink=hop.onlink and via is not None)
    except InvalidError:
        raise Refusal("bad_gateway") from None


class NextHops:
    """One connection's next-hop ids.

    A deleted id is only retired. It leaves the groups that have other members, but routes that still
    name it keep forwarding, since zebra may be about to move them.
    """

    def __init__(self, interface_name: Callable[[int], str | None]) -> None:
        self._interface_name = interface_name
        self._singles: dict[int, Path | str] = {}  # a string is a refusal
        self._groups: dict[int, Sequence[tuple[int, int]]] = {}
        self._groups_with: defaultdict[int, set[int]] = defaultdict(set)
        self._retired: dict[int, None] = {}  # oldest first

    def inline(self, hops: Iterable[Hop]) -> Path:
        return Path(nexthops=tuple(map(self._nexthop, hops)))

    def _nexthop(self, hop: Hop) -> NextHop:
        if hop.encapsulation is not None:
            raise Refusal(_ENCAPSULATIONS.get(hop.encapsulation, "encapsulation"))
        if not (dev := self._interface_name(hop.ifindex)):
            raise Refusal("unknown_interface")
        return _checked(hop, dev)

    def path(self, id: int) -> Path:
        """What `id` means now. A group has those of its members that have arrived."""
        if id not in self._groups:
            return self._single(id)
        known = [(member, weight) for member, weight in self._groups[id] if member in self._singles]
        members = [(member, weight) for member, weight in known if member not in self._retired] or known
        hops = [evolve(hop, weight=weight) for one, weight in members for hop in self._single(one).nexthops]
        if hops or not members:
            return Path(nexthops=tuple(hops))
        return self._single(members[0][0])  # a blackhole

    def _single(self, id: int) -> Path:
        path = self._singles.get(id, UNRESOLVED)
        if isinstance(path, str):
            raise Refusal(path)
        return path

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
            self._singles[message.id] = self.inline([message.hop]) if message.hop else Path("blackhole")
        except Refusal as refusal:
            self._singles[message.id] = str(refusal)

    def _forget(self, id: int) -> None:
        self._retired.pop(id, None)
        self._singles.pop(id, None)
        for member, _ in self._groups.pop(id, ()):
            self._groups_with[member].discard(id)
            if not self._groups_with[member]:
                del self._groups_with[member]
