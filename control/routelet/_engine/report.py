"""Answers to questions about a router: listings, lookups and traces."""

from collections.abc import Sequence
from ipaddress import ip_address
from typing import Any

from routelet._engine import _native, listing
from routelet._engine.core import Core
from routelet._engine.editors import editors
from routelet._engine.editors.base import Editor
from routelet._engine.routes import route_query
from routelet._engine.state import LOOPBACK
from routelet._engine.store import RawStep
from routelet._engine.where import converted
from routelet._protocol import PAGE_ROUTES, RouteBatch, Where
from routelet.model import (
    InvalidError,
    NextHop,
    Route,
    Rule,
    Trace,
    TraceStep,
    _convert,
    _fit,
)
from routelet.model._names import TABLE_MAIN
from routelet.model._trace import OUTCOMES
from routelet.model._value import Value, convert
from routelet.packet import _as_frame

_DUPLICATE = next(drop for drop in _native.DROPS if drop[0] == "duplicate_address")


def select(core: Core, kind: str, where: Where) -> Sequence[Value] | RouteBatch:
    state = core.state
    if kind == "routes":
        return core.routes.select(state, core.routes.filter(state, route_query(where)))
    return _editor(kind).select(core, where)


def _editor(kind: str) -> Editor[Any]:
    if kind not in editors():
        raise InvalidError(f"a router has no {kind}")
    return editors()[kind]


def page(core: Core, where: Where, limit: int, after: Any) -> tuple[RouteBatch, Any]:
    limit = convert("limit", lambda value: _convert.integer(value, 1, PAGE_ROUTES), limit)
    return core.routes.page(core.state, core.routes.filter(core.state, route_query(where)), limit, after)


def count(core: Core, kind: str, where: Where) -> int:
    if kind == "routes":
        return core.router.count_routes(core.routes.filter(core.state, route_query(where)))
    return _editor(kind).count(core, where)


def lookup(core: Core, addresses: Sequence[Any], where: Where) -> list[Route | None]:
    wanted = converted(Route, where)
    table = core.state.table_id(wanted.get("table"), wanted.get("vrf"))
    rows = core.router.lookup(
        table, [convert("address", _convert.address, each).packed for each in addresses]
    )
    distinct = [row for row in dict.fromkeys(rows) if row]
    routes = dict(zip(distinct, core.routes.describe(core.state, distinct), strict=True))
    return [routes[row] if row else None for row in rows]


def _run_trace(core: Core, packet: bytes, where: Where) -> _native.Trace:
    state = core.state
    wanted = converted(Rule, where, vrf=_convert.device_name)
    iif = state.link(wanted.get("iif") or LOOPBACK, "iif")
    oif = state.link(wanted["oif"], "oif") if wanted.get("oif") else None
    vrf = wanted.get("vrf") or (oif and oif.value.vrf)
    if iif.value.name != LOOPBACK:
        _fit.check_not_member(iif.value, "iif")
        if not iif.value._type.carries_packets:
            raise InvalidError(f"{iif.value.name} has no port, so nothing arrives on it", "iif")
        if wanted.get("fwmark") is not None and state.stack(iif.value.name)[-1].value.openflow_port:
            raise InvalidError("cannot be given for a frame that meets the flow tables first", "fwmark")
        if oif or vrf not in (None, iif.value.vrf):
            raise InvalidError(
                "applies only to the router's own packets, which have iif lo", "oif" if oif else "vrf"
            )
    return core.router.trace(
        frame=_as_frame(packet),
        iif=iif.id,
        oif=oif.id if oif else 0,
        table=state.vrf(vrf).table if vrf else TABLE_MAIN,
        vrf=state.vrf_numbers[vrf] if vrf else 0,
        mark=wanted.get("fwmark"),
    )


def trace(core: Core, packet: bytes, where: Where) -> Trace:
    state, seen = core.state, _run_trace(core, packet, where)
    rules, names = core.rules.by_counter(), state.names_by_id()

    def describe(number: int, kind: int, argument: int, row: Any, detail: str) -> TraceStep:
        raw = RawStep([*OUTCOMES][kind], number, argument, detail)
        if step := next(filter(None, (each.explain(state, raw) for each in core.extensions.values())), None):
            return step
        if raw.outcome in ("encapsulate", "decapsulate"):
            return TraceStep(outcome=raw.outcome, dev=names[number])
        return TraceStep(
            rule=core.rules.describe(state, rules[number]),
            outcome=raw.outcome,
            table=state.table_name(argument) if argument else None,
            route=core.routes.describe(state, [row])[0] if row else None,
        )

    steps = tuple(describe(*step) for step in seen.steps)
    nexthop = neighbour = None
    if seen.member:
        dev, gateway = names[seen.member[0]], ip_address(seen.member[1])
        nexthop = NextHop(dev=dev, via=None if gateway.is_unspecified else gateway)
        hops = (hop for step in reversed(steps) if step.route for hop in step.route.nexthops)
        nexthop = next((hop for hop in hops if (hop.dev, hop.via) == (dev, nexthop.via)), nexthop)
    if seen.neighbour:
        neighbour = listing.describe_neighbour(state, names[seen.neighbour[0]], seen.neighbour)
    waits = seen.frames and seen.neighbour and not seen.neighbour[3]  # for want of a MAC address
    reason, explanation = _native.DROPS[seen.drop]
    route = next((step.route for step in reversed(steps) if not step.detail), None) if seen.local else None
    if route and route.dst.network_address in listing.yielded(core.router, state):
        reason, explanation = _DUPLICATE  # which the service thread would find, past the stages
    result = Trace(
        verdict="drop" if reason else "kernel" if seen.kernel else "local" if seen.local else "forward",
        iif=where.get("iif") or LOOPBACK,
        reason=reason or None,
        explanation=explanation or None,
        steps=steps,
        nexthop=nexthop,
        neighbour=neighbour,
        frames=() if waits else tuple(seen.frames),
        waiting=seen.frames[0][14:] if waits else None,
        icmp=seen.icmp,
    )
    for extension in core.extensions.values():
        result = extension.judge(result)
    return result
