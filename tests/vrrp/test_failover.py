"""Two routers share a gateway's addresses, by FRR's vrrpd or by keepalived.

Every link is a port of the namespace `core`: the routers' `lan` ports are bridged with the host's, and their
`wan` ports with the namespace's own address, which is the far end.
"""

import signal
import socket
import time

import pytest

from routelet import Router
from routelet._testbed import wait_until
from routelet.lab import Lab
from routelet.packet import udp
from support.twins import becomes

pytestmark = pytest.mark.root

INTERVAL = 0.5  # seconds between advertisements
MASTER_DOWN = (3 + (256 - 100) / 256) * INTERVAL  # RFC 5798 6.1, for the backup's priority
GATEWAYS = {"10.0.0.254": "00:00:5e:00:01:05", "fe80::254": "00:00:5e:00:02:05"}
FAR = {socket.AF_INET: "192.0.2.9", socket.AF_INET6: "2001:db8:1::9"}

ETHER_TYPES = {socket.AF_INET: 0x0800, socket.AF_INET6: 0x86DD}

ROUTER = """
version = 1
kernel.twins = true
interfaces.lan = {{ port = "af_packet:eth0", addresses = ["10.0.0.{n}/24", "2001:db8::{n}/64"] }}
interfaces.wan = {{ port = "af_packet:eth1", addresses = ["192.0.2.{n}/24", "2001:db8:1::{n}/64"] }}
"""
MACVLANS = """
[fpm]

[interfaces.vrrp4]
type = "macvlan"
parent = "lan"
mac = "00:00:5e:00:01:05"
addresses = ["10.0.0.254/24"]

[interfaces.vrrp6]
type = "macvlan"
parent = "lan"
mac = "00:00:5e:00:02:05"
addresses = ["fe80::254/64"]
"""
VRRPD = """
interface lan
 vrrp 5 version 3
 vrrp 5 priority {priority}
 vrrp 5 advertisement-interval 500
 vrrp 5 ip 10.0.0.254
 vrrp 5 ipv6 fe80::254
"""
KEEPALIVED = """
vrrp_instance {name} {{
    version 3
    interface lan
    use_vmac {name}
    virtual_router_id 5
    priority {priority}
    advert_int 0.5
    virtual_ipaddress {{
        {address}
    }}
}}
"""


def with_vrrpd(testbed, box, n, priority):
    daemon = testbed.routelet(box, ROUTER.format(n=n) + MACVLANS)
    testbed.frr(box, VRRPD.format(priority=priority), fpm=2620)
    return daemon


def with_keepalived(testbed, box, n, priority):
    daemon = testbed.routelet(box, ROUTER.format(n=n))
    instances = {"vrrp4": "10.0.0.254/24", "vrrp6": "fe80::254/64"}
    (file := box.directory / "keepalived.conf").write_text(
        "".join(KEEPALIVED.format(name=k, address=v, priority=priority) for k, v in instances.items())
    )
    pids = (f"--{option}={box.directory / option}" for option in ("pid", "vrrp_pid"))
    box.spawn("keepalived", "--vrrp", "--dont-fork", "--log-console", "--no-syslog", "-f", file, *pids)
    return daemon


def mastered(router):
    """The gateway's addresses that it answers for."""
    live = (each for each in router.interfaces.list(type="macvlan") if each.carrier)
    return {str(address.ip) for each in live for address in each.addresses} & GATEWAYS.keys()


class Flow:
    """Datagrams from the host to the far end."""

    def __init__(self, testbed, host, core, family):
        self._sender, self._receiver = (
            testbed.enter_context(each.socket(family, socket.SOCK_DGRAM)) for each in (host, core)
        )
        self._receiver.bind((FAR[family], 0))
        self._receiver.settimeout(0.01)
        self._sender.connect(self._receiver.getsockname())

    def passes(self, since):
        """Sends one, and gives whether any has arrived that was sent since that time."""
        self._sender.send(str(time.monotonic()).encode())
        try:
            while float(self._receiver.recv(64)) < since:
                pass
        except TimeoutError:
            return False
        return True


def await_advertisements(host, count):
    """In each family."""
    for family, group in ((socket.AF_INET, "224.0.0.18"), (socket.AF_INET6, "ff02::12")):
        with host.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(ETHER_TYPES[family])) as listener:
            listener.settimeout(30)
            left = count
            while left:
                left -= socket.inet_pton(family, group) in listener.recv(40)


