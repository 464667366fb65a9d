"""Random rulesets and conversations get the same fate and addresses from routelet as from the kernel."""

import contextlib
import itertools
import os
import random
from collections import Counter
from ipaddress import ip_address

import pytest

from firewall import rulesets, wire
from firewall.conversations import Conversation
from linux.bed import Bed
from linux.network import V4, V6
from routelet import _netns
from routelet._daemon.kernel.netlink import Netlink, Request
from routelet._daemon.kernel.nftables import NETLINK_NETFILTER
from routelet._testbed import wait_until

pytestmark = pytest.mark.root

PACKETS = int(os.environ.get("ROUTELET_DIFFERENTIAL_FRAMES", 5000))
FIRST_SEED = int(os.environ.get("ROUTELET_FIRST_SEED", 0))
PACKETS_EACH, AT_ONCE = 400, 6
DELETE_CONNECTIONS = 1 << 8 | 2  # NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_DELETE
SENDERS = {"lan": V4.pc, "wan": V4.isp, "dmz": V4.backup}


def is_in_step(routelet):
    router, box = routelet.router, routelet.box
    into_tunnel = {route.dst.version for route in router.routes.list(type="kernel")}
    exported = all(box.ip(f"-{version} rule show priority 100") for version in (4, 6))  # these came last
    return into_tunnel == {4, 6} and exported


@pytest.fixture(scope="module")
def bed():
    with Bed() as bed:
        for router in bed.routers:
            router.add_tun("tun0")
        bed.run(
            "ip link set tun0 up",
            "ip address add 10.9.0.1/24 dev tun0",
            "ip address add 2001:db8:9::1/64 dev tun0 nodad",
        )
        for link in SENDERS:
            bed.linux.box.run("ethtool", "-K", link, "tx", "off")  # so that its checksums are finished
        bed.configure("link set dmz mtu 1400")
        for ip in (V4, V6):
            bed.configure(f"route add {rulesets.SPARE[ip.version]} via {ip.isp2}")
            bed.configure(
                f"route add {ip.far_network} via {ip.isp2} table 100",
                f"-{ip.version} rule add priority 100 fwmark 2 table 100",
            )
        for key in ("ipv4/icmp_msgs_per_sec", "ipv4/icmp_msgs_burst"):
            bed.sysctl(key, 1_000_000)
        wait_until(lambda: is_in_step(bed.routelet), "routelet and its kernel to have each other's changes")
        yield bed


def is_chatter(packet):
    """IPv6 for the link alone, such as Linux's redirects."""
    return packet[0] >> 4 == 6 and (packet[8] == 0xFE or packet[24] == 0xFF)


def exchange(router, place, packets):
    """What leaves for them: each datagram, after its place and its next hop."""
    for packet in packets:
        sender = SENDERS.get(place)
        kind = b"\x08\x00" if packet[0] >> 4 == 4 else b"\x86\xdd"
        header = bytes.fromhex((sender.router.mac + sender.mac).replace(":", "")) + kind if sender else b""
        router.send_bytes(place, header + packet)
    ways = {}
    for place, data in router.receive_bytes():
        hop, packet = (data[:6], data[14:]) if place in SENDERS else (b"", data)
        if not (hop[:1] and hop[0] & 1) and packet[0] >> 4 in (4, 6) and not is_chatter(packet):
            ways.setdefault((place, hop), []).append(packet)
    return [(*way, datagram) for way, each in sorted(ways.items()) for datagram in wire.reassembled(each)]


def is_stray(bed, place, packets):
    """A listed difference: Linux lets an invalid packet into a tunnel, untranslated, and we drop it."""
    datagram = next(wire.reassembled(packets))
    trace = bed.routelet.router.trace(bytes(datagram._replace(df=False)), iif=place)
    return (
        trace.reason == "connection_invalid"
        and str(ip_address(datagram.dst)) in rulesets.BEHIND_TUNNEL.values()
    )


