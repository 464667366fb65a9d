"""A daemon's bond against Open vSwitch and against Linux's bonding driver, under traffic.

host --- lan [router] bond0 === two cables === partner, which has 10.0.1.2
"""

import itertools
import select
import socket
import struct
import threading
import time
from contextlib import suppress

import pytest
from attrs import evolve
from scapy.utils import checksum

from routelet._testbed import wait_until
from routelet.config._import import from_linux
from support.guest import Guest
from support.twins import becomes, link

pytestmark = pytest.mark.root

PARTNER = "10.0.1.2"
SOURCES = [f"10.0.0.{n}" for n in range(2, 26)]  # a flow from each
CONFIG = """
version = 1

[kernel]
twins = true

[interfaces.lan]
port = "af_packet:eth0"
addresses = ["10.0.0.1/24"]

[interfaces.bond0]
type = "bond"
mode = "802.3ad"
lacp_rate = "{pace}"
addresses = ["10.0.1.1/24"]

[interfaces.p0]
port = "af_packet:m0"
master = "bond0"

[interfaces.p1]
port = "af_packet:m1"
master = "bond0"
"""


class Background:
    """Calls `step` over and over, for as long as it is entered."""

    def __enter__(self):
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()
        return self

    def _run(self):
        while not self._ended.is_set():
            self.step()

    def __exit__(self, *_):
        self._ended.set()
        self._thread.join()
        for each in self.sockets:
            each.close()


class Cable(Background):
    """Joins two devices. No bridge would pass LACP, or fall silent and keep its carrier."""

    def __init__(self, namespace, *devices):
        self.silent = False
        self.sockets = [namespace.socket(socket.AF_PACKET, socket.SOCK_RAW) for _ in devices]
        for each, device in zip(self.sockets, devices, strict=True):
            each.bind((device, 3))  # every protocol

    def step(self):
        for ready in select.select(self.sockets, [], [], 0.05)[0]:
            with suppress(OSError):  # while a device is down
                frame, (_, _, kind, *_) = ready.recvfrom(2048)
                if kind != socket.PACKET_OUTGOING and not self.silent:
                    self.sockets[ready is self.sockets[0]].send(frame)


class Flows(Background):
    """Pings the partner from each source, ten times a second."""

    def __init__(self, host):
        self.sockets = [host.socket(kind=socket.SOCK_RAW, protocol=socket.IPPROTO_ICMP) for _ in SOURCES]
        for each, source in zip(self.sockets, SOURCES, strict=True):
            each.bind((source, 0))
        self._answers = {each: [] for each in self.sockets}
        self._due = 0

    def step(self):
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + 0.1
            for each in self.sockets:
                each.sendto(struct.pack("!BxH4x", 8, checksum(b"\x08\0")), (PARTNER, 0))
        for ready in select.select(self.sockets, [], [], 0.02)[0]:
            if ready.recv(2048)[20] == 0:
                self._answers[ready].append(time.monotonic())

    def settle(self):
        """Waits until every flow has had several more answers."""
        start = time.monotonic()
        wait_until(
            lambda: all(len(times) > 5 and times[-5] > start for times in self._answers.values()),
            "every flow",
        )

    def outage(self, fault):
        """The longest time for which any flow goes unanswered after the fault."""
        self.settle()
        start = time.monotonic()
        fault()
        self.settle()
        gaps = (pair for times in self._answers.values() for pair in itertools.pairwise(times))
        return max(after - before for before, after in gaps if after > start)


class Site:
    def __init__(self, bed):
        self.bed = bed
        self.box, self.host, self.duct = map(bed.namespace, ("r", "host", "duct"))
        self.duct.sysctl("ipv6/conf/default/disable_ipv6", 1)
        bed.link(self.box.at("eth0"), self.host.at("eth0", *(f"{source}/24" for source in SOURCES)))
        self.host.ip("route add default via 10.0.0.1")
        for n in (0, 1):
            bed.link(self.box.at(f"m{n}"), self.duct.at(f"near{n}"))

    def start(self, pace="fast"):
        """Once the partner has made far0 and far1."""
        self.cables = [self.bed.enter_context(Cable(self.duct, f"near{n}", f"far{n}")) for n in (0, 1)]
        self.router = self.bed.routelet(self.box, CONFIG.format(pace=pace)).router
        becomes(self.states, ["active", "active"])

    def states(self):
        return [each.state for each in self.router.stats().members.values()]

    def set_link(self, state):
        self.duct.ip(f"link set near0 {state}", f"link set far0 {state}")

    def _uses_both_members(self):
        counts = self.router.stats().interfaces
        return all(min(counts[name].rx_packets, counts[name].tx_packets) > 100 for name in ("p0", "p1"))

    def check_failover(self, set_link):
        with Flows(self.host) as flows:
            wait_until(self._uses_both_members, "frames both ways on both members")

            pulled = flows.outage(lambda: set_link("down"))
            becomes(self.states, ["down", "active"])
            set_link("up")
            becomes(self.states, ["active", "active"])

            silent = flows.outage(lambda: setattr(self.cables[1], "silent", True))
            becomes(lambda: [state == "active" for state in self.states()], [True, False])
            self.cables[1].silent = False
            becomes(self.states, ["active", "active"])
        print(f"the longest outages: {pulled:.2f} s when pulled, and {silent:.2f} s when silent")
        assert self.box.ping(PARTNER, "-W30")  # by the twin


