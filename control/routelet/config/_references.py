"""What a configuration's names and gateways lead to."""

from ipaddress import ip_network

from routelet.config._config import Config
from routelet.model import NextHop, Route, Rule, _names
from routelet.model._convert import IPNetwork
from routelet.model._route import default_table


class References:
    def __init__(self, config: Config) -> None:
        self.vrfs = {vrf.name: vrf.table for vrf in config.vrfs}
        self.tables = self.vrfs | {t.name: t.id for t in config.tables if t.name} | _names.TABLES
        self.homes = {i.name: self.vrfs.get(i.vrf or "", _names.TABLE_MAIN) for i in config.interfaces}
        # For each table and network, its interfaces, best first.
        self._on_link: dict[tuple[int | None, IPNetwork], list[str]] = {}
        for interface in sorted(config.interfaces, key=lambda each: each._is_macvlan):
            for network in (a.network for a in interface.addresses if a.network.num_addresses > 1):
                self._on_link.setdefault((self.homes[interface.name], network), []).append(interface.name)
        for route in sorted(config.routes, key=lambda route: route.metric):
            if route.type == "unicast" and route.dev and route.dev not in self.vrfs and not route.via:
                self._on_link.setdefault((self.table_id(route), route.dst), []).append(route.dev)
        self._lengths = {(network.version, network.prefixlen) for _, network in self._on_link}
        self._ways: dict[tuple[NextHop, int | None], str | None] = {}

    def table_id(self, value: Route | Rule) -> int | None:
        if isinstance(value, Rule):
            return self.number(value.table or "main")
        return self.vrfs.get(value.vrf) if value.vrf else self.number(value.table or default_table(value))

    def number(self, table: str | int) -> int | None:
        return table if isinstance(table, int) else self.tables.get(table)

    def home_of(self, hop: NextHop, table: int | None) -> int | None:
        """The table whose connected networks a gateway may be on, besides the route's own."""
        if hop.dev:
            return self.homes.get(hop.dev)
        return table if table in self.vrfs.values() else _names.TABLE_MAIN

    def way_to(self, hop: NextHop, table: int | None) -> str | None:
        """The interface that a next hop leaves by, if its gateway can be reached."""
        if hop.via is None or hop.onlink or (hop.via.version == 6 and hop.via.is_link_local):
            return hop.dev
        if (hop, table) not in self._ways:
            home = self.home_of(hop, table)
            # As the router chooses: the route's own table first, and there the longest prefix.
            reaching = (
                ((holder == table, length), dev)
                for version, length in self._lengths
                if version == hop.via.version
                for holder in (table, home)
                for dev in self._on_link.get((holder, ip_network((hop.via, length), strict=False)), ())
                if hop.dev in (None, dev)
            )
            self._ways[hop, table] = max(reaching, key=lambda way: way[0], default=(None, None))[1]
        return self._ways[hop, table]
