"""Exports the router's rules, and finds those of `ip rule` and pbrd."""

import functools
import os
import re
import socket
from collections import defaultdict
from collections.abc import Collection
from ipaddress import ip_network
from typing import Any

from attrs import evolve
from pyroute2.netlink import NLM_F_CREATE
from pyroute2.netlink.rtnl import RTM_DELRULE, RTM_GETRULE, RTM_NEWRULE
from pyroute2.netlink.rtnl.fibmsg import FR_ACT_GOTO, FR_ACT_TO_TBL, fibmsg

from routelet._daemon.kernel.findings import Findings
from routelet._daemon.kernel.links import Links
from routelet._daemon.kernel.netlink import PROTOCOL, Message, Netlink, Request, message, refusals
from routelet._daemon.kernel.route_message import KERNEL_PROTOCOL
from routelet.model import InvalidError, Rule, _names
from routelet.model._convert import FULL_FLOWLABEL
from routelet.model._defaults import DEFAULT_RULES, SYSTEM, VRF_RULE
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
_SELECTORS = {
    "iif": "FRA_IIFNAME",
    "oif": "FRA_OIFNAME",
    "fwmark": "FRA_FWMARK",
    "fwmask": "FRA_FWMASK",
    "dscp": "FRA_DSCP",
    "flowlabel": "FRA_FLOWLABEL",
    "flowlabel_mask": "FRA_FLOWLABEL_MASK",
}
# The values with which these attributes select nothing.
_NEUTRAL = {
    "FRA_SUPPRESS_PREFIXLEN": 0xFFFF_FFFF,
    "FRA_SPORT_MASK": 0xFFFF,
    "FRA_DPORT_MASK": 0xFFFF,
    "FRA_DSCP_MASK": 0x3F,
}
# What only the kernel can judge.
_UNSUPPORTED = {
    "FRA_SUPPRESS_IFGROUP": "suppress_ifgroup",
    "FRA_SPORT_MASK": "a mask on sport",
    "FRA_DPORT_MASK": "a mask on dport",
    "FRA_DSCP_MASK": "a mask on dscp",
    "UNKNOWN": "a selector that routelet does not know",
}
# An older kernel ignores these selectors in silence, which would widen the rule.
_SINCE_LINUX = {"dscp": (6, 12), "flowlabel": (6, 14)}


def reconcile(
    netlink: Netlink, links: Links, model: Collection[Rule], tables: dict[str, int], findings: Findings
) -> tuple[list[Rule], bool]:
    """Gives the other programs' rules that can apply to the twins, and whether the kernel lacks ours."""
    wanted: defaultdict[tuple[str, int], list[Rule]] = defaultdict(list)
    defaults, problems = [], []
    targets = {rule.goto for rule in model}
    for rule in model:
        if selector := _too_new(rule):
            problems.append(f"rule {rule.priority} is not exported, because this kernel has no {selector}")
        elif rule.owner == SYSTEM:
            defaults += _for_kernel(rule, tables)
        elif not rule.hook or rule.priority in targets:
            exported = evolve(rule, hook=None, fallback=None, type="nop") if rule.hook else rule
            for each in _for_kernel(exported, tables):
                wanted[str(each.family), rule.priority].append(each)

    ours: defaultdict[tuple[str, int], list[Rule]] = defaultdict(list)
    theirs: list[Rule] = []
    built_in: list[Rule] = []
    for family, entry in _dump(netlink):
        rule, protocol = _decode(entry, family, links, findings), entry.get_attr("FRA_PROTOCOL")
        if protocol == PROTOCOL:
            ours[family, rule.priority].append(rule)
        else:
            (built_in if protocol == KERNEL_PROTOCOL and rule in _built_in() else theirs).append(rule)

    requests = []
    for key in sorted(wanted.keys() | ours.keys()):
        requests += _changes(*key, ours[key], wanted[key])
    problems += refusals(requests, netlink.send(requests))

    def matters(rule: Rule) -> bool:
        """VRF guides move the rule for the local table, which takes no transit."""
        return rule.priority > 0 and (bool(links.vrfs) or not rule.l3mdev)

    for rule in filter(matters, defaults):
        if rule not in built_in + theirs:
            findings.divert(f"the kernel's rule {rule.priority} has been deleted", family=rule.family)
    findings.warnings += problems
    surplus = any(rule not in defaults for rule in filter(matters, built_in))
    return _concerning(links, theirs), bool(problems) or surplus


def inspect(netlink: Netlink, links: Links, findings: Findings) -> None:
    """For a VRF's namespace, whose rules are not imported, since the VRF has only one table."""
    present = {_decode(entry, family, links, Findings()) for family, entry in _dump(netlink)}
    usual = {rule for rule in _built_in() if not rule.l3mdev}
    for rule in sorted(present ^ usual, key=lambda rule: (rule.priority, rule.family)):
        cause = f"its namespace {'has' if rule in present else 'lacks'} rule {rule.priority}"
        findings.divert(cause, family=rule.family)


