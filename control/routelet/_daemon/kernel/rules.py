"""Exports the router's rules, and finds those of `ip rule` and pbrd."""

import os
import re
import socket
from collections import defaultdict
from collections.abc import Iterable
from ipaddress import ip_network
from typing import Any

from attrs import evolve
from pyroute2.netlink import NLM_F_CREATE
from pyroute2.netlink.rtnl import RTM_DELRULE, RTM_GETRULE, RTM_NEWRULE
from pyroute2.netlink.rtnl.fibmsg import FR_ACT_GOTO, FR_ACT_TO_TBL, fibmsg

from routelet._daemon.kernel.links import Links
from routelet._daemon.kernel.netlink import PROTOCOL, Message, Netlink, Request, message, refusals
from routelet.model import InvalidError, Rule, _names
from routelet.model._convert import FULL_FLOWLABEL
from routelet.model._rule import port_range
from routelet.model._text import rule_text

_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}
_ACTIONS = {"nop": 3, "blackhole": 6, "unreachable": 7, "prohibit": 8}
_INVERT = 0x2
_LAST_PORT = 0xFFFE  # the kernel refuses a range that includes 65535

# pyroute2's rule message, with the attributes that Linux has gained since 6.12.
_RuleMessage = type(
    "_RuleMessage",
    (fibmsg,),
    {
        "nla_map": (
            *fibmsg.nla_map,
            (25, "FRA_DSCP", "uint8"),
            (26, "FRA_FLOWLABEL", "be32"),
            (27, "FRA_FLOWLABEL_MASK", "be32"),
            (28, "FRA_SPORT_MASK", "uint16"),
            (29, "FRA_DPORT_MASK", "uint16"),
            (30, "FRA_DSCP_MASK", "uint8"),
        ),
        "_nlmsg_base__compiled_nla": False,  # or it would inherit fibmsg's map, once that has been used
    },
)

# The fields of a Rule whose attribute holds the same value.
_PLAIN = {
    "priority": "FRA_PRIORITY",
    "iif": "FRA_IIFNAME",
    "oif": "FRA_OIFNAME",
    "fwmark": "FRA_FWMARK",
    "fwmask": "FRA_FWMASK",
    "dscp": "FRA_DSCP",
    "flowlabel": "FRA_FLOWLABEL",
    "flowlabel_mask": "FRA_FLOWLABEL_MASK",
    "suppress_prefixlength": "FRA_SUPPRESS_PREFIXLEN",
    "goto": "FRA_GOTO",
}
# The values with which these attributes select nothing.
_NEUTRAL = {
    "FRA_SUPPRESS_PREFIXLEN": 0xFFFF_FFFF,
    "FRA_SPORT_MASK": 0xFFFF,
    "FRA_DPORT_MASK": 0xFFFF,
    "FRA_DSCP_MASK": 0x3F,
}
_UNSUPPORTED = {
    "FRA_UID_RANGE": "uidrange",
    "FRA_TUN_ID": "tun_id",
    "FRA_FLOW": "realms",
    "FRA_SUPPRESS_IFGROUP": "suppress_ifgroup",
    "FRA_SPORT_MASK": "a mask on sport",
    "FRA_DPORT_MASK": "a mask on dport",
    "FRA_DSCP_MASK": "a mask on dscp",
    "UNKNOWN": "one of its selectors",
}
# An older kernel ignores these selectors in silence, which would widen the rule.
_SINCE_LINUX = {"dscp": (6, 12), "flowlabel": (6, 14)}


def reconcile(
    netlink: Netlink, links: Links, model: Iterable[Rule], tables: dict[str, int], warnings: list[str]
) -> list[Rule]:
    """Gives the other programs' rules that can apply to the twins."""
    wanted: defaultdict[tuple[str, int], list[Rule]] = defaultdict(list)
    for rule in model:
        if rule.hook:
            continue
        if selector := _too_new(rule):
            warnings.append(f"rule {rule.priority} is not exported, because this kernel has no {selector}")
            continue
        for family in [rule.family] if rule.family else _FAMILIES:
            wanted[family, rule.priority].append(_for_kernel(rule, family, tables))

    ours: defaultdict[tuple[str, int], list[Rule]] = defaultdict(list)
    theirs: list[Rule] = []
    for family, entry in _dump(netlink):
        try:
            rule = _decode(entry, family)
        except InvalidError as error:
            priority = entry.get_attr("FRA_PRIORITY", 0)
            warnings.append(f"the kernel's {family} rule {priority} is not imported: {error}")
            continue
        (ours[family, rule.priority] if entry.get_attr("FRA_PROTOCOL") == PROTOCOL else theirs).append(rule)

    requests = []
    for key in sorted(wanted.keys() | ours.keys()):
        requests += _changes(*key, ours[key], wanted[key])
    warnings += refusals(requests, netlink.send(requests))
    return _concerning(links, theirs)


def foreign_priorities(netlink: Netlink) -> list[int]:
    """For a namespace whose rules are not imported."""
    return sorted({entry.get_attr("FRA_PRIORITY", 0) for _, entry in _dump(netlink)})


