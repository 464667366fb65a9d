"""`ip address`."""

from functools import partial

from routelet._formats.ip import link, values
from routelet._formats.ip.requests import Command, Show, split
from routelet._formats.ip.words import (
    Fields,
    Grammar,
    Reader,
    UsageError,
    Words,
    only,
    refused,
    require,
    sets,
    takes,
)
from routelet._protocol import Change
from routelet.model import Address, _convert

_ADDRESS = takes("address")
_SCOPE = takes("scope", lambda word: _convert.choice(word, ("global", "link", "host")))
_COMMAND = Grammar(
    {
        "local": _ADDRESS,
        "dev": takes("dev"),
        "b[roadcast] brd": takes("broadcast"),
        "scope": _SCOPE,
        "nodad": sets(),
        "valid_lft preferred_lft": only("forever"),
        "owner": takes("owner"),
        "peer remote": refused("add the address alone, and a route to the peer with `dev`"),
        "label anycast metric noprefixroute home mngtmpaddr autojoin optimistic": refused(),
    },
    bare=_ADDRESS,
)
_FILTERS: dict[str, Reader] = {
    "dev": takes("name"),
    "scope": _SCOPE,
    "to": takes("to", values.masked_prefix),
    "owner": takes("owner"),
    "permanent": sets(),
    "label dynamic secondary primary temporary tentative deprecated dadfailed group": refused(),
}
_SHOW = Grammar(link.SELECTORS | _FILTERS, bare=_FILTERS["dev"])
_FLUSH = Grammar(_FILTERS, bare=_FILTERS["dev"])


def scope_of(address: Address) -> str:
    own = address.address.ip
    return "host" if own.is_loopback else "link" if own.is_link_local else "global"


def passes(address: Address, filters: Fields) -> bool:
    """Whether `address` is one that the words of a show or a flush select."""
    actual = {
        "name": address.dev,
        "scope": scope_of(address),
        "family": _convert.FAMILIES[address.address.version],
        "owner": address.owner,
    }
    within = filters.get("to") is None or address.address.ip in filters["to"]
    return within and all(filters[key] == value for key, value in actual.items() if key in filters)


def _address(words: Words, fields: Fields) -> Address:
    require(fields, "an address", address="a value such as 192.0.2.1/24", dev="`dev NAME`")
    derived = split(fields, "broadcast", "scope")
    address = Address.from_dict(fields)
    values.family(words, [address.address.ip])
    for key, usual in (
        ("broadcast", address.address.network.broadcast_address),
        ("scope", scope_of(address)),
    ):
        if derived.get(key, "+") not in ("+", str(usual)):
            raise UsageError(f"'{key} {derived[key]}' is not supported; {address.address} has {key} {usual}")
    return address


def _put(verb: str, words: Words) -> list[Change]:
    return [Change(verb, "addresses", [_address(words, _COMMAND.read(words))])]


def _delete(words: Words) -> list[Change]:
    return [Change("delete", "addresses", where=_address(words, _COMMAND.read(words))._given())]


def _filters(grammar: Grammar, words: Words) -> Fields:
    filters = grammar.read(words)
    family = values.family(words, [filters.get("to")])
    return filters | ({"family": family} if family else {})


def _flush(words: Words) -> list[Change]:
    if not words:
        raise UsageError("address flush needs a selector, such as `dev NAME`")
    filters = _filters(_FLUSH, words)
    if filters.keys() & {"scope", "to"}:
        if "name" in filters:
            words.context.link(filters["name"])  # which must exist
        chosen = [address for address in words.context.current("addresses") if passes(address, filters)]
        owner = split(filters, "owner")
        return [
            Change("flush", "addresses", where={"address": a.address, "dev": a.dev} | owner) for a in chosen
        ]
    return [Change("flush", "addresses", where={"dev" if k == "name" else k: v for k, v in filters.items()})]


VERBS: dict[str, Command] = {
    "a[dd]": partial(_put, "add"),
    "r[eplace] c[hange] chg": partial(_put, "replace"),
    "d[elete]": _delete,
    "s[how] l[ist] ls[t]": lambda words: Show("addresses", {}, _filters(_SHOW, words)),
    "f[lush]": _flush,
    "sa[ve] showdump res[tore]": refused(),
}