@functools.cache
def _built_in() -> list[Rule]:
    return [each for rule in (*DEFAULT_RULES, VRF_RULE) for each in _for_kernel(rule, {})]


def _dump(netlink: Netlink) -> list[tuple[str, Message]]:
    return [
        (family, entry)
        for family, number in _FAMILIES.items()
        for entry in netlink.dump(RTM_GETRULE, message(_RuleMessage, family=number))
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
    """A rule for a management device's packets matters only as the target of a `goto`."""
    names = {None, *(device.name for device in links.devices.values() if device.role != "management")}
    targets = {rule.goto for rule in rules}
    return [
        rule for rule in dict.fromkeys(rules) if rule.iif in names or rule.invert or rule.priority in targets
    ]


def _too_new(rule: Rule) -> str | None:
    linux = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    used = (name for name, since in _SINCE_LINUX.items() if getattr(rule, name) is not None and linux < since)
    return next(used, None)


def _for_kernel(rule: Rule, tables: dict[str, int]) -> list[Rule]:
    """The rule as a dump will give it back, for each of its families."""
    ports: dict[str, Any] = {}
    for field in ("sport", "dport"):
        if (value := getattr(rule, field)) is not None:
            low, high = port_range(value)
            ports[field] = f"{low}-{max(low, min(high, _LAST_PORT))}"
    table = None if rule.table is None else _names.number_of(rule.table, _names.TABLES | tables)
    families = [rule.family] if rule.family else _FAMILIES
    return [evolve(rule, family=family, table=table, owner=None, **ports) for family in families]


def _encode(rule: Rule, family: str) -> Message:
    attributes = {attribute: getattr(rule, field) for field, attribute in _SELECTORS.items()}
    attributes |= {
        "FRA_PRIORITY": rule.priority,
        "FRA_GOTO": rule.goto,
        "FRA_SUPPRESS_PREFIXLEN": rule.suppress_prefixlength,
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


def _decode(entry: Message, family: str, links: Links, findings: Findings) -> Rule:
    """A rule that takes no transit, or is left to the kernel, becomes a `nop`, since a `goto` may name it."""
    found = {name: value for name, value in entry["attrs"] if name not in _NEUTRAL or value != _NEUTRAL[name]}
    nop = Rule(priority=found.get("FRA_PRIORITY", 0), family=family, type="nop")
    selectors, invert = _selectors(entry, found), bool(entry["flags"] & _INVERT)
    # To Linux, transit belongs to user 0, and what a port receives has no tunnel id.
    if "FRA_TUN_ID" in found or not found.get("FRA_UID_RANGE", "0:").startswith("0:"):
        if not invert:
            return nop
        selectors, invert = {}, False
    try:
        if unsupported := next((_UNSUPPORTED[name] for name in found if name in _UNSUPPORTED), None):
            raise InvalidError(f"it has {unsupported}")
        return evolve(nop, invert=invert, **selectors, **_action(entry, found))
    except InvalidError as error:
        reach = {} if invert else {key: selectors[key] for key in ("src", "dst", "iif") if key in selectors}
        if reach.get("iif") in (None, *findings.twins, *links.vrfs):
            findings.divert(
                f"only the kernel can follow its rule {nop.priority}: {error}", family=family, **reach
            )
        return nop


def _selectors(entry: Message, found: dict[str, Any]) -> dict[str, Any]:
    fields = {field: found[attribute] for field, attribute in _SELECTORS.items() if attribute in found}
    if "fwmask" in fields:
        fields.setdefault("fwmark", 0)
    for field in ("src", "dst"):
        if length := entry[f"{field}_len"]:
            fields[field] = ip_network((found[f"FRA_{field.upper()}"], length), strict=False)
    for field in ("sport", "dport"):
        if ports := found.get(f"FRA_{field.upper()}_RANGE"):
            fields[field] = ports.replace(":", "-")
    return fields | {"tos": entry["tos"], "ipproto": found.get("FRA_IP_PROTO")}


def _action(entry: Message, found: dict[str, Any]) -> dict[str, Any]:
    if entry["action"] == FR_ACT_TO_TBL:
        table = {"l3mdev": True} if found.get("FRA_L3MDEV") else {"table": found["FRA_TABLE"]}
        return {"type": None, "suppress_prefixlength": found.get("FRA_SUPPRESS_PREFIXLEN"), **table}
    if entry["action"] == FR_ACT_GOTO:
        return {"type": None, "goto": found["FRA_GOTO"]}
    return {"type": _names.name_of(entry["action"], _ACTIONS)}
