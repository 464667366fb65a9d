"""Policy rules, as `ip rule` has them."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from attrs import field, frozen
from attrs.converters import optional

from routelet.model import _convert
from routelet.model._convert import FULL_FLOWLABEL, IPAddress, IPNetwork
from routelet.model._errors import InvalidError
from routelet.model._names import DSCP, IP_PROTOCOLS, number_of
from routelet.model._value import Value, named

RULE_TYPES = ("nop", "blackhole", "unreachable", "prohibit")
FALLBACKS = ("resume", "drop")
FULL_MARK = 0xFFFF_FFFF
TOS_MASKS = {"inet": 0x1C, "inet6": 0xFC}
_PORTS = "[0-9][0-9a-fA-FxX]*( *- *[0-9][0-9a-fA-FxX]*)?"


def port_range(ports: int | str) -> tuple[int, int]:
    """The first and last port of `53` or `"1000-2000"`."""
    first, dash, last = ports.partition("-") if isinstance(ports, str) else (ports, "", "")
    low = _convert.integer(first, 1, 0xFFFF)
    high = _convert.integer(last, 1, 0xFFFF) if dash else low
    if low > high:
        raise ValueError(f"the range {ports} ends before it starts")
    return low, high


class Selector(NamedTuple):
    """A field of `Rule` besides the addresses that packets must match. Its word in a command is its `key`.

    `operands` takes the rule and a family, and gives what the classifier's `field` is compared with: a first
    and a last value, or a value and a mask, as dataplane/lookup/match.h says of that field.
    """

    key: str
    syntax: str  # for `help`
    field: str | None = None  # None for a name, which only a router can resolve
    operands: Callable[[Any, str], tuple[int, int]] | None = None
    mask: str | None = None  # the key of its mask


def _under(value: int, mask: int | None, full: int) -> tuple[int, int]:
    return value, full if mask is None else mask


def _just(value: int) -> tuple[int, int]:
    return value, value


# In the order that `ip` prints them. Commands, help, listings and the classifier's input derive from this.
SELECTORS = (
    Selector("tos", "TOS", "dsfield", lambda r, family: (r.tos, TOS_MASKS[family])),
    Selector("dscp", "DSCP", "dsfield", lambda r, _: (r.dscp << 2, 0xFC)),
    Selector("fwmark", "MARK", "mark", lambda r, _: _under(r.fwmark, r.fwmask, FULL_MARK), "fwmask"),
    Selector("iif", "NAME"),
    Selector("oif", "NAME"),
    Selector("ipproto", "NAME", "protocol", lambda r, _: _just(number_of(r.ipproto, IP_PROTOCOLS))),
    Selector("sport", "N[-N]", "sport", lambda r, _: port_range(r.sport)),
    Selector("dport", "N[-N]", "dport", lambda r, _: port_range(r.dport)),
    Selector(
        "flowlabel",
        "LABEL",
        "flowlabel",
        lambda r, _: _under(r.flowlabel, r.flowlabel_mask, FULL_FLOWLABEL),
        "flowlabel_mask",
    ),
)
MASKS = {each.mask: each.key for each in SELECTORS if each.mask}


def _ports(value: int | str) -> int | str:
    if isinstance(value, list | tuple):
        raise ValueError('takes one port, or a range such as "1000-2000"; write a rule for each')
    if isinstance(value, str):
        _convert.matching(value.strip(), _PORTS, "a port such as 53, or a range such as 1000-2000")
    low, high = port_range(value)
    return low if low == high else f"{low}-{high}"


def _prefix(value: str | IPNetwork | IPAddress | None) -> IPNetwork | None:
    return None if value is None or value == "all" else _convert.network(value)


def _tos(value: int | str | None) -> int | None:
    tos = 0 if value is None else _convert.u8(value)
    if tos & 0x03:
        raise ValueError(f"{tos:#04x} has ECN bits set, which rules cannot match")
    return tos or None


def _dscp(value: int | str) -> int:
    return _convert.named_number(value, DSCP, 63)


def _length(value: int | str) -> int:
    return _convert.integer(value, 0, 128)


def _type(value: str) -> str:
    return _convert.choice(value, RULE_TYPES)


def _fallback(value: str) -> str:
    return _convert.choice(value, FALLBACKS)


@frozen(field_transformer=named, repr=False, kw_only=True)
class Rule(Value):
    """Selectors, which must all match, and one action: `table`, `l3mdev`, `goto`, `hook` or `type`.

    A rule with no `family`, address or flow label covers both families. `packets` and `bytes` are
    reported, never set.
    """

    priority: int = field(converter=_convert.u32)
    family: str | None = field(default=None, converter=optional(_convert.family))
    invert: bool = field(default=False, converter=_convert.flag)
    src: IPNetwork | None = field(default=None, converter=_prefix)
    dst: IPNetwork | None = field(default=None, converter=_prefix)
    iif: str | None = field(default=None, converter=optional(_convert.device_name))
    oif: str | None = field(default=None, converter=optional(_convert.device_name))
    fwmark: int | None = field(default=None, converter=optional(_convert.u32))
    fwmask: int | None = field(default=None, converter=optional(_convert.u32))
    tos: int | None = field(default=None, converter=_tos)
    dscp: int | None = field(default=None, converter=optional(_dscp))
    ipproto: str | int | None = field(default=None, converter=_convert.selected_protocol)
    sport: int | str | None = field(default=None, converter=optional(_ports))
    dport: int | str | None = field(default=None, converter=optional(_ports))
    flowlabel: int | None = field(default=None, converter=optional(_convert.flowlabel))
    flowlabel_mask: int | None = field(default=None, converter=optional(_convert.flowlabel))
    l3mdev: bool = field(default=False, converter=_convert.flag)
    table: str | int | None = field(default=None, converter=optional(_convert.table))
    suppress_prefixlength: int | None = field(default=None, converter=optional(_length))
    goto: int | None = field(default=None, converter=optional(_convert.u32))
    hook: str | None = field(default=None, converter=optional(_convert.name))
    fallback: str | None = field(default=None, converter=optional(_fallback))
    type: str | None = field(default=None, converter=optional(_type))
    owner: str | None = field(default=None, converter=optional(_convert.name))
    packets: int = field(default=0, eq=False)
    bytes: int = field(default=0, eq=False)

    def __attrs_post_init__(self) -> None:
        self._infer_family()
        self._check_selectors()
        self._check_action()
        # Equal rules must compare equal, however they were written.
        for key in ("src", "dst"):
            if (prefix := getattr(self, key)) is not None and prefix.prefixlen == 0:
                object.__setattr__(self, key, None)
        if self.fwmark and self.fwmask == FULL_MARK:
            object.__setattr__(self, "fwmask", None)
        if self.fwmark == 0 and not self.fwmask:
            object.__setattr__(self, "fwmark", None)
            object.__setattr__(self, "fwmask", None)
        if self.hook and not self.fallback:
            object.__setattr__(self, "fallback", "drop")
        if self.flowlabel_mask == FULL_FLOWLABEL:
            object.__setattr__(self, "flowlabel_mask", None)

    def _infer_family(self) -> None:
        implied = {key: _convert.FAMILIES[p.version] for key in ("src", "dst") if (p := getattr(self, key))}
        if self.flowlabel is not None:
            implied["flowlabel"] = "inet6"
        for key, family in implied.items():
            if self.family not in (None, family):
                raise InvalidError(f"is for {family}, but the rule is for {self.family}", key)
            object.__setattr__(self, "family", family)

    def _check_selectors(self) -> None:
        for mask, value in MASKS.items():
            if getattr(self, mask) is not None and getattr(self, value) is None:
                raise InvalidError(f"needs {value}", mask)
        if self.tos is not None and self.dscp is not None:
            raise InvalidError("a rule has tos or dscp, not both", "dscp")
        if self.tos is not None and self.family != "inet6" and self.tos & ~TOS_MASKS["inet"]:
            raise InvalidError(f"IPv4 compares only bits 0x1c; use dscp {self.tos >> 2}", "tos")
        if self.l3mdev and self.invert:
            raise InvalidError("cannot be inverted, since only a VRF supplies a table", "l3mdev")

    def _check_action(self) -> None:
        actions = [key for key in ("table", "goto", "hook", "type") if getattr(self, key) is not None]
        actions += ["l3mdev"] * self.l3mdev
        if self.fallback and not self.hook:
            raise InvalidError("needs a hook", "fallback")
        if not actions:
            raise InvalidError("a rule needs one of table, l3mdev, goto, hook and type", "table")
        if len(actions) > 1:
            raise InvalidError(f"a rule has one action, not {' and '.join(actions)}", actions[-1])
        if self.goto is not None and self.goto <= self.priority:
            raise InvalidError(f"{self.goto} is not after this rule's priority, {self.priority}", "goto")
        if self.suppress_prefixlength is not None and actions[0] not in ("table", "l3mdev"):
            raise InvalidError("needs a table to look in", "suppress_prefixlength")


def by_priority(rules: Iterable[Rule]) -> dict[int, list[Rule]]:
    """Each priority's rules keep their order."""
    grouped: dict[int, list[Rule]] = {}
    for rule in rules:
        grouped.setdefault(rule.priority, []).append(rule)
    return grouped
