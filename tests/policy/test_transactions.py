"""While a transaction is published, each packet takes its old path or its new one.

Numbered packets flow through real worker threads while another thread commits. A path is a port, a VLAN and a
next hop's MAC address, or None for a drop. The same packets, sent at rest, give the paths of a configuration.
"""

import itertools
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_interface, ip_network
from typing import NamedTuple

import pytest

from routelet import NextHop, Route, Rule
from routelet._testbed import wait_until
from routelet.lab import Lab
from routelet.packet import udp
from routelet.traffic import Traffic
from support.rig import Rig

TRUNKS = ("left", "right")
VLANS = (10, 20, 30, 40)
LINKS = [f"{trunk}{n}" for trunk in TRUNKS for n in range(3)]
TABLES = ("main", 100, 101)
VRFS = {"red": 10, "blue": 11}
MARKS = (0, 1, 2)
SPACES = {4: ip_network("198.18.0.0/15"), 6: ip_network("2001:db8:8000::/111")}
SOURCES = {4: ("203.0.113.1", "203.0.113.2"), 6: ("2001:db8:7::1", "2001:db8:7::2")}
# Offsets in a space, which share prefixes of many lengths. Each link may be given an address at its own.
HOSTS = dict(zip(LINKS, (0x00001, 0x00011, 0x00101, 0x01001, 0x10001, 0x10101), strict=True))
DESTINATIONS = [host + step for host in HOSTS.values() for step in (0, 1)]
PACKET_SIZE, SIGNATURE = 80, b"numbered"


class Probe(NamedTuple):
    trunk: str
    vlan: int
    src: str
    dst: str


class Path(NamedTuple):
    trunk: str
    vlan: int
    mac: str


class Trunks:
    """A router with two trunks, each read by its own worker, and rounds of numbered probes through it."""

    def __init__(self, rig, probes):
        self.router, self.probes = rig.router, probes
        self._ends, self._sentinels = {}, {}
        for n, trunk in enumerate(TRUNKS):
            host = f"100.64.{n}.2"
            self._ends[trunk] = rig.plug(trunk, f"100.64.{n}.1/24", known=[host])
            self._sentinels[trunk] = self._frame(trunk, b"", f"100.64.{n}.3", host, b"sentinel")
            for table in TABLES:
                self.router.routes.add(host, dev=trunk, table=table, owner="sentinel")
        self._frames = [
            (self._ends[trunk].port, self._frame(trunk, b"\x81\x00" + vlan.to_bytes(2), src, dst, SIGNATURE))
            for trunk, vlan, src, dst in probes
        ]
        self._headers = []  # for each packet that was sent, the trunk and Ethernet header that it left with

    def _frame(self, trunk, tag, src, dst, ending):
        end, six = self._ends[trunk], ":" in dst
        packet = udp(src=src, dst=dst, payload=ending.rjust(PACKET_SIZE - (52 if six else 32)) + bytes(4))
        addresses = bytes.fromhex((end.router_mac + end.mac).replace(":", ""))
        return addresses + tag + (b"\x86\xdd" if six else b"\x08\x00") + bytes(packet)[:-4]

    def _round(self):
        """Sends each probe once, and collects what leaves until the sentinels that follow them have."""
        first = len(self._headers)
        self._headers += [None] * len(self._frames)
        for number, (port, frame) in enumerate(self._frames, first):
            assert port.send(frame + number.to_bytes(4))
        self._collect()
        return first

    def _collect(self):
        for trunk, end in self._ends.items():
            assert end.port.send(self._sentinels[trunk] + bytes(4))
        awaited, deadline = len(TRUNKS), time.monotonic() + 30
        while awaited:
            assert time.monotonic() < deadline, "a packet was lost whose path no transaction touches"
            time.sleep(0)  # lets the committing thread run
            for trunk, end in self._ends.items():
                for frame in iter(end.port.receive, None):
                    if frame[-12:-4] == b"sentinel":
                        awaited -= 1
                    elif frame[-12:-4] == SIGNATURE and len(frame) <= 18 + PACKET_SIZE:  # not an ICMP error
                        number = int.from_bytes(frame[-4:])
                        assert self._headers[number] is None, "a packet left twice"
                        self._headers[number] = trunk, frame[:16]

    def _paths(self, headers):
        return [
            each and Path(each[0], int.from_bytes(each[1][14:]), each[1][:6].hex(":")) for each in headers
        ]

    def at_rest(self):
        first = self._round()
        # A sentinel may overtake packets of its own burst, but not those of an earlier one.
        self._collect()
        self._collect()
        return self._paths(self._headers[first:])

    def during(self, change):
        """Makes the change under traffic, checks each packet, and gives the paths before and after."""
        before, first = self.at_rest(), len(self._headers)
        with ThreadPoolExecutor(1) as pool:
            commit = pool.submit(change)
            while not commit.done():
                self._round()
        commit.result()
        last, after = len(self._headers), self.at_rest()
        seen = Counter(zip(itertools.cycle(range(len(before))), self._headers[first:last]))
        strays = [
            f"{count} of {self.probes[n]} took {path}, between {before[n]} and {after[n]}"
            for ((n, _), count), path in zip(seen.items(), self._paths(h for _, h in seen), strict=True)
            if path not in (before[n], after[n])
        ]
        assert not strays, "\n".join(strays[:10])
        self._headers.clear()
        return before, after


