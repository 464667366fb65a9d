"""`ip route`."""

from functools import partial

from attrs import evolve

from routelet._formats.ip import trace, values
from routelet._formats.ip.requests import Command, Load, Show, split
from routelet._formats.ip.words import (
    Fields,
    Grammar,
    Keywords,
    Reader,
    UsageError,
    Words,
    only,
    refused,
    require,
    sets,
    skips,
    takes,
)
from routelet._protocol import Change, RouteBatch
from routelet.model import InvalidError, NextHop, NotFoundError, Route, _convert
from routelet.model._defaults import MIRRORING_OWNERS
from routelet.model._value import convert

PATH_KEYS = ("type", "via", "dev", "onlink", "nexthops")
REJECTS = ("blackhole", "unreachable", "prohibit", "throw")


def _dst(word: str) -> object:
    prefix = values.loose_prefix(word)
    if prefix is None:
        return "default"
    # Linux refuses host bits in an IPv4 route, and clears them in an IPv6 one.
    return _convert.network(str(prefix)) if prefix.version == 4 else prefix.network


def _to(words: Words) -> Fields:
    kind = {"type": words.take()} if words.peek() in _TYPES else {}
    return kind | takes("dst", _dst)(words)


def _via(words: Words) -> Fields:
    named = words.take() if words.peek() in ("inet", "inet6") else None
    via = convert("via", _convert.address, words.take("an address"))
    if named not in (None, _convert.FAMILIES[via.version]):
        raise InvalidError(f"{via} is not of the family {named}", "via")
    return {"via": via}


def _nexthops(grammar: Grammar, words: Words) -> Fields:
    hops = [grammar.read(words, until="nexthop")]
    while words:
        words.take()
        hops.append(grammar.read(words, until="nexthop"))
    return {"nexthops": [NextHop.from_dict(hop) for hop in hops]}


def _mtu(words: Words) -> Fields:
    """`lock` keeps Linux from learning a smaller MTU, which routelet never does. 0 means none."""
    words.offer(Keywords({"lock": True}))
    if words.peek() == "lock":
        words.take()
    return {} if words.take() == "0" else {"mtu": words.last}


def _scope(word: str) -> str:
    word = {"universe": "global", "0": "global", "253": "link", "254": "host"}.get(word, word)
    return _convert.choice(word, ("global", "link", "host"))


def scope_of(route: Route) -> str:
    if route.type == "local":
        return "host"
    return "link" if route.nexthops and not any(hop.via for hop in route.nexthops) else "global"


_TYPES = ("unicast", "local", "broadcast", *REJECTS)
_HOP: dict[str, Reader] = {
    "via": _via,
    "dev oif": takes("dev"),
    "onlink": sets(onlink=True),
    "encap as realm realms": refused(),
}
_WEIGHT: dict[str, Reader] = {"weight": takes("weight")}
_SHARED: dict[str, Reader] = {
    **{kind: sets(type=kind) for kind in _TYPES},
    "t[able]": values.table,
    "vrf": takes("vrf"),
    "met[ric] pri[ority] prefe[rence]": takes("metric", _convert.u32),
    "pro[tocol]": takes("protocol"),
    "src": takes("prefsrc", _convert.address),
    "sc[ope]": takes("scope", _scope),
    "owner": takes("owner"),
    "from tos dsfield": refused("select by it in a rule, and put the route in that rule's table"),
    "nhid": refused("give the next hops themselves"),
    "multicast anycast nat expires advmss rtt rttvar rto_min reordering window cwnd initcwnd initrwnd "
    "ssthresh hoplimit features quickack congctl fastopen_no_cookie ttl-propagate pervasive": refused(),
}
_ROUTE: dict[str, Reader] = {
    "to": _to,
    "pref": only("medium"),
    "mtu": _mtu,
    "nexthop": partial(_nexthops, Grammar(_HOP | _WEIGHT)),
    **_HOP,
    **_SHARED,
}
_COMMAND = Grammar(_ROUTE, bare=_to)
_LOAD = Grammar({spellings: reader for spellings, reader in _ROUTE.items() if spellings != "to"})

_FLAGS: dict[str, Reader] = values.REMARKS | {"offload trap rt_offload rt_trap notify": sets()}
_LISTED = Grammar(
    {
        "expires": takes("expires"),
        "hoplimit": skips,
        **_ROUTE,
        **_FLAGS,
        "owner": takes("owner"),
        "nexthop": partial(_nexthops, Grammar(_HOP | _WEIGHT | _FLAGS)),
        "pref": takes("pref"),
        "nhid": skips,
        "error": skips,
    },
    bare=_to,
)


def _selected(words: Words) -> Fields:
    key = words.take() if words.peek() in ("root", "match", "exact") else "exact"
    return takes(key, lambda word: values.masked_prefix(word) or "default")(words)


_SELECTOR = Grammar(
    {
        "to": _selected,
        "via": _via,
        "dev oif": takes("dev"),
        "type": takes("type"),
        "mtu": refused("select by dev, via or type"),
        "cache cached cloned": sets(cache=True),
        **_SHARED,
    },
    bare=_selected,
)


def _names_ipv6(fields: Fields) -> bool:
    gateways = [fields.get("via"), *(hop.via for hop in fields.get("nexthops", ()))]
    return any(address and address.version == 6 for address in (*gateways, fields.get("prefsrc")))


def _is_ipv4(fields: Fields) -> bool:
    return "dst" in fields and _convert.network(fields["dst"]).version == 4


