"""Compiles tables into a program for each IP version: its chains, its indexes, and each hook's stages."""

import functools
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from socket import IPPROTO_TCP
from typing import Any, NamedTuple

from routelet._features.firewall import listing, symbols
from routelet._features.firewall.listing import Chain, Rule, Table, Tables
from routelet._features.firewall.program import (
    HOOKS,
    MOST_JUMPS,
    TRANSIT_HOOKS,
    VERDICTS,
    Code,
    Op,
    Stage,
    Unsupported,
)
from routelet._features.firewall.rule import RuleCompiler
from routelet._features.firewall.sets import Elements, Span
from routelet._features.firewall.symbols import Type

_FAMILIES = {4: ("inet", "ip"), 6: ("inet", "ip6")}
_LEAST_INDEXED, _MOST_INDEXED = 8, 16_384  # rules in one index
_MOST_INDEXES = 256

# Linux's priorities. All NAT chains run where their hook's translation does, whatever their own.
_REASSEMBLE, _TRACK = -400, -200
_TRANSLATE = {"prerouting": -100, "output": -100, "input": 100, "postrouting": 100}

StageRow = tuple[Stage, int, bool]  # with a chain's number, and whether its policy is to drop


class Index(NamedTuple):
    hulls: list[Mapping[str, Span]]
    starts: list[int]


@dataclass
class Program:
    ops: bytearray = field(default_factory=bytearray)
    starts: dict[int, int] = field(default_factory=dict)  # by chain
    stages: dict[str, list[StageRow]] = field(default_factory=dict)  # by hook
    indexes: list[Index] = field(default_factory=list)
    rules: dict[int, Rule] = field(default_factory=dict)  # by their last operations
    tracks: set[str] = field(default_factory=set)  # the hooks that need it
    count: int = 0  # of operations

    def append(self, ops: Sequence[Op], rule: Rule | None = None) -> None:
        self.count += len(ops)
        self.ops += b"".join(op.pack(self.count) for op in ops[:-1])
        self.ops += ops[-1].pack(self.count, last=bool(rule))
        if rule:
            self.rules[self.count - 1] = rule


def _written_sets(table: Table) -> set[str]:
    bodies = (
        body
        for rule in table.rules()
        for each in rule.expr
        for kind, body in each.items()
        if kind in ("set", "map")
    )
    return {str(body.get("set") or body.get("map"))[1:] for body in bodies if isinstance(body, dict)}


