"""Makes a configuration from what `ip` says about a Linux machine."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, count
from typing import TypeAlias

from attrs import evolve

from routelet._formats import files
from routelet._formats.ip import derived, listing, route, rule
from routelet._formats.ip.context import Context
from routelet._formats.ip.devices import HEADING, Link, read_link
from routelet._formats.ip.requests import split
from routelet._formats.ip.words import Fields, Words
from routelet.config import _connected
from routelet.config._config import Config
from routelet.model import ConfigError, Interface, InvalidError, Route, Rule, Table, Vrf, _fit, _names
from routelet.model._convert import MAX_DEVICE_NAME
from routelet.model._defaults import DEFAULT_RULES, VRF_DEFAULT_METRIC, VRF_RULE
from routelet.model._link_type import link_types

Placed: TypeAlias = tuple[str, str]  # FILE:LINE, and the entry there

_ETHERNET = ("ether", "vlan", "macvlan")
_ETHERNET_MTU = 1500
_NO_MAC = "00:00:00:00:00:00"  # as on gretap0, which comes with the GRE driver
_DEFAULT_RULES = {
    family: [evolve(r, family=family, owner=None) for r in DEFAULT_RULES if r.family in (None, family)]
    for family in ("inet", "inet6")
}
_REJECTING = ("blackhole", "unreachable", "prohibit")
_RULE = re.compile(r"([0-9]+):\s")
_LOCAL = re.compile(r"^local\s+(\S+)\s+dev\s+(\S+)")
_TABLE_NAME = re.compile(r"([0-9]+|0x[0-9a-fA-F]+)\s+(\S+)")
_PARTIAL = "use --partial to leave out what cannot be imported"


def from_linux(
    paths: Iterable[files.FileName], table_numbers: Mapping[str, int], *, partial: bool = False
) -> tuple[Config, list[str]]:
    """The configuration, and warnings. The files may hold the commands' output in any order."""
    importer = _Importer(table_numbers, partial)
    for path in paths:
        importer.read(path)
    return importer.config(), importer.warnings