def _normalise(words: Words, fields: Fields) -> Fields:
    """Gives `default` its family, and drops what Linux adds to a route's own fields.

    As in Linux, an `onlink` that comes before the next hops is for all of them in IPv6, and for none in IPv4.
    """
    if fields.get("dst") == "default":
        six = _names_ipv6(fields)
        fields["dst"] = values.EVERYWHERE[words.context.family or ("inet6" if six else "inet")]
    if fields.get("type") in REJECTS and fields.get("dev") == "lo":
        del fields["dev"]
    if "nexthops" in fields and fields.pop("onlink", False) and not _is_ipv4(fields):
        fields["nexthops"] = [evolve(hop, onlink=True) if hop.via else hop for hop in fields["nexthops"]]
    if fields.pop("scope", "global") != "global" and "via" in fields:
        raise InvalidError("a route with a gateway has scope global", "scope")
    return fields


def is_keyword(word: str) -> bool:
    return _LISTED.get(word) is not None


def listed(words: Words, line: str, *, busybox: bool = False) -> Fields:
    """The fields of a line of `ip route show`, which holds both families when it shows every table.

    Besides a route's own, they may have `expires` and `pref`.
    """
    fields = _LISTED.read(words)
    require(fields, "a route", dst="a prefix")
    if fields["dst"] == "default" and line != "default":
        fields["dst"] = values.EVERYWHERE["inet6" if _listed_as_ipv6(fields, line, busybox) else "inet"]
    return _normalise(words, fields)


def _listed_as_ipv6(fields: Fields, line: str, busybox: bool) -> bool:
    """iproute2 gives every IPv6 route a `pref`, and writes `via inet6` only in an IPv4 one.

    BusyBox prints no `pref`. There an IPv6 route has a metric, and a device with no scope.
    """
    if busybox and fields.keys() >= {"dev", "metric"} and not fields.keys() & {"via", "scope", "prefsrc"}:
        return True
    return "pref" in fields or ("inet6" not in line.split() and _names_ipv6(fields))


def _checked(words: Words, fields: Fields) -> Fields:
    require(fields, "a route", dst="a prefix, or default")
    values.family(words, [_convert.network(_normalise(words, fields)["dst"])])
    if fields.get("type") in ("local", "broadcast") and "vrf" not in fields:
        fields.setdefault("table", "local")
    return fields


def _put(verb: str, words: Words) -> list[Change]:
    return [Change(verb, "routes", RouteBatch.of([Route.from_dict(_checked(words, _COMMAND.read(words)))]))]


def _change(words: Words) -> list[Change]:
    fields = _checked(words, _COMMAND.read(words))
    where = {key: fields[key] for key in ("dst", "table", "vrf", "metric", "owner") if key in fields}
    return [
        Change("delete", "routes", where={"metric": 0} | where),
        Change("add", "routes", RouteBatch.of([Route.from_dict(fields)])),
    ]


def _delete(words: Words) -> list[Change]:
    fields = _COMMAND.read(words)
    scope = fields.get("scope")
    where = _checked(words, fields)
    if scope and _is_ipv4(where):  # IPv6 routes have none
        where |= _of_scope(words, where, scope)
    return [Change("delete", "routes", where=where)]


def _of_scope(words: Words, where: Fields, scope: str) -> Fields:
    """What else picks out the route of this scope, since the router does not select by it."""
    try:
        found = [
            r for r in words.context.routes(where) if "owner" in where or r.owner not in MIRRORING_OWNERS
        ]
    except NotFoundError:  # a batch may be about to add the table or the interface
        return {}
    fitting = [route for route in found if scope_of(route) == scope]
    if found and not fitting:
        raise NotFoundError(f"the route to {found[0].dst} has scope {scope_of(found[0])}, not {scope}")
    return {} if fitting == found else {"metric": fitting[0].metric, "owner": fitting[0].owner}


def _selection(words: Words) -> Fields:
    where = _SELECTOR.read(words)
    prefixes = split(where, "exact", "root", "match")
    family = values.family(words, [prefix for prefix in prefixes.values() if prefix != "default"])
    if family is None and "via" in where:
        family = values.family(words, [where["via"]])
    if family or where.get("table") != "all" or prefixes:
        where["family"] = family or "inet"
    for key, prefix in prefixes.items():
        where["dst" if key == "exact" else key] = (
            values.EVERYWHERE[where["family"]] if prefix == "default" else prefix
        )
    if where.get("protocol") == "all":
        del where["protocol"]
    return where


def _show(words: Words) -> Show:
    where = _selection(words)
    filters = split(where, "scope", "cache")
    return Show("routes", where, filters)


def _flush(words: Words) -> list[Change]:
    if not words:
        raise UsageError("route flush needs a selector, such as `table main`")
    everything = words.peek() == "all" and words.take()
    where = _selection(words)
    if everything and where.keys() & {"dst", "root", "match"}:
        raise UsageError("route flush takes `all` or a prefix, not both")
    if "scope" in where:
        raise UsageError("'scope' is not supported in route flush; select by dev, via or type")
    # There is no route cache: each change is in force at once.
    return [] if "cache" in where else [Change("flush", "routes", where=where)]


def _load(words: Words) -> Load:
    path = words.take("a file")
    return Load(path, _normalise(words, _LOAD.read(words)))


VERBS: dict[str, Command] = {
    "a[dd]": partial(_put, "add"),
    "c[hange] chg": _change,
    "r[eplace]": partial(_put, "replace"),
    "d[elete]": _delete,
    "s[how] l[ist] ls[t]": _show,
    "g[et]": trace.get,
    "f[lush]": _flush,
    "lo[ad]": _load,
    "p[repend] ap[pend]": refused("add the route with another metric, or replace it with several nexthops"),
    "sa[ve] res[tore] showdump": refused("keep the output of `route show`, and `route load` it"),
    "t[est]": refused(),
}
