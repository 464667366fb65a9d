"""The checks of RFC 1812 and RFC 8200. Each failure has a name, and a trace gives the same one."""

import random

import pytest
from scapy.layers.inet import IPOption_LSRR
from scapy.layers.inet6 import ICMPv6ND_NS, IPv6ExtHdrFragment, IPv6ExtHdrHopByHop
from scapy.layers.l2 import ARP, Dot1Q, Ether

from support.families import V4, V6

BAD_PACKETS = {
    "IPv4 of another version": (V4.udp(version=6), "bad_header"),
    "IPv4 header too short": (V4.udp(ihl=4), "bad_header"),
    "IPv4 header past the frame": (V4.udp(ihl=15), "truncated"),
    "IPv4 checksum": (V4.udp(chksum=0x1234), "bad_checksum"),
    "IPv4 checksum with options": (V4.udp(options=b"\x01" * 4, chksum=1), "bad_checksum"),
    "IPv4 length below its header": (V4.udp(len=19), "bad_header"),
    "IPv4 length past the frame": (V4.udp(len=29), "truncated"),
    "IPv4 source route": (V4.udp(options=[IPOption_LSRR(routers=[V4.far])]), "source_route"),
    "IPv4 option past the header": (V4.udp(options=b"\x07\x09\x04\x00"), "bad_option"),
    "IPv4 unspecified source": (V4.udp(src="0.0.0.0"), "martian_source"),
    "IPv4 loopback source": (V4.udp(src="127.0.0.1"), "martian_source"),
    "IPv4 multicast source": (V4.udp(src="224.1.1.1"), "martian_source"),
    "IPv4 broadcast source": (V4.udp(src="255.255.255.255"), "martian_source"),
    "IPv4 our own source": (V4.udp(src=V4.address(2, 1)), "martian_source"),
    "IPv4 directed broadcast source": (V4.udp(src=V4.address(1, 255)), "martian_source"),
    "IPv4 loopback destination": (V4.udp("127.0.0.1"), "martian_destination"),
    "IPv4 unspecified destination": (V4.udp("0.0.0.0"), "martian_destination"),
    "IPv4 multicast": (V4.udp("239.1.1.1"), "multicast"),
    "IPv4 directed broadcast": (V4.udp(V4.address(2, 255)), "multicast"),
    "IPv6 of another version": (V6.udp(version=4), "bad_header"),
    "IPv6 length past the frame": (V6.udp(plen=9), "truncated"),
    "IPv6 jumbogram": (V6.header(plen=0) / IPv6ExtHdrHopByHop(), "bad_header"),
    "IPv6 unspecified source": (V6.udp(src="::"), "martian_source"),
    "IPv6 loopback source": (V6.udp(src="::1"), "martian_source"),
    "IPv6 multicast source": (V6.udp(src="ff02::1"), "martian_source"),
    "IPv6 loopback destination": (V6.udp("::1"), "martian_destination"),
    "IPv6 another's link-local destination": (V6.udp("fe80::99"), "martian_destination"),
    "IPv6 multicast": (V6.udp("ff0e::1"), "multicast"),
    "IPv6 link-local source": (V6.udp(src="fe80::2"), "beyond_scope"),
}


def assert_dropped(net, frame, reason):
    for default in ("0.0.0.0/0", "::/0"):
        net.router.routes.add(default, via=V6.gateway)
    assert net.router.trace(frame, iif="lan").reason == reason
    assert net.drops() == {}
    net.lan.send(frame)
    assert (net.drops(), net.wan.raw()) == ({reason: 1}, [])


@pytest.mark.parametrize("case", BAD_PACKETS)
def test_an_unsound_packet_is_dropped_by_name(net, case):
    packet, reason = BAD_PACKETS[case]
    assert_dropped(net, net.lan.frame(packet), reason)


def test_a_frame_for_another_mac_address_is_dropped(net, ip):
    assert_dropped(net, bytes(Ether(src=net.lan.mac, dst="02:99:99:99:99:99") / ip.udp()), "other_host")


def test_a_link_layer_broadcast_is_never_forwarded(net, ip):
    assert_dropped(net, bytes(Ether(src=net.lan.mac, dst="ff:ff:ff:ff:ff:ff") / ip.udp()), "multicast")


def test_an_unknown_ethertype_is_dropped(net):
    frame = Ether(src=net.lan.mac, dst=net.lan.router_mac, type=0x88B5) / bytes(46)
    assert_dropped(net, bytes(frame), "unknown_ethertype")


def test_a_runt_is_counted_whatever_it_or_its_buffer_holds(net):
    frames = [net.lan.frame(packet) for packet in (V4.udp(), V6.udp(), ARP(hwsrc=net.lan.mac, psrc=V4.host))]
    runts = [frame[:length] for frame in frames for length in (17, 14, 12, 1)]
    net.lan.send(*runts)
    counters = net.router.stats().interfaces["lan"]
    assert net.drops() == {"truncated": len(runts)}
    assert (counters.rx_packets, counters.rx_bytes) == (len(runts), sum(map(len, runts)))


def test_an_interface_that_is_down_receives_nothing(net, ip):
    net.router.interfaces.set("lan", up=False)
    assert_dropped(net, net.lan.frame(ip.udp()), "interface_down")


def test_every_mangled_frame_is_forwarded_delivered_or_dropped_exactly_once(net):
    rng = random.Random(0)
    ether = Ether(src=net.lan.mac, dst=net.lan.router_mac)
    packets = [
        *(
            packet
            for ip in (V4, V6)
            for packet in (ip.udp(), ip.echo(ip.router), ip.udp(ip.router), ip.udp(size=1600))
        ),
        V6.header(V6.router) / IPv6ExtHdrHopByHop() / IPv6ExtHdrFragment() / bytes(16),
        V6.header(V6.router, ttl=255) / ICMPv6ND_NS(tgt=V6.router),
        ARP(hwsrc=net.lan.mac, psrc=V4.address(1, 9), pdst=V4.router),
        Dot1Q(vlan=0) / V4.udp(options=b"\x01" * 8),
    ]
    seeds = [bytes(ether / packet) for packet in packets]
    for _ in range(100):
        frames = [bytearray(rng.choice(seeds)) for _ in range(100)]
        for frame in frames:
            for _ in range(rng.randrange(3)):
                frame[rng.randrange(12, min(len(frame), 80))] = rng.choice((0, 1, 255, rng.randrange(256)))
            if rng.random() < 0.2:
                del frame[rng.randrange(1, len(frame)) :]
        net.lan.send(*map(bytes, frames))
        net.lan.raw(), net.wan.raw()
    net.advance(5)  # until the packets for unknown neighbours have been given up
    stats = net.router.stats()
    own_losses = stats.drops.pop("neighbour_failed", 0)  # these include our errors for unknown senders
    assert 10_000 - own_losses <= stats.forwarded + stats.delivered + stats.drops.total() <= 10_000
    assert min(stats.forwarded, stats.delivered) > 500
