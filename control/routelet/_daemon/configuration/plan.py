"""The operator's part of a router's state, and the changes that make it equal to a configuration."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from attrs import evolve, fields

from routelet._daemon.configuration.drift import kept_note, with_outside_settings
from routelet._engine import _native
from routelet._engine.core import Core
from routelet._engine.routes import USERS
from routelet._engine.state import LOOPBACK, Link, State
from routelet._engine.undo import steps_between
from routelet._protocol import Change, RouteBatch
from routelet._protocol.kinds import KINDS, PLAIN_KINDS
from routelet.config import Config
from routelet.config._compare import canonical, each_route
from routelet.config._references import References
from routelet.config._source import Keys
from routelet.model import (
    Address,
    ExistsError,
    Interface,
    InUseError,
    LimitError,
    MachineError,
    Route,
    RouterError,
    Rule,
    Table,
    _convert,
    _names,
)
from routelet.model._defaults import DEFAULT_RULES, MIRRORING_OWNERS, VRF_RULE
from routelet.model._value import convert

CONFIG, API = OPERATOR = ("config", "api")
MAX_UNSAVED_ROUTES = 100_000
_ROUTES = KINDS["routes"]


@dataclass(frozen=True)
class Holdings:
    """A router's state, who made the objects that have no owner, and the operator's routes."""

    state: State
    makers: dict[tuple[str, object], str]
    routes: Sequence[Route]  # with their tables by number

    @classmethod
    def of(cls, core: Core) -> "Holdings":
        if (count := core.router.count_routes(_owned_by(core, API))) > MAX_UNSAVED_ROUTES:
            raise LimitError(
                f"{count:,} routes have the owner api, and a configuration takes in at most "
                f"{MAX_UNSAVED_ROUTES:,}; load so many under an owner of their own"
            )
        batches = (core.routes.select(State(), _owned_by(core, owner)) for owner in OPERATOR)
        return cls(core.state, dict(core.makers), [route for batch in batches for route in batch])

    def maker(self, kind: str, key: object) -> str:
        return self.makers.get((kind, key), CONFIG)

    def config(self, settings: Config) -> Config:
        """The operator's objects, and those interfaces, VRFs and tables of others that they need."""
        state = self.state

        def owned(values: Any) -> list[Any]:
            return [evolve(value, owner=None) for value in values if value.owner in OPERATOR]

        def made(kind: str, keys: Any) -> set[Any]:
            return {key for key in keys if self.maker(kind, key) in OPERATOR}

        # Where both have a route, it is that of api which forwards, and that comes later.
        ownerless = each_route(lambda route: evolve(route, owner=None), self.routes)
        routes = _ROUTES.by_key(ownerless).values()
        plain: Any = {k: tuple(owned(held.values())) for k, held in state.objects.items() if KINDS[k].section}
        addresses = {name: [each.address for each in owned(held)] for name, held in state.addresses.items()}
        names = made("interfaces", state.links) | {name for name, held in addresses.items() if held}
        names |= {hop.dev for route in routes for hop in route.nexthops}
        names |= {getattr(each, "dev", None) for values in plain.values() for each in values}
        values = state.interfaces()
        names |= {each.name for name in names & values.keys() for each in values[name]._stack(values)}
        names |= {link.value.master for name, link in state.links.items() if name in names}
        links = [link.value for name, link in state.links.items() if name in names]
        vrfs = made("vrfs", state.vrfs) | {link.vrf for link in links} | (names & state.vrfs.keys())
        return canonical(
            evolve(
                settings,
                tables=tuple(state.tables[id] for id in sorted(made("tables", state.tables))),
                vrfs=tuple(vrf for name, vrf in state.vrfs.items() if name in vrfs),
                interfaces=tuple(evolve(link, addresses=addresses.get(link.name, ())) for link in links),
                routes=tuple(routes),
                rules=tuple(
                    dict.fromkeys(r._reported(owner=None) for r in state.rules if r.owner in OPERATOR)
                ),
                **plain,
            )
        )

    def omissions(self) -> list[str]:
        """What is true of the router, and no configuration can say."""
        expected = (*DEFAULT_RULES, *[VRF_RULE] * bool(self.state.vrfs))
        return [
            f"the default rule {rule.priority} has been deleted, but a start will bring it back"
            for rule in expected
            if rule not in self.state.rules
        ] + [
            f"no {KINDS[name].noun} is saved, so those that were added by hand will be gone after a reboot"
            for name, held in self.state.objects.items()
            if not KINDS[name].section and any(each.owner in OPERATOR for each in held.values())
        ]


def _owned_by(core: Core, owner: str) -> _native.Filter:
    return _native.Filter(owners=core.routes.only(owner))


