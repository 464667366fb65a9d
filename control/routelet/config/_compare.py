"""One spelling for each configuration, and the differences between two."""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any

from attrs import evolve, fields

from routelet._protocol import KINDS, RouteBatch
from routelet.config._config import SECTIONS, SETTINGS, Config
from routelet.config._references import References
from routelet.model import ConfigChange, Interface, Route, Rule, Table, _convert, _names
from routelet.model._kind import diff
from routelet.model._route import default_table
from routelet.model._rule import by_priority

IMPLIED = {Interface(name="lo"), *(Table(name=name, id=id) for name, id in _names.TABLES.items())}


class Speller:
    """Names tables as one configuration declares them, and finds each gateway's interface in it."""

    def __init__(self, config: Config) -> None:
        self._references = References(config)
        self._names = {table.id: table.name for table in config.tables if table.name}
        self._vrfs = {vrf.table: vrf.name for vrf in config.vrfs}

    def __call__(self, config: Config, section: str) -> Iterator[Any]:
        values = getattr(config, section)
        return each_route(self._route, values) if section == "routes" else map(self._other, values)

    def _other(self, value: Any) -> Any:
        if isinstance(value, Rule) and value.table and (table := self._references.table_id(value)):
            return value._reported(table=_convert.table(self._names.get(table, table)))
        if isinstance(value, Table) and isinstance(name := _names.name_of(value.id, _names.TABLES), str):
            return evolve(value, name=name)
        return value

    def _route(self, route: Route) -> Route:
        if (table := self._references.table_id(route)) is None:
            return route
        hops = [evolve(hop, dev=hop.dev or self._references.way_to(hop, table)) for hop in route.nexthops]
        implied = table in self._vrfs or table == default_table(route)
        name = None if implied else self._names.get(table, table)
        return evolve(route, nexthops=hops, table=name, vrf=self._vrfs.get(table))


def each_route(change: Callable[[Route], Route], routes: Iterable[Route]) -> Iterator[Route]:
    """As `map`, but routes that differ only in their prefix cost one call between them."""
    batch = RouteBatch.of(routes)
    return iter(RouteBatch(tuple(map(change, batch.templates)), batch.records))


def canonical(config: Config) -> Config:
    """The same router, without what every router has, and with its rules in their order."""
    spell = Speller(config)
    sections: dict[str, Any] = {
        section: tuple(value for value in spell(config, section) if value not in IMPLIED)
        for section in SECTIONS
    }
    sections["rules"] = tuple(sorted(sections["rules"], key=attrgetter("priority")))
    return evolve(config, **sections)


def differences(old: Config, new: Config) -> tuple[ConfigChange, ...]:
    """Between the objects of two canonical configurations."""
    changes = [change for section in SECTIONS[:-1] for change in _keyed(section, old, new)]
    return (*changes, *_ordered(by_priority(old.rules), by_priority(new.rules)))


def _keyed(section: str, old: Config, new: Config) -> Iterator[ConfigChange]:
    for _, before, after in diff(*(KINDS[section].by_key(getattr(each, section)) for each in (old, new))):
        action = "change" if before and after else "delete" if before else "add"
        value: Any = after or before
        yield ConfigChange(action=action, section=section, value=value, previous=after and before)


def _ordered(were: dict[int, list[Rule]], are: dict[int, list[Rule]]) -> Iterator[ConfigChange]:
    """A rule that has moved among those of its priority is deleted and added."""
    for priority in sorted(were | are):
        wanted = are.get(priority, [])
        for rule in were.get(priority, []):
            if wanted[:1] == [rule]:
                del wanted[0]
            else:
                yield ConfigChange(action="delete", section="rules", value=rule)
        yield from (ConfigChange(action="add", section="rules", value=rule) for rule in wanted)


def changed_settings(old: Config, new: Config) -> tuple[str, ...]:
    """Keys such as `dataplane.workers`, or a section's name where only one of the two has it."""
    keys = []
    for section, cls in SETTINGS.items():
        were, are = getattr(old, section), getattr(new, section)
        if were and are:
            keys += [
                f"{section}.{f.name}" for f in fields(cls) if getattr(were, f.name) != getattr(are, f.name)
            ]
        elif were != are:
            keys.append(section)
    return tuple(keys)
