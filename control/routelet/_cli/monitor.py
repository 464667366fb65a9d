"""`monitor`: the router's events, a line each, as `ip monitor` would print them or as JSON."""

from datetime import datetime

from routelet._cli.invocation import Invocation, to_json
from routelet._cli.show import rule_line
from routelet._formats.ip.words import Keywords, Words
from routelet._protocol.kinds import EVENT_KINDS, KINDS, PLAIN_KINDS
from routelet.model import Address, Event, Interface, Neighbour, Route, Rule, Unconfirmed, _convert

_KINDS = Keywords(
    {
        "l[ink] interface[s]": ("interface",),
        "a[ddress] addresses": ("address",),
        "r[outes]": ("route",),
        "ru[les]": ("rule",),
        "n[eighbours] neighbor[s]": ("neighbour",),
        "t[ables]": ("table",),
        "v[rfs]": ("vrf",),
        "tr[ansactions]": ("transaction",),
        **{
            name.replace(f"{kind.noun}s", f"{kind.noun}[s]"): (kind.noun.lower(),)
            for name, kind in PLAIN_KINDS.items()
            if name != "neighbours"
        },
        "all": tuple(EVENT_KINDS),
    }
)
_LIMIT = 100_000


def monitor(words: Words, invocation: Invocation) -> None:
    invocation.allow()
    kinds: list[str] = []
    while words:
        kinds += _KINDS.take(words, "kind")
    with invocation.router.events(*kinds, limit=_LIMIT) as events:
        for event in events:
            if invocation.family is None or _family(event.value) in (None, invocation.family):
                print(to_json(event) if invocation.json else _line(event, invocation), flush=True)


def _family(value: object) -> str | None:
    match value:
        case Route(dst=address) | Neighbour(dst=address) | Address(address=address):
            return _convert.FAMILIES[address.version]
    return value.family if isinstance(value, Rule) else None


def _line(event: Event, invocation: Invocation) -> str:
    time = datetime.fromtimestamp(event.time).time().isoformat("milliseconds")
    return f"{time} {event.kind} {event.action}: {_text(event, invocation)}"


def _other_changes(interface: Interface, previous: object) -> str:
    """The changed fields that an interface's line does not have anyway."""
    fields = ("mac", "speed", "autoneg", "fec", "fwmark", "urpf", "urpf_allow_default", "description")
    every = (*fields, *interface._type.adjustable)
    changed = [key for key in every if previous and getattr(previous, key) != getattr(interface, key)]
    return "".join(f" {key} {getattr(interface, key)}" for key in changed)


def _text(event: Event, invocation: Invocation) -> str:
    match value := event.value:
        case None:
            return f"{event.lost:,} events were lost"
        case Interface():
            state = "DOWN" if not value.up else "UP" if value.carrier else "NO-CARRIER"
            master = f" master {value.master or value.vrf}" if value.master or value.vrf else ""
            return f"{value.name} {state} mtu {value.mtu}{master}{_other_changes(value, event.previous)}"
        case Rule():
            return " ".join(rule_line(value, invocation).split())
        case Unconfirmed():
            return "; ".join([f"owner {value.owner}, {value.remaining:.0f} s left", *value.skipped])
    return next(kind.line(value) for kind in KINDS.values() if isinstance(value, kind.cls))
