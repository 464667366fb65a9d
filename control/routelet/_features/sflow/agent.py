"""The sFlow agent, which turns the data plane's samples and counters into datagrams."""

from collections import Counter, deque
from collections.abc import Iterator
from ipaddress import IPv4Address

from routelet._engine import status
from routelet._engine.core import Core
from routelet._engine.editors import editors
from routelet._engine.state import State
from routelet._features.sflow import datagram
from routelet.model import Address, Sflow
from routelet.model._convert import IPAddress

_OWN_INDEXES = 16_000_000  # and above, clear of the kernel's; a data source's index has 24 bits
_MOST_DATAGRAMS = 1000  # of flow samples, in one export
_POLLS_AT_ONCE = 32
_POLLS_IN_DATAGRAM = 8  # each takes at most 144 bytes


class Agent:
    """Its user holds the writer's lock."""

    def __init__(self) -> None:
        self.samples = self.datagrams = 0
        self.twins: dict[str, int] = {}  # the ifindex of each interface's latest
        self._address: Address | None = None
        self._indexed: object = None  # what the data plane's indexes were worked out from
        self._polls = Counter[int]()  # by ifIndex
        self._polled_at = -float("inf")
        self._to_poll = deque[str]()

    def ifindexes(self, state: State) -> dict[str, int]:
        carrying = (name for name, link in state.links.items() if link.value._type.carries_packets)
        return {name: self._ifindex(state, name) for name in carrying}

    def _ifindex(self, state: State, name: str) -> int:
        """Its twin's, unless that is in a VRF's namespace, which numbers its devices afresh."""
        link, index = state.links[name], self.twins.get(name, 0)
        apart = link.value.vrf and state.vrfs[link.value.vrf].netns
        return index if 0 < index < _OWN_INDEXES and not apart else _OWN_INDEXES + link.id

    def address(self, state: State, settings: Sflow) -> IPAddress:
        """By default it is chosen much as a router id is, and kept for as long as the router has it."""
        if settings.agent:
            return settings.agent
        if not self._address or self._address not in state.addresses.get(self._address.dev, ()):

            def rank(each: Address) -> tuple[bool, int, bytes]:
                return (
                    state.links[each.dev].value._type.carries_packets,
                    each.address.version,
                    each.address.packed,
                )

            held = (each for addresses in state.addresses.values() for each in addresses)
            usable = (a for a in held if not (a.address.ip.is_loopback or a.address.ip.is_link_local))
            self._address = min(usable, key=rank, default=None)
        return self._address.address.ip if self._address else IPv4Address(0)

    def export(self, core: Core, settings: Sflow, now: float) -> list[bytes]:
        """What is due at `now`, which counts from the router's start."""
        bodies = [*self._flow_samples(core)]
        polls = [*self._counter_samples(core, settings.polling_interval, now)]
        for first in range(0, len(polls), _POLLS_IN_DATAGRAM):
            some = polls[first : first + _POLLS_IN_DATAGRAM]
            bodies.append((len(some), b"".join(some)))
        made = datagram.datagrams(self.address(core.state, settings), self.datagrams + 1, now, bodies)
        self.datagrams += len(made)
        return made

    def _flow_samples(self, core: Core) -> Iterator[tuple[int, bytes]]:
        state = core.state
        if (state.links, state.vrfs, self.twins) != self._indexed:
            self._indexed = state.links, state.vrfs, self.twins.copy()
            by_id = {state.links[name].id: index for name, index in self.ifindexes(state).items()}
            core.router.set_ifindexes([by_id.get(id, 0) for id in range(max(by_id, default=0) + 1)])
        for _ in range(_MOST_DATAGRAMS):
            count, samples = core.router.read_samples(datagram.ROOM)
            if not count:
                return
            self.samples += count
            yield count, samples

    def _counter_samples(self, core: Core, interval: int, now: float) -> Iterator[bytes]:
        """A few interfaces at a time, so that thousands neither hold the lock nor flood the collectors."""
        if interval and not self._to_poll and now >= self._polled_at + interval:
            self._polled_at = now
            self._to_poll += self.ifindexes(core.state)
        for _ in range(min(len(self._to_poll), _POLLS_AT_ONCE)):
            name = self._to_poll.popleft()
            for interface in editors()["interfaces"].select(core, {"name": name}):
                index = self._ifindex(core.state, name)
                self._polls[index] += 1
                stats = status.interface_stats(core, core.state.links[name])
                yield datagram.counter_sample(self._polls[index], index, interface, stats)
