"""The firewall: masquerade against l3fwd, long chains, new connections, and a change to a large set."""

import contextlib
import random
import socket
import statistics
import struct
import time
from ipaddress import ip_address, ip_network

from contenders import Routelet
from figures import Figure
from rates import duel

from routelet._cli.bench.frames import frame
from routelet._cli.bench.load import pack
from routelet._daemon.kernel.nftables import NETLINK_NETFILTER, NFNLGRP_NFTABLES
from routelet._testbed import wait_until
from routelet.packet import udp

PUBLIC = ip_address("198.18.0.1").packed
MILLION = 1_000_000
GATEWAY = """
table inet filter {
    chain input { type filter hook input priority filter; policy drop; }
    chain forward {
        type filter hook forward priority filter; policy drop
        ct state established,related accept
        ct state invalid drop
        iifname "null" accept
    }
    chain postrouting { type nat hook postrouting priority srcnat; oifname "null" masquerade; }
}
"""


def datagram(src, dst, sport, dport):
    """The smallest, with a checksum for NAT to mend."""
    data = frame(dst, src, struct.pack("!HH", sport, dport))
    checksum = -(int.from_bytes(data[26:]) + socket.IPPROTO_UDP + len(data) - 34) % 0xFFFF
    return data[:40] + (checksum or 0xFFFF).to_bytes(2) + data[42:]


def flows(load, count):
    """Both ends are in the table. No two have the same server and port, so none is given another port."""
    hosts = load.destinations
    ends = {(hosts[n % len(hosts)], 1024 + n % 60_000): hosts[-1 - n % len(hosts)] for n in range(count)}
    return [(client, server, port) for (server, port), client in ends.items()]


def behind(bed, load, block, ruleset, **limit):
    def configure(router):
        load.install(router)
        router.firewall.load(text=ruleset, **limit)

    return Routelet(bed, block, configure)


def masquerade(bed, load):
    """Every flow's request, and then every reply, each in a random order."""
    for count, must in [(65_536, 0.35), (MILLION, 0.2)]:
        some = flows(load, count)
        frames = [datagram(client, server, port, 53) for client, server, port in some]
        frames += [
            datagram(server, PUBLIC, 53, port) for _, server, port in random.Random(0).sample(some, len(some))
        ]
        # In a table that is quite full, a flow or two may find no room in their bucket.
        ours = behind(bed, load, pack(frames), GATEWAY, max_connections=max(MILLION, count * 3 // 2))
        with ours.running():
            wait_until(
                lambda ours=ours, some=some: ours.router.connections.count(replied=True) == len(some),
                "the flows",
            )
        yield duel(f"masquerade of {count:,} flows over l3fwd", ours, load.l3fwd(bed), must)


def chain_of(version, count):
    """Rules of six shapes. Each names networks that the traffic has, but none matches."""
    generator, ip = random.Random(0), "ip" if version == 4 else "ip6"

    def network():
        first = (
            generator.getrandbits(24) << 8 if version == 4 else (0x2 << 44 | generator.getrandbits(40)) << 80
        )
        return ip_network((first, 24 if version == 4 else 48))

    def port():
        return generator.randrange(10, 40_000)

    shapes = [
        lambda: f"{ip} daddr {network()} tcp dport {port()} accept",
        lambda: f"{ip} daddr {network()} udp dport {port()} counter accept",
        lambda: f"{ip} saddr {network()} {ip} daddr {network()} drop",
        lambda: f"{ip} saddr {network()} udp dport {{ {port()}, {port()} }} accept",
        lambda: f"udp sport {(low := port())}-{low + 100} reject",
        lambda: f'iifname "eth{port()}" {ip} daddr {network()} accept',
    ]
    rules = "\n".join(shapes[n % len(shapes)]() for n in range(count))
    return f"table inet filter {{ chain forward {{ type filter hook forward priority 0\n{rules}\n}}; }}"


def chain(bed, load):
    long, short = (behind(bed, load, load.block, chain_of(load.version, count)) for count in (1000, 10))
    yield duel(f"{load.name} past 1,000 firewall rules over ten", long, short, 0.7)


def connections(bed, load):
    """Three million flows go round unanswered, so each has been evicted before its next packet."""
    block = pack([datagram(client, server, port, 53) for client, server, port in flows(load, 3 * MILLION)])
    with contextlib.closing(behind(bed, load, block, "")) as ours:
        before = ours.mebibytes()

        def created():
            return ours.router.status().firewall.created, time.perf_counter()

        with ours.running():
            ours.router.firewall.load(text=GATEWAY, max_connections=MILLION)
            wait_until(lambda: created()[0] > 2 * MILLION, "the table to fill")
            first, start = created()
            time.sleep(3)
            last, end = created()
            each = (ours.mebibytes() - before) * 2**20 / len(ours.router.connections)
        yield Figure(
            "million new connections a second", (last - first) / (end - start) / 1e6, "each evicts one", 1
        )
        yield Figure("bytes for each connection", each, "resident, with a million", 256, at_most=True)


def element(bed, _load):
    """From the kernel's notice to a trace that finds the address dropped."""
    box = bed.namespace("r")
    config = """version = 1
        kernel.twins = true
        interfaces.lan = { port = "vdev:net_ring0", addresses = ["10.0.0.1/8"] }"""
    router = bed.routelet(box, config).router
    for kind, flags, suffix in [("addresses", "", ""), ("networks", "flags interval;", "/31")]:
        members = [ip_address("10.1.0.0") + 4 * n for n in range(100_000 + 11)]
        listed = ", ".join(f"{each}{suffix}" for each in members[11:])
        router.firewall.load(
            text=f"""table ip t {{ set s {{ type ipv4_addr; {flags} elements = {{ {listed} }}; }}
            chain c {{ type filter hook prerouting priority 0; ip saddr @s drop; }}; }}"""
        )
        delays = []
        for new in members[:11]:
            with box.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_NETFILTER) as notices:
                notices.bind((0, 1 << NFNLGRP_NFTABLES - 1))
                process = box.spawn("nft", f"add element ip t s {{ {new}{suffix} }}")
                notices.recv(1 << 16)
            start = time.perf_counter()
            while router.trace(udp(src=str(new), dst="10.0.0.9"), iif="lan").reason != "firewall_drop":
                time.sleep(0.001)
            delays.append(1000 * (time.perf_counter() - start))
            process.wait()
        name, detail = f"ms for one more among 100,000 {kind}", f"at worst {max(delays):.0f}"
        yield Figure(name, statistics.median(delays), detail, 50, at_most=True)