def took_other_ports(source, results):
    """A listed difference: when both translate the source, one may keep its port and the other not."""
    linux, routelet = (
        [
            (*way, each._replace(body=each.body[2:]))
            for *way, each in left
            if each.protocol in (wire.TCP, wire.UDP)
        ]
        for left in results
    )
    return [*map(len, results)] == [1, 1] and linux and linux == routelet and linux[0][2].src != source


def forget_connections(bed):
    """So that a seed gives the same results alone as after others."""
    for router in bed.routers:
        with _netns.entered(router.box.name), contextlib.closing(Netlink(NETLINK_NETFILTER)) as netlink:
            netlink.require(Request(DELETE_CONNECTIONS, bytes(4)))
    bed.routelet.router.connections.flush()


def converse(bed, seed, fates):
    generator = random.Random(seed)
    text = rulesets.ruleset(generator, f"seed{seed}")
    for router in bed.routers:
        router.box.run("nft", "-f", "-", stdin=text)
    if bed.linux.box.run("nft", "-j", "list", "ruleset", check=False).returncode:
        fates["unlisted rulesets"] += 1
        return  # nft 1.0.6 crashes on some of what it has loaded, and transit then takes the slow path
    wait_until(lambda: f"seed{seed}" in bed.routelet.router.firewall.show(), "the ruleset")
    assert not [warning for warning in bed.routelet.router.status().warnings if "not supported" in warning]
    forget_connections(bed)
    numbers, active, histories, sent = iter(range(seed * PACKETS_EACH, 1 << 30)), [], {}, 0
    while sent < PACKETS_EACH:
        active = [each for each in active if each.left > 0]
        active += [Conversation(generator, next(numbers)) for _ in range(AT_ONCE - len(active))]
        conversation = generator.choice(active)
        end, packets_for = conversation.step()
        results = []
        for router in bed.routers:
            place, packets = packets_for(router)
            left = exchange(router, place, packets)
            for to, _, datagram in left:
                assert datagram.is_intact(), (seed, router.label, datagram)
                conversation.heard(router, end, to, datagram)
            results.append([(to, hop.hex(), conversation.comparable(datagram)) for to, hop, datagram in left])
        sent += len(packets)
        history = histories.setdefault(conversation, [])
        head = wire.parse(min(packets, key=lambda packet: wire.parse(packet)[1] or ()))[0]
        history.append(f"{place} x{len(packets)}: {head}\n    gave {results[0]}")
        if results[0] != results[1]:
            conversation.left = 0
        if not results[1] and results[0] and is_stray(bed, place, packets):
            fates["stray"] += 1
        elif results[0] != results[1] and took_other_ports(head.src, results):
            fates["other port"] += 1
        elif results[0] != results[1]:
            fates["differed"] += 1
            trace = bed.routelet.router.trace(packets[0], iif=place) if place in SENDERS else ""
            print(f"seed {seed}", *history, f"    but routelet {results[1]}", trace, sep="\n", end="\n\n")
        sources = {datagram.src for _, _, datagram in results[0]}
        fates[
            "dropped" if not sources else "kept" if sources == {wire.parse(packets[0])[0].src} else "changed"
        ] += 1
    fates.update(packets=sent, rulesets=1)


@pytest.mark.timeout(max(180, PACKETS // 20))
def test_every_packet_meets_the_same_fate_as_in_linux(bed):
    fates = Counter()
    seeds = itertools.count(FIRST_SEED)
    while fates["packets"] < PACKETS:
        converse(bed, next(seeds), fates)
    stats = bed.routelet.router.stats()
    print(fates, stats.forwarded, stats.slow_path, stats.drops)
    assert not fates["differed"]
    assert fates["stray"] + fates["other port"] < PACKETS / 1000
    assert min(fates[fate] for fate in ("dropped", "kept", "changed")) > PACKETS / 20
    assert stats.forwarded > PACKETS / 5
    assert stats.slow_path > PACKETS / 50
