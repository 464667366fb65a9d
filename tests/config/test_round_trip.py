"""Random routers, with every kind of object and field: each way of arriving at one gives the same router."""

import random
from collections import defaultdict
from contextlib import suppress

import pytest
from attrs import evolve, fields_dict

from routelet import InvalidError, NextHop, RouterError, Rule
from routelet.config import load
from routelet.config._config import REPORTED, SECTIONS
from support.configured import Box, everything

START = "# Kept throughout.\nversion = 1\n"
TEXTS = ['a "b" \\ \'c\' """', "[[routes]] # x = 1", "\xa0café \U0001f680", "$(id) {0} %s"]
SELECTORS = {
    "family": ["inet", "inet6"],
    "invert": [True],
    "src": ["10.0.0.0/8", "2001:db8::/32"],
    "dst": ["192.0.2.1", "2001:db8::1"],
    "iif": ["lo", "e0", "red", "absent"],
    "oif": ["e1"],
    "fwmark": [0, 7],
    "fwmask": [0xF],
    "tos": [0x10],
    "dscp": [46],
    "ipproto": ["udp", 253],
    "sport": [53],
    "dport": ["1000-2000"],
    "flowlabel": [5],
    "flowlabel_mask": [7],
    "suppress_prefixlength": [0, 24],
}
TUNNELS = [
    {"type": "gre", "ttl": 9, "key": 0, "dev": "e0"},
    {"type": "sit", "mode": "ip6ip", "ttl": "inherit"},
    {"type": "vxlan", "id": 7, "dstport": 4789},
]


class Operator:
    """Makes random changes by the API. Those that the router refuses are of no account."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = lambda *choices: self.random.choice(choices)

    def some(self, chance=0.35, **fields):
        return {key: self.pick(*choices) for key, choices in fields.items() if self.random.random() < chance}

    def work(self, router, steps):
        jobs = (
            self.table,
            self.vrf,
            *[self.interface, self.route, self.rule] * 3,
            self.neighbour,
            self.delete,
        )
        for _ in range(steps):
            with suppress(RouterError):
                self.pick(*jobs)(router)
        self.bond(router)
        self.firewall(router)
        self.sflow(router)
        self.openflow(router)
        self.ipsec(router)

    def table(self, r):
        engine = self.some(engine=["dir24_8", "trie256"], chance=0.5)
        r.tables.replace(
            id=self.pick(10, 100, 200, 254), **self.some(name=["isp", "b.2"], chance=0.6), **engine
        )

    def vrf(self, r):
        r.vrfs.replace(self.pick("red", "blue"), table=self.pick(10, 11), **self.some(fallthrough=[True]))

    def interface(self, r):
        n = self.random.randrange(6)
        place = [
            {"port": f"ring:{self.pick(n, n, 9)}"},
            {"parent": f"e{n % 2}", "vlan": self.pick(n or 1, 9), "protocol": "802.1ad" if n == 3 else None},
            self.pick(*TUNNELS) | {"local": "10.0.0.1", "remote": "10.0.9.9"} if n >= 4 else {},
        ]
        addresses = [
            f"10.0.{n}.1/24",
            f"2001:db8:{n}::1/64",
            *self.random.sample([f"10.0.{n}.9/24", "fe80::9/64"], 1),
        ]
        settings = self.some(
            vrf=["red", "blue"],
            mtu=[1300, 9000],
            mac=[f"02:00:00:00:01:0{n}"],
            up=[False],
            fwmark=[7],
            urpf=["strict", "loose"],
            urpf_allow_default=[True],
            description=TEXTS,
            chance=0.25,
        )
        settings |= {"openflow_port": n + 1} if n < 2 and "fwmark" in settings else {}
        if "remote" in place[n // 2]:
            settings.pop("mac", None)
        name = ["e0", "e1", "e0.2", "v3", "d4", "lo"][n]
        if old := r.interfaces.find(name):  # whose routes would be left with no network
            for each in r.routes.list(table="all", owner="api") + r.routes.list(table="all", owner="config"):
                if each.prefsrc or any(hop.dev == old.name for hop in each.nexthops):
                    r.routes.flush(each.dst, table=each.table)
        r.interfaces.replace(name, addresses=self.random.sample(addresses, 3), **place[n // 2], **settings)

    def bond(self, r):
        lacp = self.some(lacp_rate=["fast"], xmit_hash_policy=["layer2"], min_links=[2], chance=0.7)
        settings = self.pick({"mode": "active-backup"}, *[{"mode": "802.3ad", **lacp}] * 3)
        r.interfaces.flush(type="bond")
        r.interfaces.add("b0", type="bond", **settings, **self.some(mtu=[9000]))
        r.interfaces.replace("m0", port="ring:m0", **self.some(master=["b0"], chance=0.7))

    def neighbour(self, r):
        dst, dev = self.pick("10.0.0.7", "fe80::7"), self.pick("e0", "v3")
        r.neighbours.replace(dst, dev=dev, lladdr=f"02:00:00:00:00:0{self.pick(1, 2)}")

    def firewall(self, r):
        text = f"table ip t {{\n\tchain c {{}} # {self.pick(*TEXTS)}\n}}" + self.pick("", "\n", "\r\n")
        r.firewall.load(text=text, **self.some(max_connections=[1000]))

    def openflow(self, r):
        files = {key: f"/etc/routelet/{key}.pem" for key in ("certificate", "private_key", "ca_cert")}
        addresses = {"controllers": [["ssl:[::1]", "tcp:127.0.0.1"]], "listen": ["unix:/run/a b"]}
        more = self.some(fail_mode=["secure"], inactivity_probe=[0.5, 9], chance=0.5, **addresses)
        r.openflow.set(datapath_id=self.pick(1, 2**64 - 1), **files, **more)  # only a daemon would open them

    def ipsec(self, r):
        with suppress(RouterError):
            r.interfaces.add("vpn", type="xfrm", if_id=7)
        fields = self.pick(
            {"action": "block", "ipproto": "udp", "sport": 53, "dport": "1000-2000"},
            {"priority": 5, "tmpl_src": "10.0.0.1", "tmpl_dst": "10.0.9.9", "reqid": 1, "spi": 256},
        )
        r.xfrm.policies.replace(
            "10.2.0.0/16", src="10.0.0.0/8", dir=self.pick("in", "out"), if_id=7, **fields
        )

    def sflow(self, r):
        numbers = dict.fromkeys(
            ("sampling_rate", "polling_interval", "header_size", "samples_per_second"), (64, 99)
        )
        collector = self.pick("127.0.0.1", "[::1]:9999")
        r.sflow.set(collectors=[collector], **self.some(agent=["10.0.0.1"], chance=0.5, **numbers))

    def route(self, r):
        n = self.random.randrange(4)
        own = [each.address.ip for each in r.addresses.list(family="inet")]
        hop = self.pick(
            {"via": f"10.0.{n}.2"},
            {"via": f"2001:db8:{n}::2"},
            {"dev": self.pick("e1", "e1", "red", "blue")},
            {"via": "172.16.0.1", "dev": "e0", "onlink": True},
            {"nexthops": [NextHop(via=f"10.0.{n}.2", weight=3), NextHop(via="fe80::2", dev="e0")]},
            {"type": self.pick("blackhole", "unreachable", "prohibit", "throw")},
            {"type": self.pick("local", "broadcast"), "dev": "lo"},
        )
        place = self.pick({}, {}, {"table": self.pick("main", "local", 7, 100, "isp")}, {"vrf": "red"})
        more = self.some(metric=[5], protocol=["boot", 77], mtu=[1300]) | self.some(
            0.3, prefsrc=own or [None]
        )
        r.routes.replace(
            self.pick("default", "198.18.0.0/15", "203.0.113.9", "2001:db8:f::/48"), **hop, **place, **more
        )

    def rule(self, r):
        action = self.pick(
            {"table": self.pick("main", 7, 10, "isp")},
            {"table": 200},
            {"l3mdev": True},
            {"goto": 32766},
            {"hook": "dns", **self.some(fallback=["drop", "resume"])},
            {"type": self.pick("nop", "blackhole")},
        )
        while True:
            with suppress(InvalidError):
                rule = Rule(priority=self.pick(0, 5, 5, 2000), **action, **self.some(0.25, **SELECTORS))
                break
        r.rules.add(rule)

    def delete(self, r):
        self.pick(
            lambda: r.rules.delete(priority=5),
            lambda: r.routes.delete("default"),
            lambda: r.interfaces.delete(self.pick("e0", "e1", "v3")),
            lambda: r.tables.delete(id=100),
            lambda: r.neighbours.flush(),
        )()


def behaviour(router):
    """What decides a packet's fate, whoever owns it. A save makes api's objects config's."""
    routes = sorted(router.routes.list(table="all"), key=lambda route: route.owner == "api")
    winners = {(r.dst, r.table, r.metric, r.owner == "system"): evolve(r, owner=None) for r in routes}
    rules, neighbours = ([evolve(v, owner=None) for v in each] for each in (router.rules, router.neighbours))
    singles = [each and evolve(each, owner=None) for each in (router.sflow.get(), router.openflow.get())]
    others = {*router.interfaces}, {*router.vrfs}, router.firewall.show(), singles
    others += ({evolve(policy, owner=None) for policy in router.xfrm.policies},)
    return winners, [*dict.fromkeys(rules)], neighbours, *others


