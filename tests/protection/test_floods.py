"""Floods in virtual time. Each is ten times its class's rate, and lasts until every allowance is spent."""

import itertools
import socket
from contextlib import suppress

import pytest
from scapy.layers.inet import TCP, UDP
from scapy.layers.inet6 import ICMPv6ND_NS, ICMPv6NDOptSrcLLAddr
from scapy.layers.l2 import ARP, LLC, Dot3, Ether

from support.families import FAMILIES, V4, V6
from support.rig import Rig

RATE = 160
ROUNDS, PAUSE = 15, 0.2
PER_ROUND = round(10 * RATE * PAUSE)
CLASSES = ("routing", "neighbour", "established", "echo", "local", "unresolved", "icmp_errors")
STRANGER = "02:00:00:00:aa:01"


@pytest.fixture(params=FAMILIES, ids=lambda family: family.name)
def ip(request):
    return request.param


class Twin:
    """The kernel's side of an interface's twin."""

    def __init__(self, rig, name, peer):
        self._rig, self._peer = rig, peer
        self.socket, routers = socket.socketpair(type=socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        with routers:
            rig.engine.attach_twin(name, routers.fileno())
        self._heard = []
        rig.clock.add(self._listen)

    def _listen(self, _now):
        with suppress(BlockingIOError):
            while True:
                self._heard.append(self.socket.recv(2048))
        return False, 1 << 64

    def send(self, packet):
        self.socket.send(bytes(Ether(src=self._peer.router_mac, dst=self._peer.mac) / packet))
        self._rig.clock.run_pending()

    def raw(self):
        heard, self._heard = self._heard, []
        return heard


def make(**rates):
    """The host on lan and the gateway on wan are known. Floods come on wan."""
    rig = Rig(**rates)
    rig.lan = rig.plug("lan", *(f.lan_interface for f in FAMILIES), known=[f.host for f in FAMILIES])
    rig.wan = rig.plug(
        "wan", *(f.wan_interface for f in FAMILIES), "10.2.0.1/16", known=[f.gateway for f in FAMILIES]
    )
    for default, family in zip(("0.0.0.0/0", "::/0"), FAMILIES, strict=True):
        rig.router.routes.add(default, via=family.gateway)
    rig.twin = Twin(rig, "wan", rig.wan)
    return rig


@pytest.fixture
def net():
    with make(**{f"{name}_per_second": RATE for name in CLASSES}) as rig, rig.twin.socket:
        yield rig


@pytest.fixture
def defaults():
    with make() as rig, rig.twin.socket:
        yield rig


def forged(frame):
    """The frame from ever new MAC addresses, each of which is a source of its own."""
    return (frame[:7] + b"\xee" + number.to_bytes(4) + frame[12:] for number in itertools.count())


def scan(net, ip):
    """Packets from lan to ever new addresses on wan."""
    if ip is V6:
        frame = net.lan.frame(V6.udp(V6.address(2, "1:0")))
        return (frame[:52] + number.to_bytes(2) + frame[54:] for number in itertools.count())
    # The identification falls as the address rises, which keeps the checksum right.
    frame = net.lan.frame(V4.udp("10.2.0.2", id=0xFFFF))
    return (
        frame[:18] + (0xFFFF - number).to_bytes(2) + frame[20:32] + (2 + number).to_bytes(2) + frame[34:]
        for number in itertools.count()
    )


def survivals(net, flood, attempt, *, source=None):
    """In how many rounds `attempt` succeeds, coming right after the flood has taken all that it can."""
    count = 0
    for _ in range(ROUNDS):
        net.advance(PAUSE)
        (source or net.wan).send(*itertools.islice(flood, PER_ROUND))
        for each in (net.lan, net.wan, net.twin):
            each.raw()
        count += bool(attempt())
    return count


def exchange(sender, packet, listener=None):
    frame = sender.frame(packet)

    def attempt():
        sender.send(frame)
        return (listener or sender).raw()

    return attempt


def who_has_the_router(ip, mac, src, network=2):
    if ip is V4:
        return Ether(src=mac, dst="ff:ff:ff:ff:ff:ff") / ARP(hwsrc=mac, psrc=src, pdst=ip.address(network, 1))
    asking = ICMPv6ND_NS(tgt=ip.address(network, 1)) / ICMPv6NDOptSrcLLAddr(lladdr=mac)
    return Ether(src=mac, dst="33:33:ff:00:00:01") / ip.header("ff02::1:ff00:1", src=src, ttl=255) / asking


def inward(ip, src=None, **fields):
    return ip.header(ip.address(2, 1), src=src or ip.gateway, **fields)


def outward(ip, dst=None, **fields):
    return ip.header(dst or ip.gateway, src=ip.address(2, 1), **fields)


def test_one_source_may_use_a_whole_rate_and_no_more(net, ip):
    ping = net.wan.frame(ip.echo(ip.address(2, 1), src=ip.far))
    for seconds, answers in [(0.5, RATE), (0.25, RATE // 2), (0, RATE // 4)]:
        net.wan.send(*[ping] * 500)
        assert len(net.wan.raw()) == answers
        net.advance(seconds)
    assert net.drops() == {"policed_echo": 1500 - RATE * 7 // 4}


@pytest.mark.parametrize("ttl", [64, 1], ids=["ping", "traceroute"])
def test_a_flood_from_one_source_leaves_another_behind_the_same_gateway_its_answers(net, ip, ttl):
    dst = ip.address(2, 1) if ttl > 1 else ip.host
    flood = itertools.repeat(net.wan.frame(ip.echo(dst, src=ip.far, ttl=ttl)))
    assert survivals(net, flood, exchange(net.wan, ip.echo(dst, src=ip.nowhere, ttl=ttl))) == ROUNDS
    assert net.drops()["policed_echo" if ttl > 1 else "ttl_expired"] > ROUNDS * PER_ROUND * 0.8


def test_vrrp_is_routing_unless_it_has_come_through_a_router(net, ip):
    def advertisement(ttl):
        group, protocol = ("224.0.0.18", {"proto": 112}) if ip is V4 else ("ff02::12", {"nh": 112})
        header = ip.header(group, src=ip.gateway, ttl=ttl, **protocol)
        return bytes(Ether(src="00:00:5e:00:01:05", dst="01:00:5e:00:00:12") / header / bytes(12))

    assert (
        survivals(net, forged(advertisement(254)), exchange(net.wan, advertisement(255), net.twin)) == ROUNDS
    )
    assert set(net.drops()) == {"policed_local"}


def test_forged_discovery_hurts_only_strangers_on_its_own_link(net, ip):
    flood = forged(bytes(who_has_the_router(ip, STRANGER, ip.address(2, 77))))
    gateway = exchange(net.wan, who_has_the_router(ip, net.wan.mac, ip.gateway))
    elsewhere = exchange(net.lan, who_has_the_router(ip, STRANGER, ip.address(1, 77), network=1))
    stranger = exchange(net.wan, who_has_the_router(ip, STRANGER, ip.address(2, 78)))
    assert survivals(net, flood, gateway) == ROUNDS
    assert survivals(net, flood, elsewhere) == ROUNDS
    assert survivals(net, flood, stranger) == 0
    assert set(net.drops()) == {"policed_neighbour"}


def test_new_hosts_are_resolved_through_a_flood_of_forged_discovery(net, ip):
    flood = forged(bytes(who_has_the_router(ip, STRANGER, ip.address(2, 77))))
    hosts = itertools.count(10)

    def reach_a_new_host():
        host = next(hosts)
        net.lan.send(ip.udp(ip.address(2, host)))
        net.wan.send(ip.answer(net.wan.one(), f"02:00:00:00:bb:{host}"))
        return net.wan.raw()

    assert survivals(net, flood, reach_a_new_host) == ROUNDS


def test_the_kernel_gets_the_answer_that_it_awaits_through_a_flood_of_forged_discovery(net, ip):
    flood = forged(bytes(who_has_the_router(ip, STRANGER, ip.address(2, 77))))
    host = ip.address(2, 50)
    asking = outward(V6, host, ttl=255) / ICMPv6ND_NS(tgt=host) if ip is V6 else ARP(pdst=host)
    net.twin.send(asking)
    answer = ip.answer(net.wan.one(), "02:00:00:00:bb:01")
    assert survivals(net, flood, exchange(net.wan, answer, net.twin)) == ROUNDS


SESSIONS = {
    "bgp that we opened": (TCP(sport=4000, dport=179, flags="S"), TCP(sport=179, dport=4000, flags="SA")),
    "bgp that we accepted": (TCP(sport=179, dport=4000, flags="PA"), TCP(sport=4000, dport=179, flags="A")),
    "bfd": (UDP(sport=49200, dport=3784), UDP(sport=49300, dport=3784)),
    "multihop bfd": (UDP(sport=49200, dport=4784), UDP(sport=49300, dport=4784)),
    "ssh": (TCP(sport=22, dport=4000, flags="PA"), TCP(sport=4000, dport=22, flags="A")),
}


@pytest.mark.parametrize(("sent", "heard"), SESSIONS.values(), ids=SESSIONS)
def test_strangers_at_the_same_port_do_not_starve_a_session(net, ip, sent, heard):
    net.twin.send(outward(ip, ip.nowhere, ttl=255) / sent)
    flood = forged(net.wan.frame(inward(ip, ip.far, ttl=255) / heard))
    assert (
        survivals(net, flood, exchange(net.wan, inward(ip, ip.nowhere, ttl=255) / heard, net.twin)) == ROUNDS
    )
    assert set(net.drops()) == {"policed_local"}


@pytest.mark.parametrize("answers", [["SA"], ["RA"], ["SA", "A", "FA"], ["SA", "A", "R"]], ids=" ".join)
def test_what_the_kernel_says_to_a_stranger_does_not_make_it_a_peer(net, answers):
    for flags in answers:
        net.twin.send(outward(V4, V4.far) / TCP(sport=179, dport=4000, flags=flags))
    net.wan.send(*[net.wan.frame(inward(V4, V4.far) / TCP(sport=4000, dport=179, flags="A"))] * 500)
    assert net.drops() == {"policed_local": 500 - RATE}


def test_bfd_from_afar_in_a_peers_name_does_not_starve_the_peer(net, ip):
    net.twin.send(outward(ip, ttl=255) / UDP(dport=3784))
    flood = itertools.repeat(net.wan.frame(inward(ip, ttl=254) / UDP(dport=3784)))
    assert survivals(net, flood, exchange(net.wan, inward(ip, ttl=255) / UDP(dport=3784), net.twin)) == ROUNDS


def test_a_peers_bgp_at_full_speed_does_not_starve_its_bfd(net):
    for sent, _ in SESSIONS.values():
        net.twin.send(outward(V4, ttl=255) / sent)
    flood = itertools.repeat(net.wan.frame(inward(V4) / TCP(sport=179, dport=4000, flags="A")))
    assert survivals(net, flood, exchange(net.wan, inward(V4, ttl=255) / UDP(dport=3784), net.twin)) == ROUNDS
    assert set(net.drops()) == {"policed_routing"}


def test_a_known_neighbour_can_connect_through_a_flood_of_syns_that_it_forwards(net, ip):
    def syn(src):
        return net.wan.frame(inward(ip, src) / TCP(dport=179))

    flood = itertools.cycle([syn(ip.address(network, 9)) for network in range(100, 200)])
    assert survivals(net, flood, exchange(net.wan, syn(ip.gateway), net.twin)) == ROUNDS


@pytest.mark.parametrize("name", ["ospf", "ospf6", "isis"])
def test_forged_hellos_do_not_starve_a_neighbours(net, name):
    hello = {
        "ospf": Ether(dst="01:00:5e:00:00:05") / V4.header("224.0.0.5", src=V4.gateway, ttl=1, proto=89),
        "ospf6": Ether(dst="33:33:00:00:00:05") / V6.header("ff02::5", src="fe80::2", ttl=1, nh=89),
        "isis": Dot3(dst="01:80:c2:00:00:15") / LLC(dsap=0xFE, ssap=0xFE, ctrl=3),
    }[name] / bytes(44)
    hello.src = net.wan.mac
    assert survivals(net, forged(bytes(hello)), exchange(net.wan, bytes(hello), net.twin)) == ROUNDS
    assert set(net.drops()) == {"policed_routing"}


def test_ospf_from_afar_is_a_strangers_until_the_kernel_speaks_to_that_address(net):
    burst = [net.wan.frame(inward(V4, V4.far, proto=89))] * 200
    net.wan.send(*burst)
    net.twin.send(outward(V4, V4.far, proto=89))
    net.wan.send(*burst)
    assert net.drops() == {"policed_local": 200 - RATE, "policed_routing": 200 - RATE}


def test_a_scan_does_not_keep_another_sender_from_a_new_host(net, ip):
    hosts = itertools.count(10)

    def ask_for_a_new_host():
        net.lan.send(ip.udp(ip.address(2, next(hosts)), src=ip.nowhere))
        return net.wan.solicitations()

    assert survivals(net, scan(net, ip), ask_for_a_new_host, source=net.lan) == ROUNDS
    assert net.drops()["policed_unresolved"] > ROUNDS * PER_ROUND * 0.8


def test_a_scan_from_forged_sources_does_not_keep_packets_from_waiting_for_a_gateway(net, ip):
    net.router.routes.add(ip.far_network, via=ip.address(2, 77))
    flood = (frame[:8] + frame[18:20] + frame[52:54].ljust(2) + frame[12:] for frame in scan(net, ip))
    packet = net.lan.frame(ip.udp(src=ip.nowhere))

    def is_held():
        refused = net.drops().get("policed_unresolved")
        net.lan.send(packet)
        return net.drops().get("policed_unresolved") == refused

    assert survivals(net, flood, is_held, source=net.lan) == ROUNDS


def test_a_host_has_half_a_second_to_answer_during_a_scan_at_the_default_rate(defaults, ip):
    net, packets = defaults, scan(defaults, ip)

    def go_on(tenths):
        for _ in range(tenths):
            net.advance(0.1)
            net.lan.send(*itertools.islice(packets, 800))
            net.wan.raw()

    go_on(15)
    net.lan.send(ip.udp(ip.address(2, 77), src=ip.nowhere))
    solicitation = net.wan.one()
    go_on(5)
    net.wan.send(ip.answer(solicitation, STRANGER))
    assert net.wan.one().dst == STRANGER
    go_on(10)
    assert net.router.neighbours.find(ip.address(2, 77)).state == "reachable"
    assert net.router.neighbours.count(state="incomplete") == 2048
    assert set(net.drops()) == {"policed_unresolved", "hold_queue_full"}


def test_a_slow_scan_leaves_only_the_newest_guesses(defaults):
    packets = scan(defaults, V4)
    for _ in range(10):
        defaults.lan.send(*itertools.islice(packets, 500))
        defaults.advance(1)
        defaults.wan.raw()
    assert defaults.router.neighbours.count(dev="wan") == 4096 + len(FAMILIES)


def test_listeners_hear_of_the_guesses_that_make_way(defaults):
    packets, known = scan(defaults, V4), set()
    with defaults.router.events("neighbour", timeout=0) as events:
        for _ in range(10):
            defaults.lan.send(*itertools.islice(packets, 450))
            defaults.advance(0.25)
            defaults.wan.raw()
            for event in events:
                (known.remove if event.action == "delete" else known.add)(event.value.dst)
    assert known == {each.dst for each in defaults.router.neighbours.list(state="incomplete")}


def test_strangers_who_ask_for_the_router_cannot_fill_the_table(defaults):
    net = defaults
    net.lan.send(V4.udp(V4.address(2, 77)))
    net.wan.send(V4.answer(net.wan.one(), STRANGER))
    frame = bytes(who_has_the_router(V4, "02:00:00:00:aa:02", "10.2.0.0"))
    for first in range(2, 20_002, 500):
        net.wan.send(*(frame[:30] + host.to_bytes(2) + frame[32:] for host in range(first, first + 500)))
        net.advance(0.05)
        net.wan.raw()
    assert net.router.neighbours.count(state="stale") == 16_384
    assert net.router.neighbours.find(V4.address(2, 77)).state == "reachable"


def test_jumbo_frames_that_wait_leave_buffers_for_those_that_are_forwarded():
    with Rig() as rig:
        lan = rig.plug("lan", V4.lan_interface, known=[V4.host], mtu=9000)
        wan = rig.plug("wan", V4.wan_interface, known=[V4.gateway], mtu=9000)
        for host in range(100, 130):
            lan.send(*[lan.frame(V4.udp(V4.address(2, host), size=9000))] * 32)
        assert rig.drops() == {"hold_queue_full": 30 * 32 - 512}
        wan.raw()
        lan.send(V4.udp(V4.gateway, size=9000))
        assert len(wan.raw()) == 1


def test_a_rate_of_zero_passes_nothing(ip):
    with Rig(echo_per_second=0) as rig:
        lan = rig.plug("lan", ip.lan_interface, known=[ip.host])
        rig.advance(5)
        lan.send(ip.echo(ip.router))
        assert (lan.raw(), rig.drops()) == ([], {"policed_echo": 1})
