"""The rule list."""

import bisect
import itertools
import operator
from collections.abc import Set

import attrs

from routelet._engine.draft import Draft
from routelet._engine.editors.base import Editor, Steps
from routelet._engine.rules import select_rules
from routelet._engine.state import State
from routelet._engine.store import Store
from routelet._engine.where import nothing_matches
from routelet._protocol import Change, Where
from routelet.model import ExistsError, Rule, _convert
from routelet.model._defaults import DEFAULT_RULES, MIRRORING_OWNERS, SYSTEM, VRF_RULE
from routelet.model._rule import by_priority

_priority = operator.attrgetter("priority")


def _stored(draft: Draft, rule: Rule) -> Rule:
    table = None if rule.table is None else draft.state.table_id(rule.table)
    owner = draft.owner_of(rule.owner)
    return rule._reported(table=table and _convert.table(table), owner=owner, packets=0, bytes=0)


def _peers(rules: list[Rule], priority: int) -> range:
    return range(
        bisect.bisect_left(rules, priority, key=_priority),
        bisect.bisect_right(rules, priority, key=_priority),
    )


def insert_rule(draft: Draft, new: Rule) -> None:
    """After the others of its priority."""
    rules = draft.state.rules
    peers = _peers(rules, new.priority)
    if new in rules[peers.start : peers.stop]:
        raise ExistsError(f"rule {new.priority} exists already")
    rules.insert(peers.stop, new)
    draft.changed.add("rules")


def _replace(draft: Draft, new: Rule) -> None:
    """In place of its owner's rules of that priority and family."""
    rules = draft.state.rules
    places = [
        i for i in _peers(rules, new.priority) if (rules[i].owner, rules[i].family) == (new.owner, new.family)
    ]
    for place in reversed(places):
        del rules[place]
    rules.insert(places[0] if places else _peers(rules, new.priority).stop, new)


def _remove(draft: Draft, change: Change) -> None:
    found = select_rules(draft.state, change.where)
    if change.where.get("owner") is None:
        # The default rules can be deleted one at a time, as in Linux, but a flush spares them.
        spared = set(MIRRORING_OWNERS) - ({SYSTEM} if change.verb == "delete" else set())
        found = [rule for rule in found if rule.owner not in spared]
    if change.verb == "delete" and not found:
        raise nothing_matches("rule", change.where)
    doomed = {id(rule) for rule in (found[:1] if change.verb == "delete" else found)}
    family = change.where.get("family") and _convert.family(change.where["family"])
    rules = []
    for rule in draft.state.rules:
        if id(rule) not in doomed:
            rules.append(rule)
        elif family and rule.family is None:
            rest = attrs.evolve(rule, family="inet6" if family == "inet" else "inet")
            rules += [] if rest in draft.state.rules else [rest]
    draft.state.rules = rules


def _restore(draft: Draft, rules: list[Rule], place: int) -> None:
    """From that place on among the rules of their one priority, but for those that are back already."""
    held = draft.state.rules
    peers = _peers(held, rules[0].priority)
    present, at = {*held[peers.start : peers.stop]}, min(peers.start + _convert.u32(place), peers.stop)
    held[at:at] = [rule for rule in dict.fromkeys(rules) if rule not in present]


def _is_default(rule: Rule) -> bool:
    return rule.owner == SYSTEM and bool({rule, attrs.evolve(rule, family=None)} & {*DEFAULT_RULES, VRF_RULE})


def _marks(given: list[Rule], old: dict[int, list[Rule]], new: dict[int, list[Rule]]) -> str:
    """As an `Outcome` has them. A rule has changed if it has another place among those of its priority."""
    marks = dict.fromkeys(given, "+")
    for priority in old.keys() & new.keys():
        common = {*old[priority]} & {*new[priority]}
        places = ([rule for rule in side[priority] if rule in common] for side in (old, new))
        marks |= {now: "=" if now == before else "~" for before, now in zip(*places, strict=True)}
    return "".join(marks.pop(rule, "=") for rule in given)