class OpenVswitch:
    """With its userspace datapath, and every file in the namespace's own folder."""

    def __init__(self, site, pace):
        self._box = box = site.bed.namespace("ovs")
        self._env = ["env", *(f"OVS_{what}DIR={box.directory}" for what in ("RUN", "LOG", "DB", "SYSCONF"))]
        box.sysctl("ipv6/conf/default/disable_ipv6", 1)
        for n in (0, 1):
            site.bed.link(site.duct.at(f"far{n}"), box.at(f"s{n}"))
            box.ip(f"link set s{n} arp off")  # or the kernel would answer there, beside the switch
        self.run(f"ovsdb-tool create {box.directory}/conf.db")
        box.spawn(
            *self._env, "ovsdb-server", f"{box.directory}/conf.db", "--remote=punix:db.sock", label="db"
        )
        self.run("ovs-vsctl --retry --timeout=30 --no-wait init")
        self.process = box.spawn(*self._env, "ovs-vswitchd", "--pidfile", "--disable-system", label="ovs")
        self.run(
            "ovs-vsctl --timeout=30 add-br br0 -- set bridge br0 datapath_type=netdev "
            "other_config:hwaddr=02:00:00:00:0b:00 -- "
            f"add-bond br0 po1 s0 s1 lacp=passive bond_mode=balance-tcp other_config:lacp-time={pace}"
        )
        box.ip(f"address add {PARTNER}/24 dev br0", "link set br0 up", "route add default via 10.0.1.1")

    def run(self, command):
        return self._box.run(*self._env, *command.split()).stdout

    def agreed(self):
        return self.run("ovs-appctl lacp/show po1").count("may_enable: true") == 2


@pytest.mark.slow
def test_open_vswitch(testbed):
    site = Site(testbed)
    switch = OpenVswitch(site, "fast")
    site.start()
    wait_until(switch.agreed, "Open vSwitch to use both links")
    assert f"partner sys_id: {site.router.interfaces.find('bond0').mac}" in switch.run("ovs-appctl lacp/show")
    assert {each.partner for each in site.router.stats().members.values()} == {"02:00:00:00:0b:00"}
    site.check_failover(site.set_link)


def test_a_restart_is_not_noticed_by_the_partner_and_twins_follow_membership(testbed):
    site = Site(testbed)
    switch = OpenVswitch(site, "slow")
    site.start("slow")
    wait_until(lambda: switch.agreed() and site.host.ping(PARTNER), "Open vSwitch to use both links")
    twin, disabled = link(site.box, "bond0")["ifindex"], switch.process.log().count("disabled")
    site.router.restart()
    assert (site.states(), site.host.ping(PARTNER, "-W30")) == (["active", "active"], True)
    assert (link(site.box, "bond0")["ifindex"], switch.process.log().count("disabled")) == (twin, disabled)

    site.router.interfaces.set("p0", master=None)
    becomes(lambda: bool(link(site.box, "p0")), True)
    wait_until(lambda: switch.process.log().count("disabled") > disabled, "Open vSwitch to hear of it")
    site.router.interfaces.set("p0", master="bond0")
    becomes(lambda: (link(site.box, "p0"), site.states()), ({}, ["active", "active"]))
    becomes(lambda: site.router.status().warnings, ())


@pytest.mark.slow
def test_linux(testbed, tmp_path):
    site = Site(testbed)
    guest = testbed.enter_context(Guest(site.duct, "far0", "far1"))
    guest.run(
        "ip link add bond0 type bond mode 802.3ad miimon 100 lacp_rate fast "
        "xmit_hash_policy layer2+3 min_links 1",
        "ip link set eth0 master bond0; ip link set eth1 master bond0; ip link set bond0 up",
        f"ip address add {PARTNER}/24 dev bond0; ip route add default via 10.0.1.1",
        "ip link add link bond0 name bond0.7 up type vlan id 7",
    )
    site.start()
    told = guest.run("cat /proc/net/bonding/bond0")
    assert f"Partner Mac Address: {site.router.interfaces.find('bond0').mac}" in told

    def set_link(state):
        site.duct.ip(f"link set near0 {state}")
        guest.run(f"ip link set eth0 {state}")  # since it cannot see a TAP's carrier

    site.check_failover(set_link)

    for options in ("-d", "-d -j"):
        (tmp_path / "saved").write_text(guest.run(f"ip {options} address"))
        imported, warnings = from_linux([tmp_path / "saved"], {})
        links = {each.name: evolve(each, addresses=()).to_dict() for each in imported.interfaces}
        settings = {"mode": "802.3ad", "lacp_rate": "fast", "xmit_hash_policy": "layer2+3", "min_links": 1}
        assert links["bond0"] == {"name": "bond0", "type": "bond", "mac": "52:54:00:00:00:01", **settings}
        assert links["eth1"] == {"name": "eth1", "port": "af_packet:eth1", "master": "bond0"}
        assert (links["bond0.7"]["parent"], warnings) == ("bond0", [])
