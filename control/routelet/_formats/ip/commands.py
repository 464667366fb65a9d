"""From `OBJECT VERB ...` to a request."""

from collections.abc import Mapping

from routelet._formats.ip import address, link, neighbour, route, rule, trace
from routelet._formats.ip.requests import Command, Request
from routelet._formats.ip.words import Keywords, Words, refused


def _object(verbs: Mapping[str, Command]) -> Command:
    keywords = Keywords(verbs)

    def read(words: Words) -> Request:
        return keywords.take(words if words else Words(["show"], words.context), "verb")(words)

    return read


OBJECTS: dict[str, Command] = {
    "a[ddress]": _object(address.VERBS),
    "r[oute]": _object(route.VERBS),
    "ru[le]": _object(rule.VERBS),
    "n[eighbour] neighbor": _object(neighbour.VERBS),
    "l[ink]": _object(link.VERBS),
    "v[rf]": _object(link.VRF_VERBS),
    "trace": trace.trace,
    "nex[thop]": refused("give the next hops in each route"),
    "addrlabel maddr[ess] ntable tunnel tuntap mroute mrule xfrm netns netconf l2tp macsec "
    "tcp_metrics token sr mptcp": refused(),
}
_OBJECTS = Keywords(OBJECTS)


def parse(words: Words) -> Request:
    return _OBJECTS.take(words, "command")(words)
