"""What a route does, in a form that FRR's routes and ours can both take."""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from routelet.model import Route
from routelet.model._defaults import STAND_IN_GATEWAY


class Hop(NamedTuple):
    via: str  # or empty
    dev: str
    weight: int

    def __str__(self) -> str:
        return f"via {self.via} dev {self.dev}" if self.via else f"dev {self.dev}"


class Action(NamedTuple):
    type: str
    hops: frozenset[Hop] = frozenset()
    refusal: str = ""  # why the data plane will not follow it, by the name that `status` counts it under

    @classmethod
    def unicast(cls, hops: Iterable[Hop], down: Collection[str]) -> "Action":
        """Weights count as shares. Next hops without carrier do not count, as zebra may or may not resend."""
        distinct = set(hops)
        live = [hop for hop in distinct if hop.dev not in down] or distinct
        unit = math.gcd(*(hop.weight for hop in live))
        return cls("unicast", frozenset(hop._replace(weight=hop.weight // unit) for hop in live))

    @classmethod
    def of(cls, route: Route, down: Collection[str]) -> "Action":
        if route.type != "unicast":
            return cls(route.type)
        hops = (Hop(str(hop.via or ""), str(hop.dev), hop.weight) for hop in route.nexthops)
        return cls.unicast(hops, down)

    def sent_inline(self) -> "Action":
        """An IPv4 route as zebra before 10.6 sends it without next-hop groups."""
        hops = (hop._replace(via=str(STAND_IN_GATEWAY)) if ":" in hop.via else hop for hop in self.hops)
        return self._replace(hops=frozenset(hops))

    def __str__(self) -> str:
        several = len(self.hops) > 1
        hops = [f"nexthop {hop} weight {hop.weight}" if several else str(hop) for hop in sorted(self.hops)]
        return (" ".join(hops) or self.type) + f" ({self.refusal})" * bool(self.refusal)
