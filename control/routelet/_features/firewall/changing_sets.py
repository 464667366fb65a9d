"""Keeps a set that rules change the same in the kernel and the data plane. Neither gives notice of that."""

from typing import NamedTuple

from routelet._features.firewall.program import SECOND, VALUE_SIZE, packed
from routelet._features.firewall.sets import expiry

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
