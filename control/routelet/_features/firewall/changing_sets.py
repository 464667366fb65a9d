"""Keeps a set that rules change the same in the kernel and the data plane. Neither gives notice of that."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from routelet._daemon.kernel.netlink import Netlink
from routelet._engine.engine import Engine
from routelet._features.firewall import messages
from routelet._features.firewall.compiler import Compiler
from routelet._features.firewall.engine import FirewallExtension
from routelet._features.firewall.listing import Tables
from routelet._features.firewall.messages import DELETE_ELEMENTS, NEW_ELEMENTS
from routelet._features.firewall.program import SECOND, VALUE_SIZE, packed
from routelet._features.firewall.sets import Elements, expiry

Records = dict[bytes, bytes]  # by key


class Differences(NamedTuple):
    for_us: list[bytes]  # to merge, which deletes those that have expired
    kernel_loses: list[bytes]
    kernel_gains: list[bytes]


def compare(ours: Records, theirs: Records, agreed: dict[bytes, int], now: int) -> Differences:
    """`agreed` has the expiry of what both had last time, and is brought up to date.

    If one side lacks such an element before its time, a rule there has deleted it.
    """
    found = Differences([], [], [])
    before = agreed.copy()
    agreed.clear()
    for key in ours.keys() | theirs.keys():
        our, their = ours.get(key), theirs.get(key)
        deleted = before.get(key, 0) > now + SECOND
        if our and their:
            agreed[key] = min(expiry(our), expiry(their))
            if expiry(their) > expiry(our) + SECOND:
                found.for_us.append(their)
            elif expiry(our) > expiry(their) + SECOND:
                del agreed[key]
                found.kernel_loses.append(their)
                found.kernel_gains.append(our)
        elif their and deleted:
            found.kernel_loses.append(their)
        elif their:
            found.for_us.append(their)
            agreed[key] = expiry(their)
        elif our and deleted:
            found.for_us.append(our[:-VALUE_SIZE] + packed(0))
        elif our:
            found.kernel_gains.append(our)
    return found


def _identity(elements: Elements, tables: Tables) -> Hashable:
    """Of a set of the kernel's, from one listing to the next."""
    return tables[elements.set.family, elements.set.table].handle, elements.set.handle


def _by_key(elements: Elements, records: Iterable[bytes]) -> Records:
    return {record[: len(elements.keys) * VALUE_SIZE]: record for record in records}


class SetMerger:
    """For the follower's thread. `tables` is its latest listing."""

    def __init__(self, engine: Engine, firewall: FirewallExtension, netlink: Netlink) -> None:
        self._engine, self._firewall, self._netlink = engine, firewall, netlink
        self._agreed: dict[Hashable, dict[bytes, int]] = {}

    def choose(self, compiled: Compiler | None, tables: Tables) -> list[int]:
        """The numbers of the sets to merge. What was agreed about any other is forgotten."""
        shared = {
            number: _identity(each, tables)
            for number, each in enumerate(compiled.sets if compiled else ())
            if each.dynamic and each.transit and not each.metered
        }
        self._agreed = {identity: self._agreed.get(identity, {}) for identity in shared.values()}
        return [*shared]

    def agree(self, elements: Elements, tables: Tables, records: Iterable[bytes]) -> None:
        """Notes that both sides have these, so that one that a rule then deletes is not put back."""
        if (agreed := self._agreed.get(_identity(elements, tables))) is not None:
            agreed.update((key, expiry(record)) for key, record in _by_key(elements, records).items())

    def merge(self, compiled: Compiler, number: int, tables: Tables, generation: int) -> None:
        """`generation` is that of the kernel's ruleset, as the data plane has it."""
        elements = compiled.sets[number]
        with self._engine.locked() as core:
            now = core.router.now()
        try:
            theirs = messages.dump(self._netlink, elements, now)
        except (FileNotFoundError, messages.Unreadable):  # the set has just been deleted
            return
        if messages.generation(self._netlink) != generation:
            return  # or we might put back what has just been deleted
        with self._engine.locked() as core:
            if self._firewall.running() is not compiled:
                return
            ours = _by_key(elements, elements.split(core.router.list_set(number)))
        found = compare(ours, theirs, self._agreed[_identity(elements, tables)], now)
        with self._engine.locked() as core:
            if self._firewall.running() is compiled:
                core.router.merge_set(number, b"".join(found.for_us))
        messages.change(self._netlink, elements, DELETE_ELEMENTS, found.kernel_loses, now)
        gained = messages.change(self._netlink, elements, NEW_ELEMENTS, found.kernel_gains, now)
        self.agree(elements, tables, gained)
