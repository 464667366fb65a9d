"""One look at two of the three, and the differences between them at that moment."""

import struct
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from socket import AF_INET, AF_INET6, inet_ntop
from typing import NamedTuple, cast

from routelet._frr.action import Action
from routelet._frr.zebra import KEY_SIZE, Tables, Zebra
from routelet._protocol import Backend, RouteBatch
from routelet.model import Interface, Route, Table, Vrf, _names
from routelet.model._route import REPORTED_TYPES
from routelet.model._text import route_text

_KEYED_RECORD = struct.Struct(f"<{KEY_SIZE}sxxI")
_VERSION_AT, _LENGTH_AT = 16, 17


class Difference(NamedTuple):
    """`expected` is FRR's and `found` the RIB's. In a `lookup`, they are the RIB's and the engine's."""

    kind: str
    table: str | int
    vrf: str | None
    dst: str
    expected: str | None
    found: str | None


def against_lookups(backend: Backend) -> list[Difference]:
    differences = []
    for address, expected, found in backend.audit():
        route = cast(Route, expected or found)
        texts = (route_text(each) if each else None for each in (expected, found))
        differences.append(Difference("lookup", route.table or "main", route.vrf, address, *texts))
    return differences


def against_frr(backend: Backend, zebra: Zebra) -> list[Difference]:
    interfaces = cast(Iterable[Interface], backend.select("interfaces", {}))
    running = {each.name: each.up and each.carrier for each in interfaces}
    down = {name for name, is_running in running.items() if not is_running}
    vrfs = {vrf.table: vrf for vrf in cast(Iterable[Vrf], backend.select("vrfs", {}))}
    theirs = zebra.routes({*running, *(vrf.name for vrf in vrfs.values())}, down)

    where = {"owner": "fpm"} | ({"vrf": zebra.vrf.name} if zebra.vrf else {"table": "all"})
    batch = cast(RouteBatch, backend.select("routes", where))
    declared = cast(Iterable[Table], backend.select("tables", {}))
    numbers = _names.TABLES | {table.name: table.id for table in declared if table.name}
    ours = _tables(batch, numbers, down)

    # A VRF's own zebra has the VRF's table as its main one, and no zebra may write to another's.
    if zebra.vrf:
        own = {zebra.vrf.table: theirs.pop(_names.TABLE_MAIN, {})}
    else:
        apart = {table for table, vrf in vrfs.items() if vrf.netns}
        own = {table: theirs.pop(table, {}) for table in (theirs.keys() | ours.keys()) - apart}

    if backend.status().twins:  # the slow path serves a route by a tunnel just as FRR means it
        for table, found in ours.items():
            for key in (key for key, action in found.items() if action.type == "kernel"):
                if key in own.get(table, ()) and own[table][key].refusal == "unknown_interface":
                    own[table][key] = found[key]

    differences: list[Difference] = []
    for table, expected in sorted(own.items()):
        vrf = vrfs[table].name if table in vrfs else None
        differences += _named(_names.name_of(table, numbers), vrf, expected, ours[table])
    for table, foreign in sorted(theirs.items()):
        refused = {key: action._replace(refusal="foreign_table") for key, action in foreign.items()}
        differences += _named(table, zebra.vrf.name if zebra.vrf else None, refused, {})
    return differences


def _named(
    table: str | int, vrf: str | None, expected: dict[bytes, Action], found: dict[bytes, Action]
) -> Iterator[Difference]:
    for key, *actions in sorted(_unequal(expected, found), key=lambda each: (each[0][_VERSION_AT], each[0])):
        texts = (str(action) if action else None for action in actions)
        yield Difference(_kind(*actions), table, vrf, _prefix_text(key), *texts)


def _tables(batch: RouteBatch, numbers: dict[str, int], down: Collection[str]) -> Tables:
    tables: Tables = defaultdict(dict)
    places = [tables[_names.number_of(route.table or "main", numbers)] for route in batch.templates]
    actions = [Action.of(route, down) for route in batch.templates]
    for key, target in _KEYED_RECORD.iter_unpack(batch.records):
        places[target][key] = actions[target]
    return tables


def _unequal(
    expected: dict[bytes, Action], found: dict[bytes, Action]
) -> Iterator[tuple[bytes, Action | None, Action | None]]:
    """It empties `found`."""
    for key, theirs in expected.items():
        ours = found.pop(key, None)
        if ours != theirs and ours != theirs.sent_inline():
            yield key, theirs, ours
    while found:
        key, ours = found.popitem()
        yield key, None, ours


def _kind(expected: Action | None, found: Action | None) -> str:
    if not expected:
        return "extra"
    if found and found.type not in REPORTED_TYPES:
        return "different"
    return "refused" if expected.refusal else "missing"


def _prefix_text(key: bytes) -> str:
    address = inet_ntop(AF_INET, key[:4]) if key[_VERSION_AT] == 4 else inet_ntop(AF_INET6, key[:16])
    source = key[KEY_SIZE:].decode()
    return f"{address}/{key[_LENGTH_AT]}" + f" from {source}" * bool(source)
