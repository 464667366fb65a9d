"""Prints the router's objects, as `ip` would or as JSON."""

import json
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from socket import AF_INET, AF_INET6, inet_ntop

from attrs import evolve

from routelet._cli import links
from routelet._cli.invocation import Invocation, to_json, warn
from routelet._formats.ip.context import Context
from routelet._formats.ip.requests import Follow, Show
from routelet._formats.ip.route import scope_of
from routelet._protocol import KINDS, route_pages
from routelet._protocol.batch import RECORD, RouteBatch
from routelet.model import Flow, Group, Meter, NotFoundError, Route, RouterError, Rule, Vrf, _convert
from routelet.model._text import route_text, rule_text

_STAND_INS = {4: _convert.network("255.255.255.254/31"), 6: _convert.network("ffff::/127")}
_COLOURS = re.compile(
    r"(?P<c32>(?<!\S)UP(?!\S))|(?P<c31>(?<!\S)DOWN(?!\S))|(?P<c33>(?<!\S)(?:\w\w:){5}\w\w(?!\S))"
    r"|(?P<c35>\b(?:\d+\.){3}\d+)|(?P<c34>(?<!\S)[0-9a-f]*:[0-9a-f]*:[0-9a-f:]*)"
)


def objects(request: Show, context: Context, invocation: Invocation) -> None:
    lines: Iterable[str]
    if request.kind == "routes":
        lines = _routes(request, context, invocation)
    elif request.kind in ("interfaces", "addresses"):
        lines = links.lines(request, invocation)
    else:
        lines = _others(request, context, invocation)
    if invocation.json:
        _print_array(lines, invocation)
        return
    if invocation.oneline:
        lines = (line.replace("\n", "\\") for line in lines)
    if invocation.colour:
        lines = (_COLOURS.sub(lambda m: f"\x1b[{str(m.lastgroup)[1:]}m{m[0]}\x1b[0m", line) for line in lines)
    sys.stdout.writelines(f"{line}\n" for line in lines)


def _print_array(items: Iterable[str], invocation: Invocation) -> None:
    """An item at a time, since a table may have a million routes."""
    opening, between, closing = "[", ", ", "]"
    if invocation.pretty:
        opening, between, closing = "[\n", ",\n", "\n]"
        items = (textwrap.indent(json.dumps(json.loads(item), indent=2), "  ") for item in items)
    count = 0
    for count, item in enumerate(items, 1):
        sys.stdout.write((between if count > 1 else opening) + item)
    print(closing if count else "[]")


def _table_label(table: str | int | None, context: Context, invocation: Invocation) -> str | int | None:
    """A table as `ip` would call it: by its name in rt_tables, or with -N by its number."""
    if invocation.numeric:
        return context.table_number(table) if isinstance(table, str) else table
    names = (name for name, number in context.table_numbers.items() if number == table)
    return next((name for name in names if context.table(name) == table), table)


def _routes(request: Show, context: Context, invocation: Invocation) -> Iterator[str]:
    def describe(route: Route) -> str:
        if invocation.json:
            return to_json(route)
        route = evolve(route, table=_table_label(route.table, context, invocation))
        text = route_text(route, separator="\n\t")
        # With no gateway to tell its family, `default` would be loaded again as IPv4.
        unmarked = "family" not in request.where or not any(hop.via for hop in route.nexthops)
        ambiguous = unmarked and route.dst.version == 6
        return text.replace("default", "::/0", 1) if ambiguous and not route.dst.prefixlen else text

    def wanted(route: Route) -> bool:
        return "cache" not in request.filters and request.filters.get("scope") in (None, scope_of(route))

    pages = route_pages(invocation.backend, request.where)
    return (line for page in pages for line in _each_route(page, wanted, describe, invocation.json))


def _each_route(
    batch: RouteBatch, wanted: Callable[[Route], bool], describe: Callable[[Route], str], host_lengths: bool
) -> Iterator[str]:
    """Describes each template once and fills in the prefixes, since a table may have a million."""
    around = {}
    for target, template in enumerate(batch.templates):
        if wanted(template):
            stand_in = _STAND_INS[template.dst.version]
            around[target] = describe(template._at(stand_in)).split(str(stand_in), 1)
    for address, version, length, target in RECORD.iter_unpack(batch.records):
        if target not in around:
            continue
        if length == 0:
            yield describe(batch.templates[target]._at(_STAND_INS[version].supernet(new_prefix=0)))
            continue
        text = inet_ntop(AF_INET, address[:4]) if version == 4 else inet_ntop(AF_INET6, address)
        is_host = length == _STAND_INS[version].max_prefixlen
        yield (text if is_host and not host_lengths else f"{text}/{length}").join(around[target])


def _others(request: Show, context: Context, invocation: Invocation) -> Iterator[str]:
    found = invocation.select(request.kind, request.where)
    if within := request.filters.get("to"):
        found = [neighbour for neighbour in found if neighbour.dst in within]
    if request.missing and not found:
        raise NotFoundError(request.missing)
    if request.kind == "vrfs" and not invocation.json:
        yield f"{'Name':16} Table\n{'-' * 23}"
    for value in found:
        if invocation.json:
            yield to_json(value)
        elif isinstance(value, Rule):
            yield rule_line(evolve(value, table=_table_label(value.table, context, invocation)), invocation)
        elif isinstance(value, Vrf):
            yield f"{value.name:16} {value.table:5}"
        elif isinstance(value, Flow | Group | Meter):
            yield value._text(counts=invocation.stats)
        else:
            yield KINDS[request.kind].line(value)


def rule_line(rule: Rule, invocation: Invocation) -> str:
    owner = "" if rule.owner == "system" else f" owner {rule.owner}"
    counters = f"\n\tpackets {rule.packets} bytes {rule.bytes}" if invocation.stats else ""
    return f"{rule.priority}:\t{rule_text(rule)}{owner}{counters}"


def journey(request: Follow, invocation: Invocation) -> None:
    """Prints a trace, or what `ip route get` would make of it."""
    trace = invocation.backend.trace(bytes(request.packet), request.where)
    if request.view == "trace":
        invocation.print_json(trace) if invocation.json else print(trace)
        return
    dst = request.packet.dst
    if trace.rule and trace.rule.hook:
        raise RouterError(f"the route to {dst} is up to the hook {trace.rule.hook}; see `routelet trace`")
    if trace.verdict == "kernel":
        notice = f"the route to {dst} is up to the kernel, on the slow path; see `ip route get`"
        if not trace.route:
            raise RouterError(notice)
        warn([notice])
    if not trace.route and trace.verdict != "drop" and any(step.flow for step in trace.steps):
        raise RouterError(f"the way to {dst} is up to the switch's flows; see `routelet trace`")
    if trace.verdict == "drop" or not (route := trace.route):
        raise RouterError(f"{dst} cannot be reached: {trace.explanation or trace.verdict} ({trace.reason})")
    if request.view == "get":
        hops = (trace.nexthop,) if trace.nexthop else route.nexthops
        route = evolve(route, dst=dst, nexthops=hops)
    if invocation.json:
        invocation.print_json([route])
    else:
        print(route_text(route, separator="\n\t"))
