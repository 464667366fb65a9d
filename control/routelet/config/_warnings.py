"""What a router would accept in a configuration, and its author probably did not mean."""

from collections.abc import Iterator

from routelet.config._config import Config
from routelet.config._references import References
from routelet.config._source import Finding
from routelet.model import Rule, _fit, _names, _xfrm
from routelet.model._convert import IPInterface
from routelet.model._defaults import DEFAULT_RULES, VRF_RULE


def warnings(config: Config, references: References) -> Iterator[Finding]:
    yield from _interfaces(config, references)
    yield from _without_carrier(config)
    yield from _routes(config, references)
    yield from _rules(config, references)
    yield from _xfrm_policies(config, "xfrm_policies")


def _has_broadcast(address: IPInterface) -> bool:
    """A /31 has no network or broadcast address (RFC 3021)."""
    return address.version == 4 and address.network.num_addresses > 2


def _interfaces(config: Config, references: References) -> Iterator[Finding]:
    holders: dict[object, str] = {}
    with_ports = {interface.name for interface in config.interfaces if interface._own_port}
    for interface in config.interfaces:
        name = interface.name
        parent, _, vlan = name.rpartition(".")
        if parent in with_ports and vlan.isdecimal() and not interface._type.carries_packets:
            yield (
                ("interfaces", name),
                f'is a loopback; for a VLAN, add parent = "{parent}" and vlan = {vlan}',
            )
        for address in interface.addresses:
            keys, network = ("interfaces", name, "addresses"), address.network
            ends = (network.network_address, network.broadcast_address)
            if _has_broadcast(address) and address.ip in ends and name != "lo":  # where all of it is local
                yield keys, f"{address.ip} is not a host's address in {network}"
            # Unnumbered links share a host address, and every link may have the same link-local one.
            if network.num_addresses > 1 and not address.is_link_local:
                holder = holders.setdefault((references.homes[name], address), name)
                if holder != name:
                    yield keys, f"{holder} has {address} too"


def _without_carrier(config: Config) -> Iterator[Finding]:
    masters = {interface.master for interface in config.interfaces}
    own = {address.ip for interface in config.interfaces for address in interface.addresses}
    for interface in config.interfaces:
        keys = ("interfaces", interface.name)
        if interface._type.has_members and interface.name not in masters:
            yield keys, f'has no members; give its ports master = "{interface.name}"'
        if interface.remote in own and interface.local not in own:
            yield (*keys, "remote"), f"{interface.remote} is the router's own address; swap local and remote"
        elif interface.local and interface.local not in own:
            yield (*keys, "local"), f"the tunnel has no carrier until an interface has {interface.local}"


def _routes(config: Config, references: References) -> Iterator[Finding]:
    loopbacks = {"lo", *(i.name for i in config.interfaces if not i._type.carries_packets)}
    networks = (a.network for i in config.interfaces for a in i.addresses if _has_broadcast(a))
    broadcasts: dict[object, object] = {network.broadcast_address: network for network in networks}
    for index, route in enumerate(config.routes):
        for hop in route.nexthops:
            if hop.via and (dev := references.way_to(hop, references.table_id(route))) in loopbacks:
                yield ("routes", index), f"{dev} has no port, so nothing can reach {hop.via}"
            if network := broadcasts.get(hop.via):
                yield ("routes", index), f"{hop.via} is the broadcast address of {network}, not a host"


def _rules(config: Config, references: References) -> Iterator[Finding]:
    devices = {"lo", *references.homes, *references.vrfs}
    filled = {*_names.TABLES.values(), *references.vrfs.values(), *map(references.table_id, config.routes)}
    filled |= {table.id for table in config.tables}
    priorities = {rule.priority for rule in (*DEFAULT_RULES, VRF_RULE, *config.rules)}
    sealed = _sealed(config, references)
    for index, rule in enumerate(config.rules):
        if idle := next(_fit.idle_rules([rule], devices), None):
            yield ("rules", index, "oif" if (rule.iif or "lo") in devices else "iif"), idle
        for key, name in (("iif", rule.iif), ("oif", rule.oif)):
            if name and name not in devices and not idle:
                effect = "every packet" if rule.invert else "nothing"
                yield ("rules", index, key), f"there is no interface {name}, so the rule matches {effect}"
        if rule.table is not None and references.table_id(rule) not in filled:
            yield ("rules", index, "table"), f"table {rule.table} is not declared and has no routes here"
        if rule.goto is not None and rule.goto not in priorities:
            yield ("rules", index, "goto"), f"no rule has priority {rule.goto}, so this one does nothing"
        if vrf := _robbed_vrf(rule, config, references):
            yield (
                ("rules", index, "priority"),
                f"takes packets of VRF {vrf} to table {rule.table}; "
                f"if that is not meant, use a priority above {VRF_RULE.priority}",
            )
        if rule.priority > VRF_RULE.priority and not rule.invert and (vrf := sealed.get(rule.iif or "")):
            yield (
                ("rules", index, "priority"),
                f"VRF {vrf} decides for {rule.iif} first, so the rule matches nothing; "
                f"use a priority below {VRF_RULE.priority}",
            )


def _robbed_vrf(rule: Rule, config: Config, references: References) -> str | None:
    """A VRF whose packets the rule can send to another table, before the VRF's own rule has them."""
    if rule.table is None or rule.priority >= VRF_RULE.priority:
        return None
    for interface in config.interfaces:
        vrf = interface.vrf
        matches = rule.invert or (rule.oif is None and rule.iif in (None, interface.name, vrf))
        if vrf and matches and references.table_id(rule) != references.vrfs[vrf]:
            return vrf
    return None


def _sealed(config: Config, references: References) -> dict[str, str]:
    """The names whose packets never get past the VRFs' rule, each with its VRF."""
    if any(rule.priority <= VRF_RULE.priority < (rule.goto or 0) for rule in config.rules):
        return {}
    throwing = {references.table_id(route) for route in config.routes if route.type == "throw"}
    vrfs = {vrf.name: vrf.name for vrf in config.vrfs if not vrf.fallthrough and vrf.table not in throwing}
    return vrfs | {i.name: i.vrf for i in config.interfaces if i.vrf and i.vrf in vrfs}


def _xfrm_policies(config: Config, section: str) -> Iterator[Finding]:
    for sentence in _xfrm.unclaimed(getattr(config, section), {each.if_id for each in config.interfaces}):
        yield (section,), sentence
