"""`firewall` and `conntrack`."""

from collections.abc import Callable
from functools import partial

from routelet._cli.invocation import Invocation
from routelet._cli.reports import print_table
from routelet._formats.ip.words import Fields, Keywords, Reader, Words, sets, takes
from routelet._protocol import KINDS
from routelet.api._firewall import ruleset_from
from routelet.model import Connection, Firewall, InvalidError
from routelet.model._display import printable

# Each with conntrack(8)'s word for it.
_SELECTORS: Keywords[Reader] = Keywords(
    {
        "src from orig-src": takes("src"),
        "dst to orig-dst": takes("dst"),
        "protocol proto ipproto": takes("protocol", str.lower),
        "state": takes("state", str.lower),
        **{key: takes(key) for key in ("sport", "dport", "mark", "zone")},
        **{f"reply-{key}": takes(f"reply_{key}") for key in ("src", "dst", "sport", "dport")},
        **{key: sets(**{key: True}) for key in ("snat", "dnat", "assured")},
        "unreplied": sets(replied=False),
    }
)


def _check(words: Words, invocation: Invocation) -> None:
    invocation.allow()
    path = words.take("a ruleset's file")
    words.end()
    with ruleset_from(path, None) as ruleset:
        check = partial(KINDS["firewall"].check, Firewall(text=ruleset.text))
        check(True)
    if invocation.json:
        invocation.print_json({"valid": True})
        return
    try:
        check(False)
    except InvalidError as error:
        print(f"{path} is valid with twins; without them, as in a lab, {printable(error.message)}")
    else:
        print(f"{path} is valid")


def _load(words: Words, invocation: Invocation) -> None:
    invocation.allow("confirm_within")
    path = words.take("a ruleset's file")
    words.end()
    with (
        ruleset_from(path, None) as ruleset,
        invocation.router.transaction(confirm_within=invocation.confirm_within) as transaction,
    ):
        transaction.firewall.load(text=ruleset.text)
    if invocation.confirm_within and not invocation.json:
        seconds = invocation.confirm_within
        print(f"this is reverted in {seconds:g} s, unless you run `routelet firewall confirm`")


def _conclude(keep: bool, words: Words, invocation: Invocation) -> None:
    invocation.allow()
    words.end()
    invocation.backend.conclude(invocation.owner, keep)


def _show(words: Words, invocation: Invocation) -> None:
    invocation.allow()
    words.end()
    text = invocation.router.firewall.show()
    if invocation.json:
        invocation.print_json({"text": text})
    else:
        for line in text.splitlines():
            print(printable(line.expandtabs(4)))


def _counters(words: Words, invocation: Invocation) -> None:
    invocation.allow()
    words.end()
    counters = invocation.router.firewall.counters()
    if invocation.json:
        invocation.print_json(counters)
        return
    print_table(
        ("packets", "bytes", "kernel's packets", "counter"),
        [
            (c.packets, c.bytes, c.kernel_packets, printable(f"{c.table} {c.name or f'{c.chain}: {c.rule}'}"))
            for c in counters
        ],
    )


def _selection(words: Words, invocation: Invocation) -> Fields:
    invocation.allow()
    where: Fields = {"family": invocation.family} if invocation.family else {}
    while words:
        where |= _SELECTORS.take(words, "selector", "see `routelet conntrack help`")(words)
    return where


def _line(c: Connection) -> str:
    """As conntrack(8) prints one."""

    def ends(src: object, dst: object, sport: int | None, dport: int | None) -> str:
        ports = (
            {"id": sport if dport is None else dport}
            if None in (sport, dport)
            else {"sport": sport, "dport": dport}
        )
        return " ".join(f"{k}={v}" for k, v in {"src": src, "dst": dst, **ports}.items() if v is not None)

    words = (
        f"{c.protocol:<8} {c.expires:.0f}",
        c.state and c.state.upper(),
        ends(c.src, c.dst, c.sport, c.dport),
        not c.replied and "[UNREPLIED]",
        ends(c.reply_src, c.reply_dst, c.reply_sport, c.reply_dport),
        c.assured and "[ASSURED]",
        f"mark={c.mark}",
        f"zone={c.zone}" * bool(c.zone),
    )
    return " ".join(word for word in words if word)


def _list(words: Words, invocation: Invocation) -> None:
    where = _selection(words, invocation)
    connections = invocation.router.connections._iterate(where)
    if invocation.json:
        invocation.print_json([*connections])
        return
    for connection in connections:
        print(_line(connection))


def _count(words: Words, invocation: Invocation) -> None:
    where = _selection(words, invocation)
    print(invocation.router.connections.count(**where))


def _flush(words: Words, invocation: Invocation) -> None:
    where = _selection(words, invocation)
    count = invocation.router.connections.flush(**where)
    print(count if invocation.json else f"forgot {count:,} connection{'s' * (count != 1)}")


_FIREWALL: Keywords[Callable[[Words, Invocation], None]] = Keywords(
    {
        "check": _check,
        "load": _load,
        "confirm": partial(_conclude, True),
        "revert": partial(_conclude, False),
        "show": _show,
        "counters": _counters,
    }
)
_CONNTRACK = Keywords({"list show": _list, "count": _count, "flush": _flush})


def firewall(words: Words, invocation: Invocation) -> None:
    _FIREWALL.take(words, "verb", "see `routelet firewall help`")(words, invocation)


def conntrack(words: Words, invocation: Invocation) -> None:
    _CONNTRACK.take(words, "verb", "see `routelet conntrack help`")(words, invocation)