class Plan:
    """From `now` to `config`, which has passed its check.

    What `config` names becomes its own. What it does not name goes if it was `config`'s or, with `prune`,
    `api`'s. Nothing of any other owner's changes. Without `prune`, the settings that have been made since
    `applied` stay too, unless `config` gives them; `kept` names them.
    """

    def __init__(self, now: Holdings, config: Config, applied: Config, *, prune: bool) -> None:
        prune = convert("prune", _convert.flag, prune)
        config, self.kept = (config, []) if prune else with_outside_settings(config, applied, now.state)
        self._now, self.config = now, config
        self._replaced = OPERATOR if prune else (CONFIG,)
        self._references = References(config)
        self.named: dict[str, dict[Any, Any]] = {
            "tables": {id: Table(name=name, id=id) for name, id in _names.TABLES.items()},
            "vrfs": {vrf.name: vrf for vrf in config.vrfs},
            "interfaces": {each.name: each for each in (Interface(name=LOOPBACK), *config.interfaces)},
        }
        spelt = canonical(config)
        self.named["tables"] |= {table.id: table for table in spelt.tables}
        self._routes = [*each_route(lambda route: self._stored(route, vrf=None), spelt.routes)]
        state = State(
            tables=self._merged("tables", now.state.tables), vrfs=self._merged("vrfs", now.state.vrfs)
        )
        values = self._merged("interfaces", now.state.interfaces())
        imported = {name for name, link in now.state.links.items() if link.imported}
        imported -= self.named["interfaces"].keys()
        state.links = {
            name: Link(evolve(v, addresses=()), 0, None, None, 0, True, name in imported)
            for name, v in values.items()
        }
        # The twin of one of these goes with its parent's.
        for name in imported and imported & now.state.remade(state):
            state.links.pop(name, None)
        state.addresses = {name: self._addresses(name) for name in state.links}
        state.objects, state.rules = {name: self._plain(name) for name in PLAIN_KINDS}, self._rules(state)
        taken = {*map(_ROUTES.key, self._routes)}
        spared = [r for r in now.routes if r.owner not in self._replaced and _ROUTES.key(r) not in taken]
        makers = {(kind, key): CONFIG for kind, values in self.named.items() for key in values}
        self.outcome = Holdings(state, now.makers | makers, [*self._routes, *spared])

    def _stored(self, value: Any, **more: Any) -> Any:
        named = isinstance(value, Route) or value.table is not None
        return evolve(value, owner=CONFIG, table=self._references.table_id(value) if named else None, **more)

    def _merged(self, kind: str, held: dict[Any, Any]) -> dict[Any, Any]:
        kept = {key: value for key, value in held.items() if self._now.maker(kind, key) not in self._replaced}
        return self.named[kind] | kept | self.named[kind]

    def _yields(self, held: Any, keys: Keys, what: object) -> None:
        if held.owner not in (*OPERATOR, *MIRRORING_OWNERS):
            why = f"{what} belongs to {held.owner}; remove it there first"
            raise ExistsError(self.config._source.describe(keys, why))

    def _addresses(self, name: str) -> tuple[Address, ...]:
        interface = self.named["interfaces"].get(name)
        wanted = {
            a.ip: Address(address=a, dev=name, owner=CONFIG) for a in getattr(interface, "addresses", ())
        }
        held = self._now.state.addresses.get(name, ())
        for each in held:
            if each.address.ip in wanted:
                self._yields(each, ("interfaces", name, "addresses"), each.address.ip)
        slots = [each.owner in self._replaced or each.address.ip in wanted for each in held]
        return tuple(_filled(held, slots, [*wanted.values()]))

    def _plain(self, name: str) -> dict[Any, Any]:
        kind, held = KINDS[name], self._now.state.objects[name]
        kept = {
            key: each for key, each in held.items() if not kind.section or each.owner not in self._replaced
        }
        for index, each in enumerate(getattr(self.config, name, ())):
            if other := held.get(kind.key(each)):
                what = getattr(each, fields(kind.cls)[0].name)
                self._yields(other, *(((name,), "it") if kind.section == "single" else ((name, index), what)))
            kept[kind.key(each)] = evolve(each, owner=CONFIG)
        return kept

    def _rules(self, state: State) -> list[Rule]:
        held, wanted = defaultdict[int, list[Rule]](list), defaultdict[int, list[Rule]](list)
        for rule in self._now.state.rules:
            if rule != VRF_RULE or state.vrfs:
                held[rule.priority].append(rule)
        if state.vrfs and not self._now.state.vrfs:
            held[VRF_RULE.priority].insert(0, VRF_RULE)
        for rule in self.config.rules:
            wanted[rule.priority].append(self._stored(rule))
        rules = []
        for priority in sorted(held | wanted):
            peers, named = held[priority], {rule._reported(owner=API) for rule in wanted[priority]}
            slots = [rule.owner in self._replaced or rule in named for rule in peers]
            rules += _filled(peers, slots, wanted[priority])
        return rules

    def changes(self, core: Core) -> list[Change]:
        """Refuses if they would take another owner's objects with them."""
        for owner, what, why in self._casualties(core):
            cure = "prune them" if owner == API else "remove them first"
            raise InUseError(
                f"{self.config._source.name}: {why}, but {owner} has {what} there; keep it, or {cure}"
            )
        staying = {*self.outcome.routes}
        gone = RouteBatch.of(route for route in self._now.routes if route not in staying)
        # All are given as they were written, so that the router checks them as it would at a start.
        routes = (
            [Change("withdraw", "routes", gone)],
            [Change("sync", "routes", RouteBatch.of(self.config.routes))],
        )
        return steps_between(self._now.state, self.outcome.state, routes)

    def _casualties(self, core: Core) -> Iterator[tuple[str, str, str]]:
        now, then = self._now.state, self.outcome.state
        renewed = now.remade(then)
        for name, link in then.links.items():
            vrf, parent = link.value.vrf, link.value.parent
            if name not in self.named["interfaces"] and name in now.links:
                if parent in renewed:
                    yield (
                        self._now.maker("interfaces", name),
                        "VLANs" if link.value.vlan else "macvlans",
                        f"{parent} would be deleted",
                    )
                if (master := link.value.master) and master not in then.links:
                    yield self._now.maker("interfaces", name), "members", f"{master} would be deleted"
                if vrf and vrf not in then.vrfs:
                    yield self._now.maker("interfaces", name), "interfaces", f"VRF {vrf} would be deleted"
            elif vrf and vrf not in then.vrfs:
                yield API, f"put {name}", f"VRF {vrf} would be deleted"
            elif (master := link.value.master) and master not in then.links:
                yield API, f"put {name}", f"{master} would be deleted"
        for name, link in now.links.items():
            vrf = link.value.vrf
            if name in renewed:
                why = f"{name} would be deleted{' and added again' * (name in then.links)}"
                addresses = () if name in then.links else now.addresses.get(name, ())
                for kind, each in (*now.objects_on(name), *(("addresses", each) for each in addresses)):
                    if each.owner not in (*self._replaced, *MIRRORING_OWNERS):
                        yield str(each.owner), kind, why
            elif vrf != then.links[name].value.vrf or (vrf and now.vrfs[vrf].table != then.vrfs[vrf].table):
                why = f"{name} would change its VRF"
            elif then.links[name].value.master and not link.value.master:
                why = f"{name} would become a member"
            else:
                continue
            yield from ((owner, "routes", why) for owner in self._others_routing_through(core, name))
        for name, old in now.vrfs.items():
            if name not in then.vrfs or then.vrfs[name].table != old.table:
                why = f"VRF {name} would be deleted{' and added again' * (name in then.vrfs)}"
                yield from ((owner, "routes", why) for owner in self._others_routing_through(core, name))

    def _others_routing_through(self, core: Core, name: str) -> Iterator[str]:
        for route in self.outcome.routes[len(self._routes) :]:
            if any(hop.dev == name for hop in route.nexthops):
                yield API
        groups = core.routes.groups
        if using := [group for group in groups if groups[group].uses(name)]:
            scripts = (USERS[0], core.routes.only(API)[0] - 1)
            found = core.routes.select(State(), _native.Filter(owners=scripts, groups=using), 1)
            yield from (str(route.owner) for route in found)

    def located(self, error: RouterError, change: Change) -> RouterError:
        """The refusal of one of the changes, with the line that asks for it, as nearly as can be told."""
        located = self.config._located(error, self._place_of(change, error.item))
        if not self.kept or isinstance(error, MachineError):
            return located
        return type(error)(f"{located} {kept_note(self.kept)}")

    def _place_of(self, change: Change, item: int | None) -> Keys:
        value: Any = next(iter(change.values), None)
        if change.kind == "routes" and change.verb == "sync" and item is not None:
            return "routes", item
        if isinstance(value, Address):
            return "interfaces", value.dev
        name = getattr(value, "name", None) or change.where.get("name")
        return (change.kind, name) if name else (change.kind,)


def _filled(held: Sequence[Any], slots: Sequence[bool], wanted: Sequence[Any]) -> list[Any]:
    """`wanted` take the slots in turn and then follow on, so that the rest of `held` keep their places."""
    remaining = iter(wanted)
    filled = [next(remaining, None) if slot else value for value, slot in zip(held, slots, strict=True)]
    return [*filter(None, filled), *remaining]
