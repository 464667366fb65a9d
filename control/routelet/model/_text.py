"""Routes and rules in the words of `ip`."""

from routelet.model._link import Neighbour
from routelet.model._route import NextHop, Route
from routelet.model._rule import SELECTORS, Rule, Selector


def _pairs(**words: object) -> list[str]:
    return [f"{word} {value}" for word, value in words.items() if value is not None]


def _selected(rule: Rule, selector: Selector) -> object:
    """As in `ip`, bits are in hexadecimal."""
    value, mask = getattr(rule, selector.key), selector.mask and getattr(rule, selector.mask)
    if value is None or not (selector.mask or selector.key == "tos"):
        return value
    return f"{value:#x}" if mask is None else f"{value:#x}/{mask:#x}"


def nexthop_text(hop: NextHop, *, version: int | None = None, weight: bool = False) -> str:
    via = f"inet6 {hop.via}" if hop.via and version == 4 and hop.via.version == 6 else hop.via
    words = _pairs(via=via, dev=hop.dev, weight=hop.weight if weight else None)
    return " ".join(words + ["onlink"] * hop.onlink)


def route_text(route: Route, *, separator: str = " ") -> str:
    """`separator` comes before each next hop of a route that has several."""
    dst, several = route.dst, len(route.nexthops) > 1
    hops = [nexthop_text(hop, version=dst.version, weight=several) for hop in route.nexthops]
    words = [route.type] * (route.type != "unicast")
    words.append(str(dst.network_address if dst.prefixlen == dst.max_prefixlen else dst))
    if dst.prefixlen == 0:
        words[-1] = "default"
    words += [] if several else hops
    words += _pairs(
        vrf=route.vrf,
        table=None if route.vrf or route.table == "main" else route.table,
        proto=route.protocol,
        src=route.prefsrc,
        metric=route.metric or None,
        mtu=route.mtu,
        owner=route.owner,
    )
    return separator.join([" ".join(words), *(f"nexthop {hop}" for hop in hops if several)])


def rule_text(rule: Rule) -> str:
    """The selectors and the action, without the priority."""
    words = ["not"] * rule.invert + [f"from {rule.src or 'all'}"]
    words += _pairs(
        to=rule.dst,
        **{each.key: _selected(rule, each) for each in SELECTORS},
        lookup="[l3mdev-table]" if rule.l3mdev else rule.table,
        suppress_prefixlength=rule.suppress_prefixlength,
        goto=rule.goto,
        hook=rule.hook,
        fallback=rule.fallback,
    )
    return " ".join([*words, rule.type] if rule.type else words)


def neighbour_text(neighbour: Neighbour) -> str:
    lladdr = f" lladdr {neighbour.lladdr}" if neighbour.lladdr else ""
    return f"{neighbour.dst} dev {neighbour.dev}{lladdr} {neighbour.state.upper()}"
