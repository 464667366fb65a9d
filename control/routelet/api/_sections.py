"""What IPython and Jupyter show of a router and its collections."""

from collections.abc import Iterator
from itertools import islice

from routelet._protocol import Backend
from routelet.model import Route, Rule
from routelet.model._display import Row, Section
from routelet.model._text import nexthop_text, rule_text
from routelet.model._value import Value, plain

_ROWS = 25  # the most that a table shows of a collection
_HOPS = 4  # the most that a row shows of a route's


def collection(backend: Backend, kind: str) -> Section:
    total = backend.count(kind, {})
    values = backend.page({}, _ROWS, None)[0] if kind == "routes" else backend.select(kind, {})
    rows = [_row(value) for value in islice(values, _ROWS)]
    title = "routes of the main table" if kind == "routes" else kind
    return Section(f"{title}: {total:,}", rows, [f"... and {total - _ROWS:,} more"] * (total > _ROWS))


def router(backend: Backend, title: str) -> Iterator[Section]:
    stats = backend.stats()
    yield Section(f"{title}: forwarded {stats.forwarded:,}, delivered {stats.delivered:,}")
    yield collection(backend, "interfaces")
    yield collection(backend, "rules")
    yield collection(backend, "routes")
    if drops := stats.drops.most_common():
        yield Section("drops", [{"reason": reason, "packets": f"{count:,}"} for reason, count in drops])


def _route(route: Route) -> Row:
    several = len(route.nexthops) > 1
    hops = [nexthop_text(hop, weight=several) for hop in route.nexthops]
    hops[_HOPS:] = [f"and {len(hops) - _HOPS} more"] if len(hops) > _HOPS else []
    return {
        "dst": route.dst,
        "type": None if route.type == "unicast" else route.type,
        "nexthops": ", ".join(hops),
        "prefsrc": route.prefsrc,
        "metric": route.metric,
        "protocol": route.protocol,
        "owner": route.owner,
    }


def _row(value: Value) -> Row:
    if isinstance(value, Route):
        return _route(value)
    if isinstance(value, Rule):
        return {
            "priority": value.priority,
            "family": value.family,
            "rule": rule_text(value),
            "owner": value.owner,
            "packets": f"{value.packets:,}",
        }
    # Every field has its place, so that the columns keep one order whichever rows fill them.
    given = {key: plain(field) for key, field in value._given().items()}
    return dict.fromkeys(value._complete()) | {
        key: ", ".join(field) if isinstance(field, list) else field for key, field in given.items()
    }