class RuleEditor(Editor[Rule]):
    more_verbs = ("sync", "withdraw", "restore")

    def select(self, store: Store, where: Where) -> list[Rule]:
        return [store.rules.describe(store.state, rule) for rule in select_rules(store.state, where)]

    def count(self, store: Store, where: Where) -> int:
        return len(select_rules(store.state, where))

    def survey(self, store: Store) -> dict[Rule, Rule]:
        return {rule: store.rules.describe(store.state, rule) for rule in store.state.rules}

    def edit(self, draft: Draft, change: Change) -> None:
        (_remove if change.verb in ("delete", "flush") else super().edit)(draft, change)

    def put(self, draft: Draft, new: Rule, *, exclusive: bool) -> None:
        (insert_rule if exclusive else _replace)(draft, _stored(draft, new))

    def sync(self, draft: Draft, change: Change) -> None:
        given: list[Rule] = []

        def collect(rule: Rule) -> None:
            draft.check_syncable(rule.owner)
            given.append(_stored(draft, rule))

        draft.for_each(change, Rule, collect)
        wanted = dict.fromkeys(given)
        # Where its rules of a priority are as before, they keep their places among other owners'.
        old = by_priority(rule for rule in draft.state.rules if rule.owner == draft.owner)
        new = by_priority(wanted)
        changed = {priority for priority in old | new if old.get(priority) != new.get(priority)}
        if change.report:
            gone = (rule for peers in old.values() for rule in peers if rule not in wanted)
            draft.outcome = (
                _marks(given, old, new),
                [draft.rules.describe(draft.state, each) for each in gone],
            )
        kept = (r for r in draft.state.rules if r.owner != draft.owner or r.priority not in changed)
        draft.state.rules = sorted([*kept, *(r for r in wanted if r.priority in changed)], key=_priority)

    def withdraw(self, draft: Draft, change: Change) -> None:
        doomed = {*draft.values(change, Rule)}
        draft.state.rules = [rule for rule in draft.state.rules if rule not in doomed]

    def restore(self, draft: Draft, change: Change) -> None:
        rules = (rule if _is_default(rule) else _stored(draft, rule) for rule in draft.values(change, Rule))
        for peers in by_priority(rules).values():
            _restore(draft, peers, change.where["place"])

    def stage(self, draft: Draft) -> None:
        before, state = draft.before, draft.state
        renamed = draft.changed & {"interfaces", "vrfs"} and (
            state.links.keys() != before.links.keys() or state.vrf_numbers != before.vrf_numbers
        )
        if renamed or ("rules" in draft.changed and state.rules != before.rules):
            draft.rules.stage(state)
        if "diversions" in draft.changed or (renamed and state.diversions):
            draft.rules.stage_diversions(state)

    def steps(self, after: State, before: State, remade: Set[str]) -> Steps:
        gone: list[Rule] = []
        back, were, are = [], by_priority(before.rules), by_priority(after.rules)
        # The VRFs' own rule comes and goes with them, so where it lands is put right once they are back.
        if before.vrfs != after.vrfs or (VRF_RULE in after.rules and VRF_RULE not in before.rules):
            are[VRF_RULE.priority] = [rule for rule in are.get(VRF_RULE.priority, ()) if rule != VRF_RULE]
            back += [Change("withdraw", "rules", (VRF_RULE,))] * bool(before.vrfs)
        for priority in sorted(were | are):
            old, new = were.get(priority, []), are.get(priority, [])
            # Those that are still in their old order stay. `in` moves the iterator past what it finds.
            rest, common = iter(old), set(old)
            stayed = {rule for rule in new if rule in common and rule in rest}
            gone += (rule for rule in new if rule not in stayed)
            for stays, run in itertools.groupby(enumerate(old), lambda each: each[1] in stayed):  # noqa: B023
                places, rules = zip(*run, strict=True)
                back += [] if stays else [Change("restore", "rules", rules, where={"place": places[0]})]
        return [Change("withdraw", "rules", tuple(gone))] * bool(gone), back