def _dump(netlink: Netlink) -> list[tuple[str, Message]]:
    """Every rule but the kernel's own, which the router has too."""
    return [
        (family, entry)
        for family, number in _FAMILIES.items()
        for entry in netlink.dump(RTM_GETRULE, message(_RuleMessage, family=number))
        if entry.get_attr("FRA_PROTOCOL") != _names.ROUTE_PROTOCOLS["kernel"]
    ]


def _changes(family: str, priority: int, present: list[Rule], wanted: list[Rule]) -> list[Request]:
    """Rules of one priority keep their order of insertion, so any change but appending starts afresh."""
    requests = []
    if present != wanted[: len(present)]:
        attributes = {"FRA_PRIORITY": priority, "FRA_PROTOCOL": PROTOCOL}
        first = message(_RuleMessage, attributes, family=_FAMILIES[family])
        requests = [Request(RTM_DELRULE, first, subject=f"to delete rule {priority}")] * len(present)
        present = []
    return requests + [
        Request(RTM_NEWRULE, _encode(rule, family), NLM_F_CREATE, f"rule {priority} ({rule_text(rule)})")
        for rule in wanted[len(present) :]
    ]


def _concerning(links: Links, rules: list[Rule]) -> list[Rule]:
    """A rule for another device's packets matters only as the target of a `goto`."""
    names = {None, *links.interfaces, *links.vrfs}
    targets = {rule.goto for rule in rules}
    return [
        rule for rule in dict.fromkeys(rules) if rule.iif in names or rule.invert or rule.priority in targets
    ]


def _too_new(rule: Rule) -> str | None:
    linux = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    used = (name for name, since in _SINCE_LINUX.items() if getattr(rule, name) is not None and linux < since)
    return next(used, None)


def _for_kernel(rule: Rule, family: str, tables: dict[str, int]) -> Rule:
    """The rule as a dump will give it back."""
    ports: dict[str, Any] = {}
    for field in ("sport", "dport"):
        if (value := getattr(rule, field)) is not None:
            low, high = port_range(value)
            ports[field] = f"{low}-{max(low, min(high, _LAST_PORT))}"
    table = None if rule.table is None else _names.number_of(rule.table, tables)
    return evolve(rule, family=family, table=table, owner=None, **ports)


def _encode(rule: Rule, family: str) -> Message:
    attributes = {attribute: getattr(rule, field) for field, attribute in _PLAIN.items()}
    attributes |= {
        "FRA_PROTOCOL": PROTOCOL,
        "FRA_SRC": rule.src and str(rule.src.network_address),
        "FRA_DST": rule.dst and str(rule.dst.network_address),
        "FRA_TABLE": rule.table and _names.number_of(rule.table, _names.TABLES),
        "FRA_L3MDEV": 1 if rule.l3mdev else None,
        "FRA_IP_PROTO": rule.ipproto and _names.number_of(rule.ipproto, _names.IP_PROTOCOLS),
        "FRA_SPORT_RANGE": rule.sport and ":".join(map(str, port_range(rule.sport))),
        "FRA_DPORT_RANGE": rule.dport and ":".join(map(str, port_range(rule.dport))),
    }
    if rule.flowlabel is not None and rule.flowlabel_mask is None:
        attributes["FRA_FLOWLABEL_MASK"] = FULL_FLOWLABEL
    return message(
        _RuleMessage,
        attributes,
        family=_FAMILIES[family],
        src_len=rule.src.prefixlen if rule.src else 0,
        dst_len=rule.dst.prefixlen if rule.dst else 0,
        tos=rule.tos or 0,
        action=_ACTIONS[rule.type] if rule.type else FR_ACT_GOTO if rule.goto else FR_ACT_TO_TBL,
        flags=_INVERT * rule.invert,
    )


def _decode(entry: Message, family: str) -> Rule:
    found = {name: value for name, value in entry["attrs"] if name not in _NEUTRAL or value != _NEUTRAL[name]}
    for name in found:
        if name in _UNSUPPORTED:
            raise InvalidError(f"routelet does not support {_UNSUPPORTED[name]}")
    fields = {field: found[attribute] for field, attribute in _PLAIN.items() if attribute in found}
    fields.setdefault("priority", 0)
    if "fwmask" in fields:
        fields.setdefault("fwmark", 0)
    for field in ("src", "dst"):
        if length := entry[f"{field}_len"]:
            fields[field] = ip_network((found[f"FRA_{field.upper()}"], length), strict=False)
    for field in ("sport", "dport"):
        if ports := found.get(f"FRA_{field.upper()}_RANGE"):
            fields[field] = ports.replace(":", "-")
    if entry["action"] == FR_ACT_TO_TBL:
        fields |= {"l3mdev": True} if found.get("FRA_L3MDEV") else {"table": found["FRA_TABLE"]}
    else:
        fields.pop("suppress_prefixlength", None)
        if entry["action"] != FR_ACT_GOTO:
            fields["type"] = _names.name_of(entry["action"], _ACTIONS)
    invert = bool(entry["flags"] & _INVERT)
    return Rule(family=family, invert=invert, tos=entry["tos"], ipproto=found.get("FRA_IP_PROTO"), **fields)