def test_saving_applying_reverting_and_rolling_back_all_give_the_router_that_a_start_would(box, tmp_path):
    (tmp_path / "fresh").mkdir()
    fresh, used = Box(tmp_path / "fresh"), defaultdict(set)
    r, saved = box.start(START), []
    for seed in range(12):
        if seed % 3 == 0:
            r.config.apply(text=START)
        Operator(seed).work(r, 45)
        before = behaviour(r)
        r.config.save()
        assert behaviour(r) == before, seed
        text = box.file.read_text()
        assert everything(fresh.start(text)) == everything(r), seed
        assert text.startswith(START), seed
        saved.append((text, r.config.history()[0].number, everything(r)))
        for section in SECTIONS:
            for value in getattr(load(box.file), section):
                used[type(value)] |= value.to_dict().keys()
    fresh.close()

    assert len(used) == len(SECTIONS)
    for cls, keys in used.items():  # some need twins or a NIC, and these types go without saying
        assert fields_dict(cls).keys() - keys <= {*REPORTED, "netns", "type", "speed", "autoneg", "fec"}

    for (text, _, expected), (_, revision, earlier) in zip(saved[::2], saved[7:] + saved[:1], strict=True):
        before = everything(r)
        r.config.apply(text=text, confirm_within=1)
        assert everything(r) == expected
        box.advance(1)
        assert everything(r) == before
        r.config.rollback(revision)
        assert everything(r) == earlier


@pytest.mark.parametrize("description", TEXTS)
def test_a_description_stays_text(box, description):
    r = box.start(START + "[interfaces.old]\ndescription = 'plain'  # kept\n")
    r.interfaces.set("old", description=description)
    r.interfaces.add("new", description=description)
    r.config.save()
    assert "# kept" in box.file.read_text()
    assert [each.description for each in box.restart().interfaces if each.name != "lo"] == [description] * 2