class _Importer:
    def __init__(self, table_numbers: Mapping[str, int], partial: bool) -> None:
        self.warnings: list[str] = []
        self._partial = partial
        self._problems: list[str] = []
        self._busybox = False
        self._numbers = dict(table_numbers)
        self._links: list[Placed] = []
        self._routes: list[Placed] = []
        self._rule_lists: list[list[Placed]] = []
        self._interfaces: dict[str, Interface] = {}
        self._vrfs: dict[int, Vrf] = {}
        self._loopbacks: dict[str | None, str] = {}  # by VRF, the interface that has its own addresses

    def read(self, path: files.FileName) -> None:
        name, last_priority = files.name_of(path), None
        with self._guard(name):
            for number, entry in listing.entries(
                name, files.lines(name, files.chunks(path)), listing.json_entries
            ):
                placed = f"{name}:{number}", entry
                if HEADING.match(entry):
                    self._links.append(placed)
                elif found := _RULE.match(entry):
                    if last_priority is None or int(found[1]) < last_priority:
                        self._rule_lists.append([])
                    self._rule_lists[-1].append(placed)
                    last_priority = int(found[1])
                elif found := _TABLE_NAME.fullmatch(entry):
                    self._numbers[found[2]] = int(found[1], 16 if "x" in found[1] else 10)
                else:
                    self._routes.append(placed)

    @contextmanager
    def _guard(self, place: str) -> Iterator[None]:
        """Stops at what cannot be imported or, in a partial import, leaves it out."""
        try:
            yield
        except (InvalidError, files.DamagedError) as error:
            problem = f"{place}: {error}" if isinstance(error, InvalidError) else str(error)
            if not self._partial:
                raise ConfigError(f"{problem} ({_PARTIAL})") from None
            self._problems.append(problem)
            self.warnings.append(f"left out {problem}")

    def config(self) -> Config:
        if not (self._links or self._routes or self._rule_lists or self._problems):
            raise ConfigError(
                "there is nothing to import; give the output of `ip addr`, `ip route` or `ip rule`"
            )
        self._busybox = _is_from_busybox([entry for _, entry in self._routes])
        if self._routes and not self._links:
            self.warnings.append("there is no output of `ip addr` here, so add the interfaces yourself")
        self._import_links()
        routes = self._import_routes()
        rules = self._import_rules({r.table for r in routes})
        if self._problems and not (self._interfaces or self._vrfs or routes or rules):
            raise ConfigError(f"{self._problems[0]} (nothing else could be imported either)")
        return Config(
            interfaces=tuple(self._interfaces.values()),
            vrfs=tuple(self._vrfs.values()),
            tables=self._declare_tables({r.table for r in routes} | {r.table for r in rules}),
            routes=routes,
            rules=rules,
        )

    def _import_links(self) -> None:
        links = []
        for place, entry in self._links:
            with self._guard(place):
                links.append((place, read_link(entry)))
        parents = {link.name: link.parent for _, link in links}
        masters = {link.master for _, link in links}

        def rank(link: Link) -> tuple[bool, ...]:
            return (
                link.kind != "vrf",
                link.kind == "macvlan",
                bool(link.parent),
                link.name not in masters,
                bool(parents.get(link.parent or "")),
            )

        for place, link in sorted(links, key=lambda placed: rank(placed[1])):
            with self._guard(place):
                self._import_link(link, parents)

    def _import_link(self, link: Link, names: Collection[str]) -> None:
        name, vrf = (
            link.name,
            next((vrf.name for vrf in self._vrfs.values() if vrf.name == link.master), None),
        )
        if link.kind == "vrf":
            if link.table is None:
                raise InvalidError(f"{name} is a VRF, whose table only `ip -d addr` shows")
            self._vrfs[link.table] = Vrf(name=name, table=link.table, fallthrough=True)
            name, vrf = _loopback_name(name, link.table, {*names, *self._loopbacks.values()}), name
            self._loopbacks[vrf] = name
        elif (master := self._interfaces.get(link.master or "")) and master._type.has_members:
            self._import_member(link)
            return
        elif link.master and not vrf:
            self.warnings.append(f"left out {name}, which is part of {link.master}")
            return
        typed = self._typed_fields(link)
        if (
            not typed
            and not link.addresses
            and (link.kind not in (*_ETHERNET, "dummy") or link.mac == _NO_MAC)
        ):
            return
        if not typed and link.kind not in (*_ETHERNET, "dummy", "vrf", "loopback"):
            hint = "; give the output of `ip -d addr`" * (
                len(link.details.keys() - {"inet", "inet6", "valid_lft"}) == 1
            )
            raise InvalidError(
                f"{name} is link/{link.kind}, and no point-to-point tunnel that the router has{hint}"
            )
        if link.parent and link.parent not in self._interfaces:
            raise InvalidError(f"the parent of {name}, {link.parent}, is not here")
        under = self._interfaces[link.parent]._stack(self._interfaces) if link.parent else []
        usual_mtu = next((each.mtu for each in under if each.mtu), _ETHERNET_MTU)
        made = Interface(
            name=name,
            **typed,
            port=f"af_packet:{name}" if link.kind == "ether" and not typed else None,
            parent=link.parent,
            vlan=link.vlan,
            protocol=link.details.get("vlan", {}).get("protocol"),
            vrf=vrf,
            addresses=link.addresses,
            mtu=link.mtu if link.kind in _ETHERNET and link.mtu != usual_mtu else None,
            up=link.up or name == "lo",
        )
        if under:
            _fit.check_parent(made, under)
        self._interfaces[name] = self._as_tunnel(made, link, names) if made._type.is_tunnel else made
        self.warnings += [f"{address} on {name} was leased, and is now fixed" for address in link.leased]

    def _as_tunnel(self, tunnel: Interface, link: Link, names: Collection[str]) -> Interface:
        """A VRF's loopback stands for the VRF as its `dev`."""
        if own := self._loopbacks.get(tunnel.dev or ""):
            self._interfaces.setdefault(own, Interface(name=own, vrf=tunnel.dev))
        elif tunnel.dev and tunnel.dev not in names:
            raise InvalidError(f"the dev of {tunnel.name}, {tunnel.dev}, is not here")
        return evolve(
            tunnel, dev=own or tunnel.dev, mtu=None if link.mtu == tunnel._type.mtu(tunnel) else link.mtu
        )

    def _import_member(self, link: Link) -> None:
        if link.kind != "ether" or link.addresses:
            raise InvalidError(f"{link.name} is in {link.master}, whose members are ports with no addresses")
        port = f"af_packet:{link.name}"
        self._interfaces[link.name] = Interface(name=link.name, port=port, master=link.master, up=link.up)

    def _typed_fields(self, link: Link) -> Fields:
        """Its type and what goes with that, if it is neither a port nor a VLAN."""
        if link.kind == "macvlan":
            return {"type": link.kind, "mac": link.mac}
        for name in link_types().keys() & link.details.keys():
            if found := link_types()[name].from_linux(link.details[name]):
                fields, lost = found
                self.warnings += [f"left out {link.name}'s {what}, which the router lacks" for what in lost]
                return {"type": name, "mac": link.mac, **fields}
        return {}

    def _import_routes(self) -> tuple[Route, ...]:
        routes: dict[object, Route] = {}
        listed: list[_connected.Listed] = []
        local: set[tuple[str, str]] = set()  # addresses and their devices
        for place, entry in self._routes:
            with self._guard(place):
                if derived.is_local(entry) or (self._busybox and derived.looks_local(entry)):
                    local.update(_LOCAL.findall(entry))
                elif not (found := self._route(entry)):
                    continue
                elif connected := self._as_connected(found, entry):
                    listed.append(_connected.Listed(connected, derived=True))
                elif routes.setdefault((found.dst, found.table, found.vrf, found.metric), found) != found:
                    raise InvalidError(f"a second route for {found.dst} needs a metric of its own")
                else:
                    listed.append(_connected.Listed(found, derived=False))
        learnt = Counter(r.protocol for r in routes.values() if r.protocol not in ("static", "kernel"))
        self.warnings += [f"routes of protocol {name} are now fixed ({n:,})" for name, n in learnt.items()]
        return _connected.reconcile(self._interfaces, listed, local, self.warnings)

    def _route(self, entry: str) -> Route | None:
        words = Words(entry.replace("\\", " ").split(), Context())
        fields = self._with_table(route.listed(words, entry, busybox=self._busybox))
        expires = split(fields, "expires", "pref").get("expires")
        if self._busybox:
            _check_shown_whole(fields, entry)
        if fields.get("protocol") in ("boot", "3"):
            del fields["protocol"]
        if vrf := self._vrfs.get(fields.get("table", 0)):
            fields |= {"table": None, "vrf": vrf.name}
        found = Route.from_dict(fields)
        if vrf and (found.type, found.dst.prefixlen, found.metric) == ("unreachable", 0, VRF_DEFAULT_METRIC):
            self._vrfs[vrf.table] = evolve(vrf, fallthrough=False)
            return None
        for hop in found.nexthops:
            is_vrf = hop.dev in self._loopbacks and found.dev and not found.via
            if self._links and not (is_vrf or hop.dev in self._interfaces or hop.dev in (None, "lo")):
                raise InvalidError(f"{hop.dev} is not among the imported interfaces", "dev")
        if expires and not self._as_connected(found, entry):
            self.warnings.append(f"the route to {found.dst} was to expire, and is now fixed")
        return found

    def _as_connected(self, found: Route, entry: str) -> Route | None:
        """The route, if it follows from an address. One by a VRF's device is then by that VRF's loopback."""
        interface = self._interfaces.get(self._loopbacks.get(found.dev) or found.dev or "")
        if not interface or all(address.network != found.dst for address in interface.addresses):
            return None
        unmarked = self._busybox and not (found.via or found.table) and found.vrf == interface.vrf
        if unmarked or derived.is_connected(entry, lambda _: found.vrf is not None):
            return Route.from_dict(found._given() | {"dev": interface.name})
        return None

    def _with_table(self, fields: Fields) -> Fields:
        """Calls a VRF's table by its number, and leaves main unsaid in a route."""
        table = fields.pop("table", None)
        fields.pop("owner", None)
        if self._numbers.get(table) in self._vrfs:
            table = self._numbers[table]
        return (
            fields
            if table is None or (table == "main" and "priority" not in fields)
            else fields | {"table": table}
        )

    def _import_rules(self, filled: Collection[str | int | None]) -> tuple[Rule, ...]:
        """`filled` has the tables that have routes."""
        rules: list[Rule] = []
        family = None
        for entries in self._rule_lists:
            family = _family_of([entry for _, entry in entries], family)
            listed = []
            for place, entry in entries:
                with self._guard(place):
                    fields = self._with_table(rule.listed(Words(entry.split(), Context())))
                    listed.append((place, Rule.from_dict(fields | {"family": family})))
            own = _DEFAULT_RULES[family] + [evolve(VRF_RULE, family=family, owner=None)] * bool(self._vrfs)
            found = [each for _, each in listed]
            rules += [each for each in found if each not in own]
            # Without the local table's rule, it is an excerpt.
            is_whole = any(each.table == "local" for each in found)
            for default in own:
                matters = (
                    default.l3mdev
                    or default.table == "main"
                    or (default.table == "default" and "default" in filled)
                )
                if is_whole and matters:
                    self._check_place(default, listed)
                elif default not in found:
                    self.warnings.append(f"{_describe(default)}, is not here, but routelet starts with it")
        if self._busybox and rules:
            self.warnings.append(
                "BusyBox shows no rule's protocol, ports or users; check that the rules had none"
            )
        return tuple(dict.fromkeys(rules))

    def _check_place(self, default: Rule, listed: list[tuple[str, Rule]]) -> None:
        """A router has this rule whatever its configuration says, so it must take no packets from others."""
        ends = [default, *(Rule(priority=0, family=default.family, type=kind) for kind in _REJECTING)]
        end = next((n for n, (_, r) in enumerate(listed) if any(_acts_as(r, e) for e in ends)), None)
        if end is None:
            with self._guard(listed[0][0]):
                raise InvalidError(
                    f"{_describe(default)}, is not in this list, but routelet starts with it; "
                    f"add a rule before {default.priority} that rejects what it would take"
                )
            return
        for place, each in listed[: end + 1]:
            if each.priority >= default.priority and not _acts_as(each, default):
                with self._guard(place):
                    raise InvalidError(
                        f"{_describe(default)}, would come before this one; give this a lower priority"
                    )

    def _declare_tables(self, used: set[str | int | None]) -> tuple[Table, ...]:
        free = (number for number in count(1) if number not in {*used, *self._vrfs, *self._numbers.values()})
        tables = []
        for name in sorted(name for name in used if isinstance(name, str) and name not in _names.TABLES):
            tables.append(Table(name=name, id=self._numbers.get(name) or next(free)))
            if name not in self._numbers:
                self.warnings.append(
                    f"table {name} is now number {tables[-1].id}; import rt_tables to keep its own"
                )
        return tuple(tables)


