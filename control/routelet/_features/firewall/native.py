"""A compiled ruleset in the form that the bindings take."""

import struct
from collections.abc import Mapping
from typing import Any

from routelet._engine import _native
from routelet._engine.state import LOOPBACK, State
from routelet._features.firewall.compiler import Compiler, Program
from routelet._features.firewall.program import HOOKS, packed
from routelet._features.firewall.sets import Span
from routelet._features.firewall.symbols import name_key, name_value

_NAMES = struct.Struct("16s16sHH12x")  # struct rl_names


def names(state: State) -> bytes:
    rows = [bytes(_NAMES.size)] * (1 + max(link.id for link in state.links.values()))
    for name, link in state.links.items():
        if name != LOOPBACK:  # the router's own packets arrive on no interface
            own, master = name_value(name), name_value(link.value.vrf or name)
            rows[link.id] = _NAMES.pack(packed(own), packed(master), name_key(own), name_key(master))
    return b"".join(rows)


def _prefix(span: Span | None, size: int) -> tuple[bytes, int]:
    """The longest that covers it."""
    low, high = span or (0, (1 << 8 * size) - 1)
    free = (low ^ high).bit_length()
    return (low >> free << free).to_bytes(size), 8 * size - free


def _match(hulls: Mapping[str, Span], version: int) -> _native.Rule:
    selectors = {key: span for key, span in hulls.items() if key in ("protocol", "sport", "dport")}
    for key in hulls.keys() & {"iif", "oif"}:
        if hulls[key][0] == hulls[key][1]:
            selectors[key] = (name_key(hulls[key][0]),) * 2
    src, dst = (_prefix(hulls.get(key), 4 if version == 4 else 16) for key in ("src", "dst"))
    return _native.Rule(0, True, True, False, src, dst, selectors, 0, 0, -1, 0)


def _program(compiled: Compiler, program: Program, version: int) -> Any:
    starts = [program.starts.get(number, 0) for number in range(len(compiled.chains))]
    indexes = [([_match(hulls, version) for hulls in index.hulls], index.starts) for index in program.indexes]
    return bytes(program.ops), starts, [program.stages[hook] for hook in HOOKS], indexes


def stage(router: _native.Router, compiled: Compiler, former: Compiler | None) -> None:
    """Counters, limits and changing sets carry on from `former`, if they belong to the same objects."""

    def of(table: Any) -> object:
        return (table.family, table.name, table.handle) if table.in_kernel else table

    def identity(compiler: Compiler, set: Any) -> object:
        table = next(each for each in compiler.tables if (each.family, each.name) == (set.family, set.table))
        return of(table), set.name, set.handle

    slots = {(of(table), key): slot for (table, key), slot in former.slots.items()} if former else {}
    kept = {identity(former, e.set): (n, e) for n, e in enumerate(former.sets) if e.dynamic} if former else {}
    sets = []
    for elements in compiled.sets:
        number, old = (
            kept.get(identity(compiled, elements.set), (None, None)) if elements.dynamic else (None, None)
        )
        sets.append(elements.row(number if old and old.is_like(elements) else None))
    router.stage_ruleset(
        programs=[_program(compiled, program, version) for version, program in compiled.programs.items()],
        sets=sets,
        slots=[slots.get((of(table), key)) for table, key in compiled.slots],
        texts=bytes(compiled.texts),
        transit=compiled.transit,
        translates=compiled.translates,
        shared=compiled.shared,
    )
