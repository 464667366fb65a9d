"""nft's JSON through the firewall's compiler, and then packets through whatever it accepts.

Changed bytes would seldom be JSON, so an input is a series of edits, which put a ruleset together from the
parts of inputs/ruleset.json. Each edit is four bytes: what to do, where, and two that say with what.
"""

import json
from collections import defaultdict
from contextlib import contextmanager
from ipaddress import ip_address

from firewall import wire
from fuzz import corpus
from fuzz.network import Finding, build
from fuzz.pipeline import Pipeline
from routelet import RouterError
from routelet._features.firewall import listing, xtables
from support.families import FAMILIES

ADD_RULE, MOVE_RULE, REPEAT_RULE, ADD_STATEMENT, SWAP_LIKE, SWAP_ANY, DELETE, LOAD = range(8)
IN_DEFINITIONS = 0x08  # the edit is of the table, sets and chains, and not of the latest rule
FROM_IPTABLES = 0x10  # the statement is an extension, whose structure is the rest of the input
MOST_EDITS = 24
REPEATS = 8  # which are enough for an index

PARTS = json.loads((corpus.DIRECTORY / "ruleset.json").read_text())
RULES = [part for part in PARTS if "rule" in part]
CHAINS = [part["chain"]["name"] for part in PARTS if "chain" in part]
STATEMENTS = [statement for part in RULES for statement in part["rule"]["expr"]]
ODDITIES = [None, True, "", "*", "@", "é", [], {}, [[]], {"concat": []}, {"set": []}, 0.5, -1, 0]
ODDITIES += [2**bits - less for bits in (5, 7, 8, 16, 32, 63, 64) for less in (0, 1)]


def places(node):
    """Each container under it, with each of its keys."""
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def _kind(key):
    """Expressions can stand for each other, wherever they are."""
    return "expression" if key in ("left", "right", "key", "value", "addr") or isinstance(key, int) else key


def _values_by_kind():
    found = defaultdict(dict)
    for node, key in places(PARTS):
        found[_kind(key)][json.dumps(node[key])] = node[key]
    return {kind: [*values.values()] for kind, values in found.items()}


LIKE = _values_by_kind()
ANY = ODDITIES * 8 + [value for values in LIKE.values() for value in values]


def _one_of(values, number):
    return json.loads(json.dumps(values[number % len(values)]))


def _iptables_rule(name, form, info):
    rule = listing.Rule(family="inet", table="t", chain="f", expr=[{"xt": None}])
    info = info.ljust((0, 20, 320)[form // 8 % 3], b"\0")
    extension = xtables.Extension(
        _one_of([*xtables._TRANSLATIONS], name), form % 4, info, ("ip", "ip6")[form // 4 % 2]
    )
    xtables.translate(rule, [extension])
    return {"rule": {"family": "inet", "table": "t", "chain": "f", "expr": rule.expr}}


def rulesets_of(data):
    definitions, rules = _one_of([[part for part in PARTS if "rule" not in part]], 0), []
    for at in range(0, min(len(data) - 3, 4 * MOST_EDITS), 4):
        edit, where, what = data[at] % 8, data[at + 1], int.from_bytes(data[at + 2 : at + 4])
        if edit in (ADD_RULE, MOVE_RULE) or not rules:
            rules.append(_one_of(RULES, what))
            if edit == MOVE_RULE:
                rules[-1]["rule"]["chain"] = _one_of(CHAINS, where)
        elif edit == REPEAT_RULE:
            rules += [_one_of(rules, -1) for _ in range(REPEATS * (len(rules) < 2 * REPEATS))]
        elif edit == LOAD:
            yield json.dumps({"nftables": definitions + rules})
        elif edit == ADD_STATEMENT and data[at] & FROM_IPTABLES:
            rules[-1] = _iptables_rule(where, what, data[at + 4 :])
        elif edit == ADD_STATEMENT:
            for statements in (node[key] for node, key in places(rules[-1]) if key == "expr"):
                if isinstance(statements, list):
                    statements.insert(where % (len(statements) + 1), _one_of(STATEMENTS, what))
                break
        elif found := [*places(definitions if data[at] & IN_DEFINITIONS else rules[-1])]:
            node, key = found[where % len(found)]
            if edit == DELETE:
                del node[key]
            else:
                node[key] = _one_of(LIKE.get(_kind(key), ANY) if edit == SWAP_LIKE else ANY, what)
    yield json.dumps({"nftables": definitions + rules})


def _packets():
    for ip in FAMILIES:
        host, far, router = (ip_address(each).packed for each in (ip.host, ip.far, ip.router))
        syn = wire.tcp(host, far, 1000, 9, wire.SYN, options=b"\x02\x04\x05\xb4")
        yield from map(bytes, (syn, wire.icmp(host, router, wire.ECHO[ip.version])))
        yield bytes(wire.icmp(far, host, wire.ERRORS[ip.version][0], data=bytes(syn)))
        yield from wire.udp(host, far, 1000, 9, bytes(16)).fragments(16, id=1)


class Rulesets(Pipeline):
    PACKETS = (*_packets(),)

    def _load(self, text):
        firewall = self._rig.router.firewall
        before = firewall.show(), firewall.counters()
        try:
            firewall.load(text=text, max_connections=4)
        except RouterError:
            if (firewall.show(), firewall.counters()) != before:
                raise Finding("a refused ruleset changed the router") from None
            return False
        return True

    def _use(self):
        router, lan = self._rig.router, self._rig.peers[0]
        for packet in self.PACKETS:
            lan.port.send(self._frame(0, packet))
        self._drain()
        for packet in self.PACKETS[::5]:
            str(router.trace(packet, iif="lan"))
        str((router.trace(self.PACKETS[0]), router.firewall.counters(), router.connections.list()))

    def __call__(self, data):
        router = self._rig.router
        for text in rulesets_of(data):
            if self._load(text):
                self._use()
        if len(data) % 16 == 1:  # the first tunnel has the ruleset compiled again, and it keeps its state
            router.interfaces.add("tun", type="ipip", local="10.0.2.1", remote="10.0.2.2")
            self._use()
            router.interfaces.delete("tun")
        self._drain(self.SETTLING_TIME)
        router.firewall.load(text="")
        self._check_buffers()


@contextmanager
def target():
    with build() as rig:
        yield Rulesets(rig)
