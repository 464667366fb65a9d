"""What a failed test's report says of its lab."""

import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_address
from itertools import islice
from pathlib import Path
from types import FrameType, TracebackType

from attrs import evolve

from routelet.lab import FrrRouter, Host, Journey, Lab, LabRouter, NamespaceHost, Reachability, _frr_state
from routelet.model import RouterError, Trace
from routelet.model._convert import IPAddress
from routelet.model._display import printable
from routelet.packet import _ECHO_REPLIES, Packet, icmp

_Sender = Host | NamespaceHost | LabRouter

_PACKETS = 3  # of those that were sent last, how many are traced
_ROUTES, _LOG_LINES = 20, 8  # of each FRR


def sections(lab: Lab, frames: Iterable[FrameType], directory: Callable[[], Path]) -> list[tuple[str, str]]:
    """Headings and their texts. `frames` are the failure's, and `directory` makes one for files."""
    if not lab.nodes:  # it is empty, or closed
        return []
    held = [*_held(frames)]
    ways = [(name, each) for name, each in held if not isinstance(each, Reachability)]
    ways += _sent(lab, [each for _, each in held if isinstance(each, Reachability)])
    journeys = [way for _, way in ways if isinstance(way, Journey) and way.hops[0].node in lab.nodes.values()]
    shown = next((each for each in journeys if each.verdict == "drop"), journeys[0] if journeys else None)
    parts = {
        "traces": (f"{what}:\n{textwrap.indent(str(way), '  ')}" for what, way in ways),
        "drops": _drops(lab),
        "frr": _frr(lab, shown),
        "files": _files(lab, shown, directory),
    }
    return [(f"routelet {name}", text) for name, lines in parts.items() if (text := _gather(lines))]


def hide_internals(error: BaseException, entry: TracebackType) -> None:
    """A refusal is about the test's own line, and not about the frames that it came up through."""
    while isinstance(error, RouterError) and (inner := entry.tb_next):
        if _is_ours(inner.tb_frame):
            entry.tb_next = None
        else:
            entry = inner


def _is_ours(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__name__", "").partition(".")[0] == "routelet")


def _gather(lines: Iterable[str]) -> str:
    gathered: list[str] = []
    try:
        gathered += lines
    except (RouterError, OSError) as error:
        gathered.append(f"(cut short: {error})")
    return "\n".join(gathered)


def _held(frames: Iterable[FrameType]) -> Iterator[tuple[str, Trace | Journey | Reachability]]:
    """The results in the test's variables, among which pytest keeps the parts of a failed assertion."""
    seen = set()
    for frame in frames:
        if not _is_ours(frame):
            for name, value in frame.f_locals.items():
                if isinstance(value, Trace | Journey | Reachability) and id(value) not in seen:
                    seen.add(id(value))
                    yield name if name.isidentifier() else "in the assertion", value


def _unanswered(
    lab: Lab, results: Iterable[Reachability]
) -> Iterator[tuple[_Sender, bytes | Packet, Packet]]:
    for result in results:
        for (name, _), pings in result.pings.items():
            if isinstance(sender := lab.nodes.get(name), _Sender):
                yield from ((sender, icmp(dst=ping.dst), icmp(dst=ping.dst)) for ping in pings if not ping)


def _sent(lab: Lab, results: Iterable[Reachability]) -> Iterator[tuple[str, Journey]]:
    """The ways of failed pings, or else of the last packets. A ping's way back follows it."""
    flows: dict[object, tuple[_Sender, bytes | Packet, Packet]] = {}
    for host, frame, packet in [*_unanswered(lab, results)] or lab._packet_log.latest():
        flows.setdefault((host, packet.dst, packet.ipproto, packet.dport), (host, frame, packet))
    for host, frame, packet in islice(flows.values(), _PACKETS):
        with suppress(RouterError):  # a router has been closed
            journey = lab.trace(host, frame)
            packet = evolve(packet, src=_source(host, packet), payload=b"")
            yield f"{host.name} sent {packet!r}, which would now go this way", journey
            end = journey.hops[-1].node
            reply = _ECHO_REPLIES.get((str(packet.ipproto), packet.icmp_type or 0))
            if (
                reply is not None
                and packet.src
                and journey.verdict != "drop"
                and isinstance(end, _Sender)
                and journey.verdict != "kernel"
            ):
                back = lab.trace(end, icmp(src=packet.dst, dst=packet.src, icmp_type=reply))
                yield f"{end.name}'s reply to {packet.src} would go this way", back


def _source(sender: _Sender, packet: Packet) -> IPAddress | None:
    """The packet's, or the one that a host would give it."""
    if isinstance(sender, LabRouter) or (packet.src and not packet.src.is_unspecified):
        return packet.src
    if isinstance(sender, Host):
        return Packet.parse(sender._plan(packet).frame[14:]).src
    return ip_address(src) if (src := (sender._route(packet.dst) or {}).get("prefsrc")) else None


def _frr(lab: Lab, journey: Journey | None) -> Iterator[str]:
    """The routers on the journey come first, from where it ends."""
    near = [hop.node for hop in reversed(journey.hops)] if journey else []
    for router in dict.fromkeys([*near, *lab.nodes.values()]):
        if not isinstance(router, FrrRouter) or not router._frr:
            continue
        yield f"{router.name}:{' stopped' * router._frr.stopped}"
        routes = [*_frr_state.routes(router)]
        more = [f"and {len(routes) - _ROUTES:,} more lines"] * (len(routes) > _ROUTES)
        parts = {
            "sessions": [] if router._frr.stopped else [*_frr_state.sessions(router)],
            "routes": routes[:_ROUTES] + more,
            "log": router.frr_log().splitlines()[-_LOG_LINES:],
        }
        for heading, lines in parts.items():
            yield f"  {heading}:{' none' * (not lines)}"
            yield from (f"    {printable(line.rstrip())}" for line in lines)


def _drops(lab: Lab) -> Iterator[str]:
    yield from lab._packet_log.losses()
    clean = []
    for router in lab.nodes.values():
        with suppress(RouterError):
            if isinstance(router, LabRouter) and not router.stats().drops:
                clean.append(router.name)
    if clean:
        yield f"{', '.join(clean)} dropped nothing"


def _files(lab: Lab, journey: Journey | None, directory: Callable[[], Path]) -> Iterator[str]:
    if not lab.links:
        return
    place = directory()
    count = lab._save_recent(place / "lab.pcapng")
    yield f"capture of the last {count} frames: {place / 'lab.pcapng'}"
    for router in lab.nodes.values():
        if isinstance(router, FrrRouter) and router._frr:
            (log := place / f"{router.name}.log").write_text(router.frr_log(), "utf-8")
            yield f"{router.name}'s whole log: {log}"
    lab.draw(place / "lab.svg", journey=journey)
    yield f"drawing: {place / 'lab.svg'}"
