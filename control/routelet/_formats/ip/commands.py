"""From `OBJECT VERB ...` to a request."""

from routelet import _registry
from routelet._formats.ip import address, link, neighbour, route, rule, trace
from routelet._formats.ip.requests import Command, Request, by_verb
from routelet._formats.ip.words import Keywords, Words, refused

OBJECTS: dict[str, Command] = {
    "a[ddress]": by_verb(address.VERBS),
    "r[oute]": by_verb(route.VERBS),
    "ru[le]": by_verb(rule.VERBS),
    "n[eighbour] neighbor": by_verb(neighbour.VERBS),
    "l[ink]": by_verb(link.VERBS),
    "v[rf]": by_verb(link.VRF_VERBS),
    "trace": trace.trace,
    **_registry.declared("words", "OBJECTS"),
    "nex[thop]": refused("give the next hops in each route"),
    "tunnel": refused("use `link`, as in `link add NAME type gre local ADDRESS remote ADDRESS`"),
    "addrlabel maddr[ess] ntable tuntap mroute mrule netns netconf l2tp macsec "
    "tcp_metrics token sr mptcp": refused(),
}
_OBJECTS = Keywords(OBJECTS)


def parse(words: Words) -> Request:
    return _OBJECTS.take(words, "command")(words)
