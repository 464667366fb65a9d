"""`link show` and `addr show`, which list VRFs among the interfaces, as `ip` does."""

from collections.abc import Iterator, Mapping

from routelet._cli.invocation import Invocation, to_json
from routelet._formats.ip import address
from routelet._formats.ip.link import type_of
from routelet._formats.ip.requests import Show
from routelet._formats.ip.words import Fields
from routelet.model import Address, Interface, InterfaceStats, MemberStats, NotFoundError, Vrf, _convert

# Interfaces and VRFs share one list, so each has the other's fields too.
_NO_FIELDS = dict.fromkeys([*Interface._converters(), *Vrf._converters()])


def lines(request: Show, invocation: Invocation) -> Iterator[str]:
    filters = request.filters
    links: list[Interface | Vrf] = [*invocation.select("interfaces"), *invocation.select("vrfs")]
    for key in ("name", "vrf"):
        if filters.get(key) and all(link.name != filters[key] for link in links):
            raise NotFoundError(f"there is no {'VRF' if key == 'vrf' else 'interface'} {filters[key]}")
    addresses: dict[str, list[Address]] = {}
    if request.kind == "addresses":
        for own in invocation.select("addresses"):
            if address.passes(own, filters):
                addresses.setdefault(own.dev, []).append(own)
    has_devices = any(isinstance(link, Interface) and link._is_device for link in links)
    has_members = any(isinstance(link, Interface) and link.master for link in links)
    stats = invocation.backend.stats() if invocation.stats or has_devices or has_members else None
    reports, members = (stats.interfaces, stats.members) if stats else ({}, {})
    counters = reports if invocation.stats else {}
    for index, link in enumerate(links, 1):
        owned = addresses.get(link.name, [])
        if not _passes(link, filters) or (not owned and filters.keys() & {"family", "scope", "to", "owner"}):
            continue
        if invocation.json and request.kind == "addresses":
            yield from (to_json(own) for own in owned)
        elif invocation.json:
            reported = {"stats": counters.get(link.name), "member": members.get(link.name)}
            yield to_json(_NO_FIELDS | link._complete() | {"type": type_of(link)} | reported)
        elif invocation.brief:
            what = [str(own.address) for own in owned] if request.kind == "addresses" else _hardware(link)
            yield f"{_label(link):16} {_state(link):14} {' '.join(what)}".rstrip()
        elif invocation.oneline and request.kind == "addresses":
            yield from (f"{index}: {link.name}    {_address_line(own)}" for own in owned)
        else:
            details = [
                *_details(link),
                *_member_lines(link.name, members),
                *_link_lines(link, reports.get(link.name)),
                *map(_address_line, owned),
                *_counter_lines(counters.get(link.name)),
            ]
            yield "\n    ".join([f"{index}: {_heading(link)}", *details])


def _passes(link: Interface | Vrf, filters: Fields) -> bool:
    actual = {
        "name": link.name,
        "type": type_of(link),
        "up": isinstance(link, Vrf) or link.up,
        "vrf": None if isinstance(link, Vrf) else link.vrf,
        "master": None if isinstance(link, Vrf) else link.master,
    }
    return all(filters[key] == value for key, value in actual.items() if key in filters)


def _label(link: Interface | Vrf) -> str:
    return f"{link.name}@{link.parent}" if isinstance(link, Interface) and link.parent else link.name


def _state(link: Interface | Vrf) -> str:
    return "UP" if isinstance(link, Vrf) or (link.up and link.carrier) else "DOWN"


def _flags(link: Interface | Vrf) -> str:
    if isinstance(link, Vrf):
        return "<NOARP,MASTER,UP,LOWER_UP>"
    kind = link._type.flags
    if not link.up:
        return f"<{kind}>"
    return f"<{kind},UP,LOWER_UP>" if link.carrier else f"<NO-CARRIER,{kind},UP>"


def _hardware(link: Interface | Vrf) -> list[str]:
    return [getattr(link, "mac", None) or "00:00:00:00:00:00", _flags(link)]


def _heading(link: Interface | Vrf) -> str:
    words = [f"{_label(link)}:", _flags(link)]
    if isinstance(link, Interface):
        master = link.master or link.vrf
        words += [f"mtu {link.mtu}"] * bool(link.mtu) + [f"master {master}"] * bool(master)
    return " ".join([*words, f"state {_state(link)}"])


def _details(link: Interface | Vrf) -> Iterator[str]:
    if isinstance(link, Vrf):
        yield (
            f"vrf table {link.table}"
            + " fallthrough" * link.fallthrough
            + f" netns {link.netns}" * bool(link.netns)
        )
        return
    yield from link._type.details(link)
    if link.fwmark:
        yield f"fwmark {link.fwmark:#x}"
    if link.urpf != "off":
        yield f"urpf {link.urpf}" + " urpf_allow_default on" * link.urpf_allow_default
    if link.openflow_port:
        yield f"openflow_port {link.openflow_port}"
    if link.description:
        yield f"alias {link.description}"


def _address_line(own: Address) -> str:
    family = _convert.FAMILIES[own.address.version]
    flags = " dadfailed" * own.duplicate
    return f"{family} {own.address} scope {address.scope_of(own)}{flags} owner {own.owner}"


def _member_lines(link: str, members: Mapping[str, MemberStats]) -> Iterator[str]:
    """A member's own line, or a bond's line for each of its members."""
    for name, member in members.items():
        if link in (name, member.master):
            partner = f" partner {member.partner} key {member.partner_key} port {member.partner_port}"
            yield f"member {name} {member.state} failures {member.failures}" + partner * bool(member.partner)


def _link_lines(link: Interface | Vrf, stats: InterfaceStats | None) -> Iterator[str]:
    if isinstance(link, Interface) and stats and (device := stats.device) and link._is_device:
        asked = f" (set to {link.speed})" * bool(link.speed)
        yield (
            f"speed {device.speed or 'unknown'}{asked} duplex {device.duplex or 'unknown'} "
            f"autoneg {'on' if link.autoneg else 'off'}" + f" fec {link.fec}" * bool(link.fec)
        )


def _counter_lines(stats: InterfaceStats | None) -> Iterator[str]:
    if not stats:
        return
    device = stats.device
    yield f"RX: packets {stats.rx_packets} bytes {stats.rx_bytes}" + (
        f" errors {device.rx_errors}" if device else ""
    )
    yield f"TX: packets {stats.tx_packets} bytes {stats.tx_bytes}" + (
        f" errors {device.tx_errors}" if device else ""
    )
    for label, counts in (("dropped", stats.drops), ("device", device.extended if device else {})):
        if any(counts.values()):
            yield f"{label}: " + " ".join(f"{name} {count}" for name, count in counts.items() if count)
