"""Rules as the data plane's classifier takes them, and their counters."""

from collections.abc import Callable
from dataclasses import dataclass, field

from routelet._engine import _native
from routelet._engine.routes import native_prefix
from routelet._engine.state import ALL_TRANSIT, LOOPBACK, Diversion, State
from routelet._engine.where import converted, matching
from routelet._protocol import Where
from routelet.model import LimitError, Rule, _convert
from routelet.model._rule import FULL_MARK, SELECTORS

Selectors = dict[str, tuple[int, int]]

_ACTIONS = ("table", "l3mdev", "goto", "nop", "blackhole", "unreachable", "prohibit", "resume", "drop")
_OWN_PACKETS = (0, 0)
_KERNEL_DEVICES = (_native.MAX_INTERFACES + 1,) * 2  # by which what comes out of a tunnel is judged
_NEVER: Selectors = {"iif": (_native.MAX_INTERFACES,) * 2}


def _place_selectors(state: State, rule: Rule) -> Selectors:
    """What `iif`, `oif` and `l3mdev` ask of the ids of a packet's interfaces and VRF."""
    ranges = [("vrf", (1, 2 * _native.MAX_VRFS - 1))] if rule.l3mdev else []
    for key, name in (("iif", rule.iif), ("oif", rule.oif)):
        if name is None:
            continue
        if name in state.vrfs:
            ranges.append(("vrf", (state.vrf_numbers[name],) * 2))
            ranges.append(("iif", (1, _native.MAX_INTERFACES - 1) if key == "iif" else _OWN_PACKETS))
        elif name in state.links and (key, name) != ("oif", LOOPBACK):
            ranges.append((key, (state.links[name].id,) * 2))
        elif key == "iif" and rule.owner == "kernel":
            ranges.append((key, _KERNEL_DEVICES))
        else:
            return _NEVER
    selectors: Selectors = {}
    for key, (first, last) in ranges:
        known = selectors.get(key, (first, last))
        selectors[key] = (max(first, known[0]), min(last, known[1]))
    return selectors if all(first <= last for first, last in selectors.values()) else _NEVER


def _packet_selectors(rule: Rule, family: str) -> Selectors:
    return {
        each.field: each.operands(rule, family)
        for each in SELECTORS
        if each.field and each.operands and getattr(rule, each.key) is not None
    }


def _compile(
    state: State, rule: Rule, places: Selectors, counter: int = 0, offer: int = 0
) -> list[_native.Rule]:
    """One rule, or one for each family where they differ."""
    families = [rule.family] if rule.family else [*_convert.FAMILIES.values()]
    action = (
        rule.type or rule.fallback or ("l3mdev" if rule.l3mdev else "table" if rule.goto is None else "goto")
    )
    return [
        _native.Rule(
            priority=rule.priority,
            ip4="inet" in covered,
            ip6="inet6" in covered,
            invert=rule.invert,
            src=native_prefix(rule.src),
            dst=native_prefix(rule.dst),
            selectors=places | _packet_selectors(rule, covered[0]),
            action=_ACTIONS.index(action),
            argument=offer if rule.fallback else rule.goto or state.table_id(rule.table),
            suppress=-1 if rule.suppress_prefixlength is None else rule.suppress_prefixlength,
            counter=counter,
        )
        for covered in ([[family] for family in families] if rule.tos else [families])
    ]


def _compile_diversion(state: State, diversion: Diversion) -> list[_native.Rule]:
    ways: Selectors = {} if diversion.own else {"iif": (1, _native.MAX_INTERFACES - 1)}
    if diversion.unwrapping:  # a tunnel asks about these with no interface on either side
        ways = {"iif": _OWN_PACKETS, "oif": _OWN_PACKETS}
    return _compile(state, diversion.match, ways | _place_selectors(state, diversion.match))


def select_rules(state: State, where: Where) -> list[Rule]:
    """The stored rules that have these fields."""
    wanted = converted(Rule, where)
    if wanted.get("table") is not None:
        wanted["table"] = _convert.table(state.table_id(wanted["table"]))
    for key in ("src", "dst"):
        if wanted.get(key) is not None and wanted[key].prefixlen == 0:
            wanted |= {key: None, "family": _convert.FAMILIES[wanted[key].version]}
    if wanted.get("fwmask") == FULL_MARK and wanted.get("fwmark"):
        wanted["fwmask"] = None
    return matching(state.rules, wanted)


@dataclass
class _Installed:
    counter: int
    start: tuple[int, int]  # what the counter read when this rule took it over
    places: Selectors | None = None
    compiled: list[_native.Rule] = field(default_factory=list)


class Rules:
    def __init__(self, router: _native.Router, offer: Callable[[Rule], int]) -> None:
        self._router, self._offer = router, offer
        self._installed: dict[Rule, _Installed] = {}
        self._free: list[int] = []

    def stage(self, state: State) -> None:
        """Only new rules, and those whose interfaces have come or gone, are converted again."""
        if len(state.rules) > _native.MAX_RULES:
            raise LimitError(f"a router has at most {_native.MAX_RULES} rules")
        compiled = []
        for rule in state.rules:
            installed = self._installed.get(rule) or self._install(rule)
            if (places := _place_selectors(state, rule)) != installed.places:
                installed.compiled = _compile(state, rule, places, installed.counter, self._offer(rule))
                installed.places = places
            compiled += installed.compiled
        self._router.stage_rules(compiled)

    def stage_diversions(self, state: State) -> None:
        wanted = dict.fromkeys(each for asked in state.diversions.values() for each in asked)
        compiled = [rule for each in wanted for rule in _compile_diversion(state, each)]
        if len(compiled) > _native.MAX_RULES:  # the kernel can tell the rest apart
            own = any(each.own for each in wanted)  # or tunnels would run in clear
            compiled = _compile_diversion(state, ALL_TRANSIT._replace(own=own))
        self._router.stage_diversions(compiled, "rules" in state.kernel_lacks)

    def _install(self, rule: Rule) -> _Installed:
        counter = self._free.pop() if self._free else len(self._installed)
        self._installed[rule] = _Installed(counter, self._router.rule_counters(counter))
        return self._installed[rule]

    def keep_only(self, state: State) -> None:
        for rule in self._installed.keys() - state.rules:
            self._free.append(self._installed.pop(rule).counter)

    def describe(self, state: State, rule: Rule) -> Rule:
        installed = self._installed[rule]
        packets, octets = self._router.rule_counters(installed.counter)
        table = state.table_name(rule.table) if isinstance(rule.table, int) else rule.table
        return rule._reported(
            table=table, packets=packets - installed.start[0], bytes=octets - installed.start[1]
        )

    def by_counter(self) -> dict[int, Rule]:
        return {installed.counter: rule for rule, installed in self._installed.items()}
