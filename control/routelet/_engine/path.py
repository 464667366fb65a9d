"""What a route does with a packet, apart from the prefix that it does it for."""

from collections.abc import Hashable
from typing import NamedTuple

from routelet.model import NextHop
from routelet.model._convert import IPAddress


class Path(NamedTuple):
    """What a route does. Each next hop has its `dev`. Unicast with no next hop is dead."""

    type: str = "unicast"
    nexthops: tuple[NextHop, ...] = ()
    prefsrc: IPAddress | None = None
    mtu: int | None = None
    kernel_lacks: bool = False  # so the slow path cannot carry its packets
    onward: int = 0  # the table in which the lookup goes on, if the one next hop is a VRF

    def uses(self, dev: str) -> bool:
        return any(hop.dev == dev for hop in self.nexthops)


class Target(NamedTuple):
    """What to do with a prefix. With no `path` the feed's route is deleted, if it has one.

    Routes with the same `shared` key share one group, which `Feed.apply` can redefine in one update.
    """

    table: int
    protocol: int
    path: Path | None
    shared: Hashable | None = None
