"""What a well-formed value must also meet to be installed. A router and `config check` both ask."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from routelet.model import _names
from routelet.model._convert import IPAddress, IPInterface
from routelet.model._errors import InvalidError
from routelet.model._link import LEAST_IPV6_MTU, Interface, Neighbour, tags_of
from routelet.model._route import REPORTED_TYPES, Route, Table
from routelet.model._rule import Rule
from routelet.model._tags import MOST_TAGS
from routelet.model._text import rule_text


def check_table(table: Table) -> None:
    fixed = _names.name_of(table.id, _names.TABLES)
    if isinstance(fixed, str) and table.name not in (None, fixed):
        raise InvalidError(f"table {table.id} is always named {fixed}", "name")


def check_parent(upper: Interface, under: Sequence[Interface]) -> None:
    """`under` has its parent, and so on down."""
    parent = under[0]
    check_not_member(parent, "parent")
    if parent._is_macvlan:
        raise InvalidError(
            f"{parent.name} is a macvlan, and nothing goes on one; use {parent.parent}", "parent"
        )
    if parent._type.is_tunnel:
        raise InvalidError(f"{parent.name} is a tunnel, and nothing goes on one", "parent")
    if not parent._type.is_ethernet:
        raise InvalidError(f"{parent.name} has no port of its own", "parent")
    if upper in under:
        raise InvalidError(f"{upper.name} would be on top of itself", "parent")
    if len(tags_of([upper, *under])) > MOST_TAGS:
        raise InvalidError(f"{parent.name} has {MOST_TAGS} tags already, and no frame has more", "parent")


def check_macvlan_macs(macs: Iterable[tuple[str, str | None]]) -> None:
    """`macs` has the name and MAC address of an interface, and of each of its macvlans."""
    holders: dict[str, str] = {}
    for name, mac in macs:
        if mac and holders.setdefault(mac, name) != name:
            raise InvalidError(
                f"{holders[mac]} and {name} are on one link, and cannot both have {mac}", "mac"
            )


def check_vlan_mtu(vlan: Interface, parents: int) -> None:
    if vlan.mtu and vlan.mtu > parents:
        raise InvalidError(f"{vlan.name} cannot have {vlan.mtu} while {vlan.parent} has {parents}", "mtu")


def check_port(port: str) -> None:
    if port.startswith(("vdev:net_bond", "vdev:eth_bond")):
        cure = 'add an interface of type "bond", and make it the master of each port'
        raise InvalidError(f"DPDK's bonding driver is not supported; {cure}", "port")


def check_member(member: Interface, master: Interface) -> None:
    if not master._type.has_members:
        raise InvalidError(f"{master.name} is of type {master.type}, and not a bond", "master")
    if member.mtu not in (None, mtu := master.mtu or master._type.mtu(master)):
        raise InvalidError(f"{member.name} cannot have {member.mtu} while {master.name} has {mtu}", "mtu")


def check_not_member(interface: Interface, key: str) -> None:
    """For what is to have an address, a route, a neighbour or a VLAN."""
    if interface.master:
        raise InvalidError(f"{interface.name} is a member of {interface.master}; use that instead", key)


def check_address(address: IPInterface, mtu: int, key: str) -> None:
    """`key` is the field to blame."""
    if address.version == 6 and mtu < LEAST_IPV6_MTU:
        raise InvalidError(f"{address} needs an MTU of at least {LEAST_IPV6_MTU}, not {mtu}", key)
    if address.ip.is_loopback:
        raise InvalidError(f"{address.ip} is lo's already, and never leaves the machine", key)


def check_neighbour(neighbour: Neighbour) -> None:
    if neighbour.lladdr is None:
        raise InvalidError("is required", "lladdr")
    if neighbour.state != "permanent":
        raise InvalidError("only permanent neighbours can be added", "state")
    if neighbour.dst.is_unspecified or neighbour.dst.is_multicast:
        raise InvalidError(f"{neighbour.dst} is not a unicast address", "dst")


def no_way_to(
    gateway: IPAddress, dev: str | None, foreign: Iterable[tuple[str, Iterable[IPInterface]]]
) -> str:
    """Why a gateway cannot be used. `foreign` has the interfaces of other VRFs, with their addresses."""
    if dev:
        return f"{gateway} is on no network of {dev}; add an address or set onlink"
    for name, addresses in foreign:
        if any(gateway in address.network for address in addresses):
            return (
                f"{gateway} is on {name}, which is in another VRF; correct vrf, or give dev to leak the route"
            )
    return f"{gateway} is on no connected network; add an address or set onlink"


def check_route(route: Route) -> None:
    if route.type in REPORTED_TYPES:
        raise InvalidError(f"{route.type} is only ever reported, and cannot be set", "type")


def idle_rules(rules: Iterable[Rule], names: Collection[str]) -> Iterator[str]:
    """A sentence for each rule that is meant to stop or inspect transit packets, and can match none.

    `names` are the interfaces and VRFs that exist. With `iif lo`, a rule asks for the router's own packets.
    """
    for rule in rules:
        if rule.invert or rule.iif == "lo" or not (rule.hook or rule.type not in (None, "nop")):
            continue
        if rule.iif and rule.iif not in names:
            reason = f"there is no interface {rule.iif}; unless that is a kernel tunnel, correct the name"
        elif rule.oif:
            reason = "only the router's own packets have an oif; select by destination, or add iif lo"
        else:
            continue
        yield f"rule {rule.priority} ({rule_text(rule)}) matches no transit packet, since {reason}"