def _acts_as(one: Rule, other: Rule) -> bool:
    return one.goto is None and evolve(one, priority=other.priority) == other


def _describe(default: Rule) -> str:
    return f"the {default.family} rule {default.priority}, lookup {default.table or '[l3mdev-table]'}"


def _is_from_busybox(routes: list[str]) -> bool:
    return not any(map(derived.has_protocol, routes)) and any(
        derived.looks_local(entry) or derived.looks_connected(entry, lambda _: False) for entry in routes
    )


def _check_shown_whole(fields: Fields, entry: str) -> None:
    """BusyBox leaves out the next hops of a multipath route, and an IPv4 route's IPv6 gateway."""
    if not fields.keys() & {"type", "via", "nexthops"} and (
        "dev" not in fields or (":" not in str(fields["dst"]) and "scope" not in entry.split())
    ):
        raise InvalidError("BusyBox does not show this route's next hops; list it with iproute2's `ip`")


def _loopback_name(vrf: str, table: int, taken: Collection[str]) -> str:
    names = (f"lo-{ending}" for ending in chain([vrf], count(table)))
    return next(name for name in names if len(name) <= MAX_DEVICE_NAME and name not in taken)


def _family_of(entries: list[str], previous: str | None) -> str:
    """`ip rule` does not say which family it lists. Addresses do, and only IPv4 has the rule 32767."""
    text = "\n".join(entries)
    if found := re.search(r"\b(?:from|to)\s+[0-9a-fA-F]*([.:])", text):
        return "inet" if found[1] == "." else "inet6"
    if re.search(r"(?m)^32767:\s.*lookup\s+default", text):
        return "inet"
    return "inet6" if previous == "inet" or re.search(r"(?m)^32766:\s|flowlabel", text) else "inet"
