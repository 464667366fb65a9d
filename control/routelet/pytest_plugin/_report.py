"""What a failed test's report says of its lab."""

import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import FrameType, TracebackType

from attrs import evolve

from routelet.lab import Host, Journey, Lab, LabRouter
from routelet.model import RouterError, Trace
from routelet.packet import _ECHO_REPLIES, Packet, icmp

_PACKETS = 3  # of those that were sent last, how many are traced


def sections(lab: Lab, frames: Iterable[FrameType], directory: Callable[[], Path]) -> list[tuple[str, str]]:
    """Headings and their texts. `frames` are the failure's, and `directory` makes one for files."""
    if not lab.nodes:  # it is empty, or closed
        return []
    ways = [*_held(frames), *_sent(lab)]
    journeys = [way for _, way in ways if isinstance(way, Journey) and way.hops[0].node in lab.nodes.values()]
    shown = next((each for each in journeys if each.verdict == "drop"), journeys[0] if journeys else None)
    parts = {
        "traces": (f"{what}:\n{textwrap.indent(str(way), '  ')}" for what, way in ways),
        "drops": _drops(lab),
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


def _held(frames: Iterable[FrameType]) -> Iterator[tuple[str, Trace | Journey]]:
    """The traces in the test's variables, among which pytest keeps the parts of a failed assertion."""
    seen = set()
    for frame in frames:
        if not _is_ours(frame):
            for name, value in frame.f_locals.items():
                if isinstance(value, Trace | Journey) and id(value) not in seen:
                    seen.add(id(value))
                    yield name if name.isidentifier() else "in the assertion", value


def _sent(lab: Lab) -> Iterator[tuple[str, Journey]]:
    """The ways of the last packets, the newest first. A ping often fails on its way back, so that follows."""
    flows: dict[object, tuple[Host, bytes, Packet]] = {}
    for host, frame, packet in lab._packet_log.latest():
        flows.setdefault((host, packet.dst, packet.ipproto, packet.dport), (host, frame, packet))
    for host, frame, packet in islice(flows.values(), _PACKETS):
        with suppress(RouterError):  # a router has been closed
            journey = lab.trace(host, frame)
            yield f"{host.name} sent {evolve(packet, payload=b'')!r}, which would now go this way", journey
            end = journey.hops[-1].node
            reply = _ECHO_REPLIES.get((str(packet.ipproto), packet.icmp_type or 0))
            if (
                reply is not None
                and packet.src
                and journey.verdict != "drop"
                and isinstance(end, Host | LabRouter)
            ):
                back = lab.trace(end, icmp(src=packet.dst, dst=packet.src, icmp_type=reply))
                yield f"{end.name}'s reply to {packet.src} would go this way", back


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
    lab.draw(place / "lab.svg", journey=journey)
    yield f"drawing: {place / 'lab.svg'}"
