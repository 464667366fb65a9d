"""All that a router has been told, except its routes. A transaction edits a copy."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from routelet._engine.path import Path
from routelet._protocol.kinds import PLAIN_KINDS
from routelet.model import Address, Interface, InvalidError, NotFoundError, Rule, Table, Vrf
from routelet.model._convert import IPInterface, IPNetwork
from routelet.model._defaults import SYSTEM
from routelet.model._link import LEAST_IPV6_MTU, eui64_link_local, tags_of
from routelet.model._link_type import fixed_fields
from routelet.model._names import TABLE_MAIN, TABLES
from routelet.model._rule import TOS_MASKS
from routelet.model._tags import Tags

LOOPBACK = "lo"
_VRRP_MACS = ("00:00:5e:00:01:", "00:00:5e:00:02:")


class Link(NamedTuple):
    """An interface as it was asked for, without its addresses, and what follows from its port or parent."""

    value: Interface
    id: int
    port: str | None
    mac: str | None
    mtu: int
    up: bool
    imported: bool = False  # a macvlan that another program made, and that the router only follows


class DerivedRoute(NamedTuple):
    table: int
    dst: IPNetwork
    metric: int
    path: Path


class TwinSettings(NamedTuple):
    """struct rl_twin_settings, less what follows from the VRF; and the groups that the twin has joined."""

    rp_filter: int = 0  # as the sysctl has it
    mtu6: int = 0
    answers_arp: bool = False
    skips_dad: bool = False
    lacks_ip6: bool = False
    multicast: frozenset[bytes] = frozenset()  # MAC addresses; only on a DPDK device


class Diversion(NamedTuple):
    """The transit that `match` selects takes the slow path. Its `oif` is where the router would send it."""

    match: Rule
    own: bool = False  # packets that the data plane itself sends or unwraps match too, and are dropped
    unwrapping: bool = False  # with `own`: only those that it unwraps match

    @classmethod
    def of_route(cls, dst: IPNetwork, src: IPNetwork | None, tos: int) -> "Diversion":
        """It may match more than the route does, since the kernel decides each packet afresh."""
        return cls(Rule(priority=0, type="nop", src=src, dst=dst, tos=tos & TOS_MASKS["inet"]))


ALL_TRANSIT = Diversion(Rule(priority=0, type="nop"))


def made_up_mac(seed: object, name: str) -> str:
    return (b"\x02" + hashlib.sha256(f"{seed}/{name}".encode()).digest()[:5]).hex(":")


@dataclass
class State:
    links: dict[str, Link] = field(default_factory=dict)
    addresses: dict[str, tuple[Address, ...]] = field(default_factory=dict)  # by interface
    objects: dict[str, dict[Any, Any]] = field(default_factory=lambda: {name: {} for name in PLAIN_KINDS})
    tables: dict[int, Table] = field(default_factory=dict)
    vrfs: dict[str, Vrf] = field(default_factory=dict)
    vrf_numbers: dict[str, int] = field(default_factory=dict)
    rules: list[Rule] = field(default_factory=list)  # in order; their tables have no declared names
    derived: dict[str, frozenset[DerivedRoute]] = field(default_factory=dict)  # by interface or VRF

    # What the kernel beside the router has said.
    twins: dict[str, TwinSettings] = field(default_factory=dict)
    diversions: dict[str, tuple[Diversion, ...]] = field(default_factory=dict)  # by who asked for them
    routeless: set[tuple[str, IPInterface]] = field(default_factory=set)  # addresses with no connected route
    protodown: set[str] = field(default_factory=set)  # the macvlans that are VRRP's backups
    kernel_lacks: set[str] = field(default_factory=set)  # "rules", while it has not all of the router's

    def copy(self) -> "State":
        copy = replace(self, **{name: value.copy() for name, value in vars(self).items()})
        copy.objects = {kind: held.copy() for kind, held in self.objects.items()}
        return copy

    def single(self, kind: str) -> Any:
        """The one object of a kind that has no more, or None."""
        return self.objects[kind].get(None)

    def objects_on(self, dev: str) -> list[tuple[str, Any]]:
        """The plain kinds' objects that go with this interface, each after its kind."""
        every = ((kind, each) for kind, held in self.objects.items() for each in held.values())
        return [(kind, each) for kind, each in every if getattr(each, "dev", None) == dev]

    def remade(self, other: "State") -> set[str]:
        """The interfaces that no `set` can make as in `other`, which are therefore deleted or added whole."""
        remade = set(self.links.keys() ^ other.links.keys())
        kept = [(self.links[name], other.links[name]) for name in self.links.keys() - remade]
        for a, b in kept:
            if a.imported != b.imported or any(
                getattr(a.value, k) != getattr(b.value, k) for k in fixed_fields()
            ):
                remade.add(a.value.name)
        values = self.interfaces()
        return remade | {
            a.value.name for a, _ in kept if any(each.name in remade for each in a.value._stack(values))
        }

    def interfaces(self) -> dict[str, Interface]:
        return {name: link.value for name, link in self.links.items()}

    def stack(self, name: str) -> list[Link]:
        """The interface, its parent, and so on down."""
        link = self.links[name]
        return [link, *self.stack(link.value.parent)] if link.value.parent else [link]

    def tags(self, name: str) -> Tags:
        return tags_of([link.value for link in self.stack(name)])

    def ownerless(self) -> set[tuple[str, object]]:
        """The kind and key of each object that has no `owner`."""
        kinds = (("interfaces", self.links), ("vrfs", self.vrfs), ("tables", self.tables))
        return {(kind, key) for kind, objects in kinds for key in objects}

    def link(self, name: str, key: str = "dev") -> Link:
        if name not in self.links:
            hint = "it is a VRF" if name in self.vrfs else f"these exist: {_some(self.links)}"
            raise NotFoundError(f"there is no interface {name}; {hint}", key)
        return self.links[name]

    def vrf(self, name: str) -> Vrf:
        if name not in self.vrfs:
            raise NotFoundError(f"there is no VRF {name}", "vrf")
        return self.vrfs[name]

    def has_vrf(self, vrf: Vrf) -> bool:
        """With that table, since a VRF cannot change its table."""
        return vrf.name in self.vrfs and self.vrfs[vrf.name].table == vrf.table

    def addresses_of(self, name: str) -> tuple[Address, ...]:
        """Those that were added, and the link-local one that every link for IPv6 has."""
        link, added = self.links[name], self.addresses.get(name, ())
        own = link.value._type.link_local(link.value)
        if link.value._type.is_ethernet and link.mac and not link.imported:
            # RFC 5798 7.4: a virtual router's MAC address is shared, and so makes no link-local address.
            is_shared = link.value._is_macvlan and link.mac.startswith(_VRRP_MACS)
            own = eui64_link_local(self.stack(name)[1].mac if is_shared else link.mac)
        if not own or link.mtu < LEAST_IPV6_MTU:
            return added
        if any(address.address.ip == own.ip for address in added):
            return added
        return (*added, Address(address=own, dev=name, owner=SYSTEM))

    def table_of(self, link: Link) -> int:
        return self.vrfs[link.value.vrf].table if link.value.vrf else TABLE_MAIN

    def table_id(self, table: str | int | None, vrf: str | None = None) -> int:
        if vrf is not None:
            if table is not None and self.table_id(table) != self.vrf(vrf).table:
                raise InvalidError(f"VRF {vrf} has table {self.vrf(vrf).table}, not {table}", "table")
            return self.vrf(vrf).table
        if table is None or isinstance(table, int):
            return table or TABLE_MAIN
        if table in TABLES:
            return TABLES[table]
        for declared in self.tables.values():
            if declared.name == table:
                return declared.id
        if table in self.vrfs:
            return self.vrfs[table].table
        raise NotFoundError(f"there is no table named {table}; declare it, or use its number", "table")

    def table_name(self, table: int) -> str | int:
        return (table in self.tables and self.tables[table].name) or table

    def vrfs_by_table(self) -> dict[int, str]:
        return {vrf.table: name for name, vrf in self.vrfs.items()}

    def port_links(self) -> dict[str, Link]:
        return {port: link for link in self.links.values() if (port := link.value._own_port)}

    def names_by_id(self) -> dict[int, str]:
        return {link.id: name for name, link in self.links.items()}


def _some(names: dict[str, Link]) -> str:
    return ", ".join([*names][:8]) + (", ..." if len(names) > 8 else "")