def own_address(link, version, host=1):
    n = LINKS.index(link)
    return ip_interface(f"192.0.2.{16 * n + host}/28" if version == 4 else f"2001:db8:{n}::{host}/64")


def gateway(link, version, host=2):
    return own_address(link, version, host).ip


def add_link(tx, link, vlan, **fields):
    addresses = [own_address(link, version) for version in SPACES]
    tx.interfaces.add(link, parent=link[:-1], vlan=vlan, addresses=addresses, **fields)
    for version, host in itertools.product(SPACES, (2, 3)):
        mac = f"02:00:00:{version:02x}:{LINKS.index(link):02x}:{host:02x}"
        tx.neighbours.add(gateway(link, version, host), dev=link, lladdr=mac)


class Operator(random.Random):
    """Makes random transactions, each of a few edits, and remembers what it needs to keep them valid."""

    def __init__(self, seed, router):
        super().__init__(seed)
        self.router = router
        self.vlans, self.masters, self.vrfs, self.extra, self.down = {}, {}, set(), set(), set()
        self.routes, self.bulk, self.rules = {}, [], {}
        with router.transaction() as tx:
            for link in LINKS:
                self.change_vlan(tx, link)
            for _ in range(12):
                self.change_routes(tx)
            self._sync(tx)

    def transaction(self):
        """The names of the edits, and a function that commits them."""
        edits = self.choices(self.EDITS, k=self.randint(1, 5))
        if self.random() < 0.25:
            edits.append(Operator.change_thousands_of_routes)

        def commit():
            with self.router.transaction() as tx:
                for edit in edits:
                    edit(self, tx)
                self._sync(tx)

        return [edit.__name__ for edit in edits], commit

    def _sync(self, tx):
        """Also brings back the routes that went with an interface or a VRF."""
        routes = [*self.routes.values()]
        self.shuffle(routes)
        middle = len(routes) // 2
        tx.routes.sync(routes[:middle] + self.bulk + routes[middle:])
        tx.rules.sync(self.rules.values())

    def _link(self):
        return self.choice(LINKS)

    def _table(self):
        return self.choice([*TABLES, "main", *VRFS.values()])

    def _prefix(self, version):
        space = SPACES[version]
        if self.random() < 0.2:
            return space.supernet(new_prefix=0)
        length = space.max_prefixlen - self.choice((0, 2, 6, 10, 14, 17))
        return ip_network((space[self.choice(DESTINATIONS)], length), strict=False)

    def _target(self, version):
        if self.random() < 0.25:
            return {"type": self.choice(("throw", "throw", "blackhole", "unreachable", "prohibit"))}
        links = self.sample(LINKS, self.choice((1, 1, 1, 2)))
        return {"nexthops": [NextHop(via=gateway(n, version, self.choice((2, 3))), dev=n) for n in links]}

    def change_routes(self, tx):
        for key in self.sample([*self.routes], len(self.routes) // 6):
            del self.routes[key]
        for version in self.choices([*SPACES], k=10):
            dst, table, metric = key = self._prefix(version), self._table(), self.choice((10, 20))
            self.routes[key] = Route(dst, table=table, metric=metric, **self._target(version))

    def change_thousands_of_routes(self, tx):
        if self.bulk and self.random() < 0.8:
            self.bulk = []
            return
        version = self.choice([*SPACES])
        space, fields = SPACES[version], {"table": self._table(), "metric": 30, **self._target(version)}
        prefixes = self.sample([*space.subnets(prefixlen_diff=12)], 2000)
        self.bulk = [Route(dst, **fields) for dst in prefixes]

    def change_rules(self, tx):
        for priority in self.sample((100, 200, 300, 2000, 2100, 2200), 3):
            self.rules.pop(priority, None)
            if self.random() < 0.6:
                self.rules[priority] = Rule(priority=priority, **self._rule())

    def _rule(self):
        version = self.choice([*SPACES])
        selector = self.choice(
            (
                {"iif": self.choice([*LINKS, *VRFS])},
                {"fwmark": self.choice(MARKS[1:])},
                {"src": self.choice(SOURCES[version])},
                {"dst": SPACES[version]},
            )
        )
        lookup = {"table": self.choice(TABLES), "suppress_prefixlength": self.choice((None, None, 0))}
        return self.choice((lookup, selector | lookup, selector | lookup, selector | {"type": "prohibit"}))

    def change_mark(self, tx):
        tx.interfaces.set(self._link(), fwmark=self.choice(MARKS))

    def change_vlan(self, tx, link=None):
        link = link or self._link()
        taken = [vlan for other, vlan in self.vlans.items() if other[:-1] == link[:-1]]
        if link in self.vlans:
            tx.interfaces.delete(link)
        self.vlans[link] = self.choice([vlan for vlan in VLANS if vlan not in taken])
        self.extra.discard(link)
        self.down.discard(link)
        add_link(tx, link, self.vlans[link], fwmark=self.choice(MARKS), vrf=self.masters.get(link))

    def move_to_vrf(self, tx):
        link, vrf = self._link(), self.choice([*VRFS, None])
        if vrf and vrf not in self.vrfs:
            self.vrfs.add(vrf)
            tx.vrfs.add(vrf, table=VRFS[vrf], fallthrough=self.random() < 0.5)
        self.masters[link] = vrf
        tx.interfaces.set(link, vrf=vrf)

    def delete_vrf(self, tx):
        if not self.vrfs:
            return
        vrf = self.choice(sorted(self.vrfs))
        self.vrfs.remove(vrf)
        for link in [link for link, master in self.masters.items() if master == vrf]:
            self.masters[link] = self.choice([None, *sorted(self.vrfs)])
            tx.interfaces.set(link, vrf=self.masters[link])
        tx.vrfs.delete(vrf)

    def set_down_or_up(self, tx):
        link = self.choice(sorted(self.down) * len(LINKS) + LINKS)
        self.down ^= {link}
        tx.interfaces.set(link, up=link not in self.down)

    def change_addresses(self, tx):
        """One destination becomes the router's own, and the next a neighbour. Or they cease to be."""
        link = self._link()
        self.extra ^= {link}
        for space in SPACES.values():
            own = space[HOSTS[link]]
            address = ip_interface((own, space.max_prefixlen - 2))
            if link in self.extra:
                tx.addresses.add(address, dev=link)
                tx.neighbours.add(own + 1, dev=link, lladdr="02:00:00:00:ee:ee")
            else:
                tx.neighbours.delete(own + 1, dev=link)
                tx.addresses.delete(address, dev=link)

    def change_neighbours(self, tx):
        for link, version in itertools.product(self.sample(LINKS, 2), SPACES):
            mac = (b"\x02" + self.randbytes(5)).hex(":")
            tx.neighbours.replace(gateway(link, version, self.choice((2, 3))), dev=link, lladdr=mac)

    EDITS = (
        *(change_routes, change_routes, change_rules, change_rules, change_mark, change_vlan),
        *(move_to_vrf, delete_vrf, set_down_or_up, change_addresses, change_neighbours),
    )


@pytest.fixture
def rig():
    with Rig(virtual=False, workers=2) as rig:
        yield rig


@pytest.mark.parametrize("seed", range(4))
def test_each_packet_takes_the_path_of_the_configuration_before_or_after(rig, seed):
    probes = [
        Probe(trunk, vlan, SOURCES[version][(n + vlan // 10) % 2], str(space[offset]))
        for (n, offset), (version, space) in itertools.product(enumerate(DESTINATIONS), SPACES.items())
        for vlan, trunk in itertools.product(VLANS, TRUNKS)
    ]
    trunks, changes = Trunks(rig, probes), Counter()
    operator = Operator(seed, rig.router)
    for number in range(40):
        edits, commit = operator.transaction()
        try:
            paths = zip(*trunks.during(commit), strict=True)
        except AssertionError as error:
            error.add_note(f"in transaction {number}: {', '.join(edits)}")
            raise
        changes.update((bool(before), bool(after)) for before, after in paths if before != after)
    assert min(changes[kind] for kind in [(True, True), (True, False), (False, True)]) > 50


class Flood:
    """A router whose trunk is kept full from VLAN 10, so that even the briefest wrong state meets packets."""

    def __init__(self, lab):
        self.router, self._traffic = lab.router("r"), Traffic(lab)
        self._sender = lab.host("sender")
        lab.link(self.router.at("trunk"), self._sender.at("eth0", "10.0.0.2/24", vlan=10))
        for n, name in enumerate(("core", "customer")):
            far = lab.host(name).at("eth0", f"192.0.2.{4 * n + 2}/30", mac=f"02:00:00:00:00:0{n}")
            lab.link(self.router.at(name, f"192.0.2.{4 * n + 1}/30"), far)
            self.router.neighbours.add(f"192.0.2.{4 * n + 2}", dev=name, lladdr=f"02:00:00:00:00:0{n}")
        self.router.routes.add("default", via="192.0.2.2")

    def receivers(self, enter, leave):
        """Who gets packets while `enter` opens a way to the customer and `leave` closes it, many times."""
        mac = self.router.interfaces.find("trunk").mac
        with self._traffic.start(
            self._sender, udp(dst="198.18.0.1"), duration=60, drain=0.01, lladdr=mac
        ) as run:
            for _ in range(20):
                received = run.received
                enter()
                wait_until(lambda count=received: run.received > count, "packets to flow")
                leave()
        return run.wait().received_by.keys()


@pytest.fixture
def flood():
    with Lab(clock="real") as lab:
        yield Flood(lab)


def test_a_vlan_that_changes_its_id_and_its_mark_never_takes_a_table_that_neither_file_gives_it(flood):
    flood.router.routes.add("default", via="192.0.2.6", table=100)
    steady = flood.router.config.show()

    def apply(vlan, mark):
        guest = f"[interfaces.guest]\nparent = 'trunk'\nvlan = {vlan}\nfwmark = {mark}"
        rule = f"[[rules]]\npriority = 100\nfwmark = {mark}\ntable = 100"
        routes = [f"[[routes]]\ndst = '10.{mark}.{n}.0/24'\ntype = 'blackhole'" for n in range(50)]
        flood.router.config.apply(text="\n".join([steady, guest, rule, *routes]))

    assert flood.receivers(lambda: apply(vlan=10, mark=1), lambda: apply(vlan=20, mark=2)) == {"customer"}


def test_the_packets_of_a_vrf_never_take_main_while_its_interface_and_the_l3mdev_rule_go(flood):
    router = flood.router

    def add():
        with router.transaction() as tx:
            tx.vrfs.add("red", table=10)
            tx.interfaces.add("guest", parent="trunk", vlan=10, vrf="red")
            tx.routes.add("default", via="192.0.2.6", dev="customer", vrf="red")

    def delete():
        with router.transaction() as tx:
            tx.interfaces.delete("guest")
            tx.rules.delete(priority=1000)
        router.vrfs.delete("red")

    assert flood.receivers(add, delete) == {"customer"}
