"""`ping`, from the router."""

from contextlib import suppress

from routelet._cli.invocation import Invocation
from routelet._formats.ip import values
from routelet._formats.ip.words import Fields, Grammar, Words, require, sets, takes
from routelet.model import Echo, Ping, _convert


def _interface_or_source(words: Words) -> Fields:
    word = words.take()
    with suppress(ValueError):
        return {"src": _convert.address(word)}
    return {"dev": word}


_WORDS = Grammar(
    {
        "from src": takes("src"),
        "dev oif": takes("dev"),
        "via": takes("via"),
        "vrf": takes("vrf"),
        "count -c": takes("count"),
        "interval -i": takes("interval"),
        "timeout -W": takes("timeout"),
        "size -s": takes("size"),
        "-n": sets(),  # it never resolves names
        "-I": _interface_or_source,
    },
    bare=takes("dst", _convert.address),
)


def ping(words: Words, invocation: Invocation) -> int:
    invocation.allow()
    fields = _WORDS.read(words)
    require(fields, "ping", dst="a destination address")
    values.family(words, [fields["dst"]])
    ended: list[Echo] = []

    def note(echo: Echo) -> None:
        ended.append(echo)
        if not invocation.json:
            print(echo, flush=True)

    try:
        result = invocation.router.ping(**fields, progress=note)
    except KeyboardInterrupt:  # as with ping(8), that asks for the sums so far
        result = Ping(dst=fields["dst"], echoes=tuple(ended))
    invocation.print_json(result) if invocation.json else print(result)
    return 0 if result else 1
