"""`ip neighbour`."""

from functools import partial

from routelet._formats.ip import values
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
    takes,
)
from routelet._protocol import Change
from routelet.model import Neighbour, _convert
from routelet.model._link import NEIGHBOUR_STATES

_SHARED: dict[str, Reader] = {
    "dev": takes("dev"),
    "owner": takes("owner"),
    "proxy router extern_learn managed use protocol unused master nomaster vrf": refused(),
}
_DST = takes("dst", _convert.address)
_COMMAND = Grammar(
    _SHARED | {"to": _DST, "ll[addr]": takes("lladdr"), "nud": only("permanent", "perm")}, bare=_DST
)
_WITHIN = takes("to", values.masked_prefix)
_SELECTOR = Grammar(_SHARED | {"to": _WITHIN, "nud": takes("state", str.lower)}, bare=_WITHIN)


def _fields(words: Words) -> Fields:
    fields = _COMMAND.read(words)
    require(fields, "a neighbour", dst="an address", dev="`dev NAME`")
    values.family(words, [fields["dst"]])
    return fields


def _put(verb: str, words: Words) -> list[Change]:
    fields = _fields(words)
    require(fields, "a neighbour", lladdr="`lladdr MAC`")
    return [Change(verb, "neighbours", [Neighbour.from_dict(fields)])]


def _get(words: Words) -> Show:
    where = _fields(words)
    return Show("neighbours", where, missing=f"there is no neighbour {where['dst']} on {where['dev']}")


def _selection(words: Words) -> Fields:
    where = _SELECTOR.read(words)
    if family := values.family(words, [where.get("to")]):
        where["family"] = family
    return where


def _show(words: Words) -> Show:
    where = _selection(words)
    if where.get("state") == "all":
        del where["state"]
    filters = split(where, "to")
    return Show("neighbours", where, filters)


def _flush(words: Words) -> list[Change]:
    if not words:
        raise UsageError("neighbour flush needs a selector, such as `dev NAME` or `all`")
    where = _selection(words)
    within, state = where.pop("to", None), where.pop("state", None)
    if within is not None:
        if within.num_addresses > 1:
            raise UsageError(f"flushing a prefix, {within}, is not supported; give one address or `dev NAME`")
        where["dst"] = within.network_address
    # As in Linux, permanent entries go only if `nud` asks for them.
    states = [state] if state else [state for state in NEIGHBOUR_STATES if state != "permanent"]
    return [Change("flush", "neighbours", where=where | ({} if s == "all" else {"state": s})) for s in states]


VERBS: dict[str, Command] = {
    "a[dd]": partial(_put, "add"),
    "r[eplace] c[hange] chg": partial(_put, "replace"),
    "d[elete]": lambda words: [Change("delete", "neighbours", where=_fields(words))],
    "g[et]": _get,
    "s[how] l[ist] ls[t]": _show,
    "f[lush]": _flush,
}