@pytest.mark.parametrize("start", [pytest.param(with_vrrpd, marks=pytest.mark.frr), with_keepalived])
def test_a_host_that_never_asks_again_goes_by_the_backup_when_the_master_dies(testbed, start):
    core, host, *boxes = map(testbed.namespace, ("core", "host", "r1", "r2"))
    core.ip(*(f"link add {name} up type bridge mcast_snooping 0" for name in ("lan", "wan")))
    core.ip("address add 192.0.2.9/24 dev wan", "address add 2001:db8:1::9/64 dev wan")
    ends = {"lan0": host.at("eth0", "10.0.0.9/24", "2001:db8::9/64")}
    for n, box in enumerate(boxes, 1):
        ends |= {f"lan{n}": box.at("eth0"), f"wan{n}": box.at("eth1")}
    for port, end in ends.items():
        testbed.link(core.at(port), end)
        core.ip(f"link set {port} master {port[:3]}")
    host.ip(*(f"route add default via {gateway} dev eth0" for gateway in GATEWAYS))
    first = start(testbed, boxes[0], 1, 200)
    await_advertisements(host, 1)
    second = start(testbed, boxes[1], 2, 100)
    becomes(lambda: (second.router.interfaces.count(type="macvlan"), mastered(second.router)), (2, set()))
    second.cli("restart")
    backup = testbed.enter_context(Router.connect(second.socket))
    await_advertisements(host, 3)  # longer than a backup would wait for one
    becomes(lambda: (mastered(first.router), mastered(backup)), ({*GATEWAYS}, set()))

    flows = {family.name: Flow(testbed, host, core, family) for family in FAR}

    def goes_by_the_master():
        before, now = backup.stats().forwarded, time.monotonic()
        for flow in flows.values():
            wait_until(lambda flow=flow: flow.passes(now), "transit")
        return backup.stats().forwarded == before

    wait_until(goes_by_the_master, "transit by the master alone")
    for gateway, mac in GATEWAYS.items():
        assert [each["lladdr"] for each in host.ip_json(f"neighbour show {gateway}")] == [mac]
        host.ip(f"neighbour replace {gateway} dev eth0 lladdr {mac} nud permanent")
    becomes(lambda: first.router.status().warnings + backup.status().warnings, ())

    await_advertisements(host, 1)  # so that the backup has the whole of its time to wait
    first.process.send_signal(signal.SIGKILL)  # its cables stay in, and nobody says goodbye
    died = time.monotonic()
    first.process.wait()
    outages, reaped = {}, time.monotonic()
    while (broken := flows.keys() - outages.keys()) and time.monotonic() < died + 30:
        outages |= {name: time.monotonic() - died for name in broken if flows[name].passes(reaped)}
    print(f"the outages were {outages}, and the protocol's time is {MASTER_DOWN:.3f} s")
    assert outages.keys() == flows.keys()
    assert boxes[1].forwarded() == 0
    becomes(lambda: mastered(backup), {*GATEWAYS})
    assert host.ping("10.0.0.254", "-W30")


@pytest.mark.frr
def test_in_a_lab_the_backup_takes_over_when_the_masters_link_goes_down():
    with Lab(clock="real") as lab:
        switch, host, links = lab.switch("s"), lab.host("a"), []
        lab.link(host.at("eth0", "10.0.0.9/24", gateway="10.0.0.254"), switch.at())
        for n in (1, 2):
            router = lab.router(f"r{n}", frr=VRRPD.format(priority=300 - 100 * n))
            links.append(lab.link(router.at("lan", f"10.0.0.{n}/24"), switch.at()))
            mac = GATEWAYS["10.0.0.254"]
            router.interfaces.add("vrrp4", type="macvlan", parent="lan", mac=mac, addresses=["10.0.0.254/24"])
        routers = lab.nodes["r1"], lab.nodes["r2"]
        becomes(lambda: [*map(mastered, routers)], [{"10.0.0.254"}, set()])
        links[0].down()
        becomes(lambda: [*map(mastered, routers)], [set(), {"10.0.0.254"}])
        wait_until(lambda: host.ping("10.0.0.254"), "an answer from the backup")
        assert lab.trace(host, udp(dst="10.0.0.254")).path == ["a", "s", "r2"]