class Compiler:
    """Compiles on being made.

    With `shared` the kernel has the tables too. It then runs input and output for all but the data plane's
    own packets, and those chains matter here only if there are `tunnels`, whose outer packets it never sees.
    `known` has elements that have changed since their sets were listed.
    """

    def __init__(
        self,
        tables: Tables,
        *,
        shared: bool,
        now: int,
        tunnels: bool = False,
        known: Mapping[listing.Set, Elements] = {},
    ) -> None:
        self.tables = [table for table in tables.values() if not table.dormant]
        self.shared, self._now, self._tunnels, self._known = shared, now, tunnels, known
        self.programs = {4: Program(), 6: Program()}
        self.chains: list[Chain] = []
        self.sets: list[Elements] = []
        self.slots: dict[tuple[Table, Hashable], int] = {}
        self.texts = bytearray(1)
        self.refusals: list[str] = []
        self.helpers: list[Rule] = []  # that transit can reach
        self.translates = False
        self._numbers: dict[Chain, int] = {}
        self._set_numbers: dict[Hashable, int] = {}
        self._written = {table: _written_sets(table) for table in self.tables}
        self._callees: dict[Chain, set[Chain]] = {}
        self._set_callees: dict[int, set[Chain]] = {}
        self._jumps: set[Chain] = set()  # of the chain or the map being compiled
        self._needs_tracking: set[tuple[int, Chain]] = set()
        self._hook = ""
        for self._hook in (*TRANSIT_HOOKS, "input", "output"):
            for version in _FAMILIES:
                for table, chain in self._base_chains(version, self._hook):
                    self._compile_from(table, chain, version)
        self._check_other_hooks()
        own = any(self._base_chains(version, hook) for version in _FAMILIES for hook in ("input", "output"))
        self.transit = any(self._base_chains(v, hook) for v in _FAMILIES for hook in TRANSIT_HOOKS)
        self.transit |= own and (tunnels or not shared)
        self.is_empty = not (own or self.transit)
        self.tracks = False
        for version, program in self.programs.items():
            # NAT chains run once any rule has turned tracking on, even one that only the kernel runs.
            nat = any(c.type == "nat" for hook in TRANSIT_HOOKS for _, c in self._base_chains(version, hook))
            tracks = bool(program.tracks & {*(HOOKS if tunnels or nat or not shared else TRANSIT_HOOKS)})
            self.tracks |= tracks
            program.stages = {hook: self._stages(version, hook, tracks) for hook in HOOKS}
        self.refusals = [*dict.fromkeys(self.refusals)]

    def _base_chains(self, version: int, hook: str) -> list[tuple[Table, Chain]]:
        """Of two with the same priority, the later runs first."""
        tables = (table for table in self.tables if table.family in _FAMILIES[version])
        found = [(t, c) for t in tables for c in t.chains.values() if c.hook == hook and c.does_anything()]
        return sorted(found, key=lambda pair: -pair[1].prio)[::-1]

    def _check_other_hooks(self) -> None:
        for chain in (c for table in self.tables if table.family != "bridge" for c in table.chains.values()):
            elsewhere = chain.hook not in (None, *HOOKS) or (chain.hook and chain.family in ("arp", "netdev"))
            if elsewhere and chain.does_anything() and not self.shared:
                self.refusals.append(f"the chain {chain} needs twins, since only the kernel runs its hook")

    def _compile_from(self, table: Table, base: Chain, version: int) -> None:
        """The chains that it leads to, a level at a time."""
        level, program = {base}, self.programs[version]
        for _ in range(MOST_JUMPS + 1):
            for chain in sorted(level, key=self._number):
                if self._number(chain) not in program.starts:
                    self._compile_chain(table, chain, version)
                if (version, chain) in self._needs_tracking:
                    program.tracks.add(self._hook)
            if not (level := {callee for chain in level for callee in self._callees[chain]}):
                return
        self.refusals.append(f"the jumps from chain {base} make a loop, or are more than {MOST_JUMPS} deep")
        for chain in table.chains.values():  # the data plane must find any that they can reach
            if self._number(chain) not in program.starts:
                self._compile_chain(table, chain, version, refused=True)

    def _compile_chain(self, table: Table, chain: Chain, version: int, *, refused: bool = False) -> None:
        program = self.programs[version]
        self._jumps = self._callees.setdefault(chain, set())
        program.starts[self._number(chain)] = program.count
        if refused:
            program.append([Op(Code.UNSUPPORTED)])
            return
        rules = [RuleCompiler(self, table, rule, version).run() for rule in chain.rules]
        for each in rules:
            self._note(each, chain)
        rules = [each for each in rules if each.ops]
        first = next((at for at, each in enumerate(rules) if each.hulls), len(rules))
        self._lay_out(program, rules[:first])
        for at in range(first, len(rules), _MOST_INDEXED):
            self._lay_out(program, rules[at : at + _MOST_INDEXED])
        program.append([Op(Code.VERDICT, low=VERDICTS.index("return"))])

    def _note(self, compiled: RuleCompiler, chain: Chain) -> None:
        transit = self._hook in TRANSIT_HOOKS
        only_tcp = compiled.hulls.get("protocol") == (IPPROTO_TCP, IPPROTO_TCP)  # which no tunnel runs over
        if compiled.sets_helper and transit and self.shared:
            self.helpers.append(compiled.rule)
        elif compiled.fault and (transit or not self.shared or (self._tunnels and not only_tcp)):
            self.refusals.append(f"{compiled.fault} is not supported, in the rule {compiled.rule}")
        if any(op.needs_tracking() for op in compiled.ops):
            self._needs_tracking.add((compiled.version, chain))
        self.translates |= any(op.code == Code.NAT for op in compiled.ops)

    @staticmethod
    def _lay_out(program: Program, rules: Sequence[RuleCompiler]) -> None:
        indexed = (
            sum(bool(each.hulls) for each in rules) >= _LEAST_INDEXED and len(program.indexes) < _MOST_INDEXES
        )
        starts = []
        for place, each in enumerate(rules):
            starts.append(program.count + 1)
            program.append(
                [Op(Code.INDEXED, offset=place, object=len(program.indexes))] * indexed + each.ops, each.rule
            )
        if indexed:
            program.indexes.append(Index([each.hulls for each in rules], [*starts, program.count]))

    def _stages(self, version: int, hook: str, tracks: bool) -> list[StageRow]:
        ranked: list[tuple[int, StageRow]] = []
        translations: list[StageRow] = []
        if self.programs[version].tracks and hook == "prerouting":
            ranked.append((_REASSEMBLE, (Stage.REASSEMBLE, 0, False)))
        if tracks and hook in ("prerouting", "output"):
            ranked.append((_TRACK, (Stage.TRACK, 0, False)))
        for _, chain in self._base_chains(version, hook):
            if chain.type == "nat":
                translations.append((Stage.NAT_CHAIN, self._number(chain), chain.policy == "drop"))
            else:
                ranked.append((chain.prio, (Stage.CHAIN, self._number(chain), chain.policy == "drop")))
        if (
            tracks
            and self.shared
            and hook == "prerouting"
            and any(_REASSEMBLE <= p < _TRACK for p, _ in ranked[2:])
        ):
            ranked.insert(1, (_REASSEMBLE, (Stage.RECOGNISE, 0, False)))
        if tracks and hook in _TRANSLATE:
            ranked += [(_TRANSLATE[hook], row) for row in (*translations, (Stage.TRANSLATE, 0, False))]
        return [row for _, row in sorted(ranked, key=lambda pair: pair[0])]

    def _number(self, chain: Chain) -> int:
        if chain not in self._numbers:
            self._numbers[chain] = len(self.chains)
            self.chains.append(chain)
        return self._numbers[chain]

    def slot(self, table: Table, identity: Hashable) -> int:
        """`identity` is a named object's kind and name, or a rule's handle, a position in it, and a kind."""
        return self.slots.setdefault((table, identity), len(self.slots))

    def text(self, text: str) -> int:
        at = len(self.texts)
        self.texts += text.replace("\n", " ").encode(errors="replace") + b"\0"
        return at

    def verdict(self, table: Table, written: Any) -> int:
        ((kind, body),) = written.items()
        if kind not in ("jump", "goto"):
            return VERDICTS.index(kind)
        if body["target"] not in table.chains:
            raise Unsupported(f"a {kind} to {body['target']}, which is no chain of the table,")
        self._jumps.add(chain := table.chains[body["target"]])
        return VERDICTS.index(kind) | self._number(chain) << 8

    def elements(
        self, table: Table, written: Any, keys: Sequence[Type], data: Sequence[Type] | None
    ) -> tuple[int, Elements]:
        """`written` names a set or is one, or else is a meter. `data` is None for verdicts."""
        new_set = functools.partial(listing.Set, family=table.family, table=table.name)
        if isinstance(written, str):
            listed, dynamic = table.sets[written[1:]], written[1:] in self._written[table]
        elif "meter" in written:
            name, size = written["meter"]["name"], symbols.HOST_NUMBER.value(written["meter"].get("size", 0))
            listed, dynamic = table.sets.setdefault(name, new_set(name=name, size=size)), True
        else:
            members = written["set"] if isinstance(written["set"], list) else [written["set"]]
            listed, dynamic = new_set(name="", elem=members), False
        identity = listed if listed.name else (id(written), *((key.bits, key.form) for key in keys))
        if identity not in self._set_numbers:
            self._add_set(identity, table, listed, keys, data, dynamic)
        number = self._set_numbers[identity]
        elements = self.sets[number]
        if (
            len(keys) != len(elements.keys)
            or len(data or ()) > len(elements.data)
            or (data is None) > elements.has_verdicts
        ):
            raise Unsupported(f"a second way of using the set {listed.name}")
        self._jumps |= self._set_callees[number]
        return number, elements

    def _add_set(
        self,
        identity: Hashable,
        table: Table,
        listed: listing.Set,
        keys: Sequence[Type],
        data: Sequence[Type] | None,
        dynamic: bool,
    ) -> None:
        callers, self._jumps = self._jumps, set()
        try:
            verdict = (lambda written: self.verdict(table, written)) if data is None else None
            elements = self._known.get(listed)
            if not elements or elements.has_verdicts:
                elements = Elements(listed, keys, data or (), dynamic=dynamic, now=self._now, verdict=verdict)
            self._set_callees[len(self.sets)] = self._jumps
        finally:
            self._jumps = callers
        elements.transit = self._hook in TRANSIT_HOOKS
        if (
            dynamic
            and self.shared
            and elements.transit
            and not all(type.order for type in (*keys, *(data or ())))
        ):
            raise Unsupported(f"the type of the changing set {listed.name}")
        self._set_numbers[identity] = len(self.sets)
        self.sets.append(elements)

    def counters(self) -> Iterator[tuple[int, Table, Rule | str, int]]:
        """Each one's slot and table, its rule or its name, and its place among the rule's counters."""
        rules: dict[tuple[Table, object], Rule] = {(t, r.handle): r for t in self.tables for r in t.rules()}
        places = Counter[tuple[Table, object]]()
        for (table, identity), slot in self.slots.items():
            match identity:
                case ("counter", str(name)):
                    yield slot, table, name, 0
                case (handle, _, "counter"):
                    yield slot, table, rules[table, handle], places[table, handle]
                    places[table, handle] += 1
