"""What can be told about a configuration without a router, such as names that lead nowhere.

A router finds such names through its tables, which need DPDK. tests/config/test_agreement.py holds the two
to the same verdicts.
"""

from collections.abc import Callable, Iterator
from typing import Any

from attrs import evolve

from routelet._protocol.kinds import KINDS, PLAIN_KINDS
from routelet.config._config import SINGLE, Config, key_of
from routelet.config._references import References
from routelet.config._source import Finding, Keys, dotted
from routelet.config._warnings import warnings
from routelet.model import Interface, InvalidError, NextHop, Route, Rule, _fit
from routelet.model._link_type import MAX_MTU


def check(config: Config) -> list[str]:
    """Raises `ConfigError` for what a router would refuse, and returns warnings about what it would not."""
    checker = _Checker(config)
    for keys, message in checker.errors():
        raise config._source.error(keys, message)
    return [config._source.describe(keys, message) for keys, message in warnings(config, checker)]


def _unfit(keys: Keys, demand: Callable[..., object], *arguments: Any) -> Iterator[Finding]:
    try:
        demand(*arguments)
    except InvalidError as error:
        yield (*keys, *filter(None, [error.field])), error.message


class _Checker(References):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._config = config
        self._interfaces = {interface.name: interface for interface in config.interfaces}
        self._devices = {"lo", *self._interfaces}
        ports = (interface.port.partition(":") for interface in config.interfaces if interface.port)
        self._kernel_devices = {device for kind, _, device in ports if kind in ("af_packet", "af_xdp", "tap")}
        self._own = {(address.ip, i.name) for i in config.interfaces for address in i.addresses}
        self._sources = {address for address, _ in self._own}

    def errors(self) -> Iterator[Finding]:
        yield from self._name_errors()
        yield from self._repeats()
        yield from self._interface_errors()
        for interface in self._config.interfaces:
            yield from self._misfits(interface)
        for index, neighbour in enumerate(self._config.neighbours):
            link = self._interfaces.get(neighbour.dev)
            yield from self._on_member(("neighbours", index), neighbour.dev, "dev")
            if not (link and link._type.is_ethernet):
                yield ("neighbours", index, "dev"), f"there is no Ethernet interface {neighbour.dev}"
            yield from _unfit(("neighbours", index), _fit.check_neighbour, neighbour)
        for index, route in enumerate(self._config.routes):
            yield from ((("routes", index, *keys), message) for keys, message in self._route_errors(route))
        for index, rule in enumerate(self._config.rules):
            yield from ((("rules", index, *keys), message) for keys, message in self._table_errors(rule))
        for name in SINGLE:
            for value in getattr(self._config, name):
                yield from _unfit((name,), KINDS[name].check, value, self._config.kernel.twins)

    def _repeats(self) -> Iterator[Finding]:
        config = self._config
        claims: list[tuple[Keys, str, object]] = [
            *((("tables", key_of(t), "id"), "number", t.id) for t in config.tables),
            *((("vrfs", vrf.name, "table"), "table", vrf.table) for vrf in config.vrfs),
            *([(("kernel", "netns"), "namespace", config.kernel.netns)] if config.kernel.netns else []),
            *((("vrfs", vrf.name, "netns"), "namespace", vrf.netns) for vrf in config.vrfs if vrf.netns),
            *((("vrfs", name), "name", name) for name in self.vrfs),
            *((("interfaces", name), "name", name) for name in self._interfaces),
            *(
                (("interfaces", name, i._type.unique[-1]), i._type.claim, claim)
                for name, i in self._interfaces.items()
                if (claim := i._claim())
            ),
            *(
                (("interfaces", name, "openflow_port"), "OpenFlow port", i.openflow_port)
                for name, i in self._interfaces.items()
                if i.openflow_port
            ),
            *(
                ((name, n), kind.key_noun, (name, kind.key(each)))
                for name, kind in PLAIN_KINDS.items()
                for n, each in enumerate(getattr(config, name, ()))
            ),
            *(
                (("routes", n), "prefix, table and metric", (route.dst, self.table_id(route), route.metric))
                for n, route in enumerate(config.routes)
            ),
            *(
                (
                    ("rules", n),
                    "selectors and action",
                    evolve(r, table=r.table and (self.table_id(r) or r.table)),
                )
                for n, r in enumerate(config.rules)
            ),
        ]
        holders: dict[object, Keys] = {}
        for keys, what, value in claims:
            if (holder := holders.setdefault((what, value), keys)) != keys:
                yield keys, f"has the same {what} as {dotted(holder[:2])}"

    def _name_errors(self) -> Iterator[Finding]:
        for table in self._config.tables:
            yield from _unfit(("tables", key_of(table)), _fit.check_table, table)
        if "lo" in self.vrfs:
            yield ("vrfs", "lo"), "is the loopback's name; choose another"

    def _interface_errors(self) -> Iterator[Finding]:
        for name, interface in self._interfaces.items():
            if interface.vrf and interface.vrf not in self.vrfs:
                yield (
                    ("interfaces", name, "vrf"),
                    f"there is no VRF {interface.vrf}; add [vrfs.{interface.vrf}]",
                )
            if interface.parent:
                yield from self._parent_errors(interface, interface.parent)
            for key, used in interface._uses().items():
                if used not in (*self._interfaces, "lo"):
                    yield ("interfaces", name, key), f"there is no interface {used}"
                yield from self._on_member(("interfaces", name), used, key)
            yield from self._membership_errors(interface)
            if name == "lo" and (interface.type != "loopback" or interface.vrf):
                yield ("interfaces", name), "is the loopback, and has no port, parent or VRF"
            if self._twin_is_beside_ports(interface) and name in self._kernel_devices:
                cure = "rename the interface, or set kernel.netns"
                yield (
                    ("interfaces", name),
                    f"its twin needs the name {name}, which a port's device has; {cure}",
                )

    def _parent_errors(self, upper: Interface, name: str) -> Iterator[Finding]:
        keys = "interfaces", upper.name
        if not (parent := self._interfaces.get(name)):
            yield (*keys, "parent"), f"there is no interface {name} with a port"
            return
        yield from _unfit(keys, _fit.check_parent, upper, parent._stack(self._interfaces))
        if upper._is_macvlan:
            rivals = (each for each in self._interfaces.values() if each._is_macvlan and each.parent == name)
            macs = [(each.name, each.mac) for each in (parent, *rivals) if each.mac == upper.mac]
            yield from _unfit(keys, _fit.check_macvlan_macs, macs)

    def _membership_errors(self, interface: Interface) -> Iterator[Finding]:
        keys = ("interfaces", interface.name)
        yield from _unfit(keys, _fit.check_port, interface.port or "")
        if master := self._interfaces.get(interface.master or ""):
            yield from _unfit(keys, _fit.check_member, interface, master)
        elif interface.master:
            hint = (
                "for a VRF, the key is vrf"
                if interface.master in self.vrfs
                else f"add [interfaces.{interface.master}]"
            )
            yield (*keys, "master"), f"there is no bond {interface.master}; {hint}"

    def _on_member(self, keys: Keys, name: str | None, key: str) -> Iterator[Finding]:
        if interface := self._interfaces.get(name or ""):
            yield from _unfit(keys, _fit.check_not_member, interface, key)

    def _twin_is_beside_ports(self, interface: Interface) -> bool:
        kernel = self._config.kernel
        return kernel.twins and not kernel.netns and not interface.vrf and not interface.master

    def _misfits(self, interface: Interface) -> Iterator[Finding]:
        """What is wrong with its MTU and addresses. An MTU that is left to a port cannot be known here."""
        stack = interface._stack(self._interfaces)
        given = (each.mtu for each in stack[1:] if each.mtu)
        usual = stack[-1]._type.mtu(stack[-1]) if interface.parent else MAX_MTU
        keys, inherited = ("interfaces", interface.name), next(given, usual)
        yield from _unfit(keys, _fit.check_vlan_mtu, interface, inherited)
        mtu = interface.mtu or (inherited if interface.parent else interface._type.mtu(interface))
        firsts: dict[object, object] = {}
        for address in interface.addresses:
            yield from _unfit(keys, _fit.check_address, address, mtu, "addresses")
            if firsts.setdefault(address.ip, address) != address:
                yield (*keys, "addresses"), f"has {address.ip} twice"

    def _table_errors(self, value: Route | Rule) -> Iterator[Finding]:
        if isinstance(value.table, str) and value.table not in self.tables:
            yield ("table",), f"there is no table {value.table}; add [tables.{value.table}] with an id"

    def _route_errors(self, route: Route) -> Iterator[Finding]:
        yield from self._table_errors(route)
        if route.vrf and route.vrf not in self.vrfs:
            yield ("vrf",), f"there is no VRF {route.vrf}; add [vrfs.{route.vrf}]"
        elif route.vrf and route.table and self.number(route.table) != self.vrfs[route.vrf]:
            yield ("table",), f"VRF {route.vrf} has table {self.vrfs[route.vrf]}, not {route.table}"
        yield from _unfit((), _fit.check_route, route)
        for index, hop in enumerate(route.nexthops):
            keys: Keys = ("nexthops", index) if len(route.nexthops) > 1 else ()
            if hop.dev and hop.dev in self.vrfs:
                if route.type != "unicast" or hop.via or keys:
                    why = "so it must be a unicast route's only next hop, with no via"
                    yield (*keys, "dev"), f"{hop.dev} is a VRF, {why}"
                elif self.vrfs[hop.dev] == self.table_id(route):
                    yield ("dev",), f"the route is in VRF {hop.dev} already, so the lookup would never end"
            elif hop.dev and hop.dev not in self._devices:
                yield (*keys, "dev"), f"there is no interface {hop.dev}"
            yield from self._on_member(keys, hop.dev, "dev")
            if problem := self._gateway_problem(hop, self.table_id(route)):
                yield (*keys, "via"), problem
        if route.prefsrc and route.prefsrc not in self._sources:
            yield ("prefsrc",), f"{route.prefsrc} is not one of the router's addresses"

    def _gateway_problem(self, hop: NextHop, table: int | None) -> str | None:
        if not hop.via:
            return None
        if not (dev := self.way_to(hop, table)):
            home = self.home_of(hop, table)
            foreign = ((i.name, i.addresses) for i in self._config.interfaces if self.homes[i.name] != home)
            return _fit.no_way_to(hop.via, hop.dev, foreign)
        return f"{hop.via} is the router's own address" if (hop.via, dev) in self._own else None
