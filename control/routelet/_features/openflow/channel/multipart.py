"""Answers the multipart requests (section 7.3.5).

Each is called under the lock, and leaves all slow work to its iterator.
"""

import importlib.metadata
import socket
from collections.abc import Callable, Iterable
from functools import cache
from struct import Struct

from routelet._engine.core import Core
from routelet._engine.status import interface_stats
from routelet._features.openflow.ports import Port
from routelet._features.openflow.switch import switch_of
from routelet._features.openflow.wire import flows, groups, meters, ports, table_features
from routelet._features.openflow.wire.framing import PAUSE, exactly
from routelet.model import Flow
from routelet.model._flows.codes import Code
from routelet.model._flows.words import ANY

TABLE_FEATURES = 12
_EXPERIMENTER = 0xFFFF
_NOTHING, _ID, _QUEUE = Struct(""), Struct("!I4x"), Struct("!II")
_DESCRIPTION = Struct("255sx255sx255sx31sx255sx")
_ALL_QUEUES = 0xFFFF_FFFF

Entries = Iterable[bytes]
Answer = Callable[[Core, bytes], Entries]


def megabits(core: Core, port: Port) -> int:
    """Its speed, or 0 if that is unknown."""
    link = core.state.links.get(port.name)
    device = core.ports.report(link.value.port) if link and link.value.port else None
    return (device and device.speed) or 0


def chosen_ports(core: Core, number: int, unknown: Code) -> list[Port]:
    held = switch_of(core).ports()
    if number != ANY and number not in held:
        raise unknown.refusal(f"there is no port {number}")
    return [held[each] for each in sorted(held) if number in (each, ANY)]


def _id(body: bytes, every: int) -> int | None:
    (id,) = exactly(_ID, body)
    return None if id == every else id


@cache
def _description() -> bytes:
    texts = "routelet", "DPDK", importlib.metadata.version("routelet"), "None", socket.gethostname()
    return _DESCRIPTION.pack(*(text.encode(errors="replace") for text in texts))


def _flows(pages: Iterable[list[Flow]]) -> Entries:
    for page in pages:
        yield from map(flows.encode_stats, page)
        yield PAUSE


def _aggregate(pages: Iterable[list[Flow]]) -> Entries:
    packets = size = count = 0
    for page in pages:
        packets += sum(flow.packets for flow in page)
        size += sum(flow.bytes for flow in page)
        count += len(page)
        yield PAUSE
    yield flows.AGGREGATE.pack(packets, size, count)


def _tables(core: Core) -> Entries:
    tables = enumerate(switch_of(core).flows.table_counts())
    return [flows.TABLE_STATS.pack(table, *counts) for table, counts in tables]


def _port_descriptions(core: Core) -> Entries:
    held = chosen_ports(core, ANY, Code.BAD_PORT)
    return [ports.encode_port(port, megabits(core, port)) for port in held]


def _port_stats(core: Core, body: bytes) -> Entries:
    chosen = chosen_ports(core, exactly(_ID, body)[0], Code.BAD_PORT)
    return [ports.encode_stats(p.number, interface_stats(core, core.state.links[p.name])) for p in chosen]


def _queues(core: Core, body: bytes) -> Entries:
    number, queue = exactly(_QUEUE, body)
    chosen_ports(core, number, Code.BAD_QUEUE_PORT)
    if queue != _ALL_QUEUES:
        raise Code.BAD_QUEUE_ID.refusal("ports have no queues to count")
    return ()


def _table_features(core: Core, body: bytes) -> Entries:
    table_features.check_request(body)
    return table_features.encode()


def _bodiless(answer: Callable[[Core], Entries]) -> Answer:
    return lambda core, body: exactly(_NOTHING, body) or answer(core)


_ANSWERS: dict[int, Answer] = {
    0: _bodiless(lambda _: [_description()]),
    1: lambda core, body: _flows(switch_of(core).listing(flows.decode_query(body))),
    2: lambda core, body: _aggregate(switch_of(core).listing(flows.decode_query(body))),
    3: _bodiless(_tables),
    4: _port_stats,
    5: _queues,
    6: lambda core, body: map(groups.encode_stats, switch_of(core).groups.report(_id(body, groups.ALL))),
    7: _bodiless(lambda core: map(groups.encode_description, switch_of(core).groups.report(None))),
    8: _bodiless(lambda _: [groups.FEATURES]),
    9: lambda core, body: map(meters.encode_stats, switch_of(core).meters.report(_id(body, meters.ALL))),
    10: lambda core, body: map(meters.encode_config, switch_of(core).meters.report(_id(body, meters.ALL))),
    11: _bodiless(lambda _: [meters.FEATURES]),
    TABLE_FEATURES: _table_features,
    13: _bodiless(_port_descriptions),
}


def answer(core: Core, kind: int, body: bytes) -> Entries:
    if kind not in _ANSWERS:
        code = Code.BAD_EXPERIMENTER if kind == _EXPERIMENTER else Code.BAD_MULTIPART
        raise code.refusal(f"there is no multipart request of the type {kind}")
    return _ANSWERS[kind](core, body)
