"""TCP through a kernel VXLAN tunnel, with routelet as the router against Linux. It needs root.

    host --- lan [router] wan --- site        vx0 joins the router to the site, which has 10.9.0.1

One TCP stream runs between the host and 10.9.0.1, in each direction in turn. Each router has its own
namespaces, and they take turns. Both kernels have the same tunnel and routes, and `ip_forward=1`. routelet
has twins, af_packet ports and otherwise its defaults.

The links carry frames of wire size, as a cable does: on both ends of each veth, `ethtool -K` turns off `tx`
checksums, `tso`, `gso`, `tx-udp-segmentation`, the tunnel segmentations and `gro`. The links' MTU is 1,500,
and that of the tunnel and of the host's route 1,450. vx0 and the twins keep their offloads.
No thread is pinned.
"""

import argparse
import socket
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from figures import Figure

from routelet._testbed import wait_until
from support.testbed import Testbed

HOST, SITE = "10.0.0.2", "10.9.0.1"
PAIRS, SECONDS = 7, 1.0
OFFLOADS = (
    "tx",
    "tso",
    "gso",
    "tx-udp-segmentation",
    "tx-udp_tnl-segmentation",
    "tx-udp_tnl-csum-segmentation",
    "gro",
)
CONFIG = """
version = 1

[kernel]
twins = true

[interfaces.lan]
port = "af_packet:eth0"
addresses = ["10.0.0.1/24"]

[interfaces.wan]
port = "af_packet:eth1"
addresses = ["192.0.2.1/24"]
"""


class Network:
    def __init__(self, bed, name):
        self.host, box, self.site = (bed.namespace(f"{name}-{part}") for part in ("host", "router", "site"))
        lan, wan = (["10.0.0.1/24"], ["192.0.2.1/24"]) if name == "linux" else ([], [])
        for link in [
            (box.at("eth0", *lan), self.host.at("eth0", f"{HOST}/24")),
            (box.at("eth1", *wan), self.site.at("eth0", "192.0.2.2/24")),
        ]:
            bed.link(*link)
            for end in link:
                end.namespace.run("ethtool", "-K", end.device, *(w for o in OFFLOADS for w in (o, "off")))
        box.sysctl("ipv4/ip_forward", 1)
        self.router = bed.routelet(box, CONFIG).router if name == "routelet" else None
        for end, near, far, network in [(box, 1, 2, "10.9.0.0/24"), (self.site, 2, 1, "10.0.0.0/24")]:
            end.ip(
                f"link add vx0 up mtu 1450 type vxlan id 7 remote 192.0.2.{far} dstport 4789",
                f"address add 10.255.0.{near}/30 dev vx0",
                f"route add {network} via 10.255.0.{far}",
            )
        self.site.ip(f"address add {SITE}/32 dev lo")
        self.host.ip("route add default via 10.0.0.1 mtu 1450")
        wait_until(lambda: self.host.ping(SITE), f"a ping through {name}'s tunnel", timeout=10)

    def rate(self, outwards, seconds):
        """The bits a second that one new connection delivers."""
        with self.site.socket() as listener, self.host.socket() as near:
            listener.bind((SITE, 0))
            listener.listen()
            for each in (listener, near):
                each.settimeout(10)
            near.connect(listener.getsockname())
            with listener.accept()[0] as far, ThreadPoolExecutor(1) as pool:
                far.settimeout(10)
                sender, receiver = (near, far) if outwards else (far, near)
                start = time.monotonic()
                received = pool.submit(_receive, receiver)
                block = bytes(1 << 18)
                while time.monotonic() < start + seconds:
                    sender.sendall(block)
                sender.shutdown(socket.SHUT_WR)
                return 8 * received.result() / (time.monotonic() - start)


def _receive(connection):
    buffer, total = bytearray(1 << 20), 0
    while count := connection.recv_into(buffer):
        total += count
    return total


def tunnel(bed, _workload=None, pairs=PAIRS, seconds=SECONDS):
    ours, theirs = Network(bed, "routelet"), Network(bed, "linux")
    for direction, outwards in [("into", True), ("out of", False)]:
        before = ours.router.stats().drops
        rates = [[each.rate(outwards, seconds) for each in (ours, theirs)] for _ in range(pairs)]
        ratios = sorted(a / b for a, b in rates)
        our_rate, their_rate = (statistics.median(column) / 1e9 for column in zip(*rates, strict=True))
        after = ours.router.stats().drops
        drops = {
            name: count - before.get(name, 0) for name, count in after.items() if count != before.get(name)
        }
        detail = (
            f"{our_rate:.2f} against {their_rate:.2f} Gbit/s; from {ratios[0]:.2f} to {ratios[-1]:.2f}; "
            f"drops: {drops or 'none'}"
        )
        yield Figure(
            f"TCP {direction} a kernel tunnel, against Linux", statistics.median(ratios), detail, 0.5
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pairs", type=int, default=PAIRS, help="turns of each router in each direction")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="of each turn")
    options = parser.parse_args()
    missed = False
    with Testbed() as bed:
        for figure in tunnel(bed, pairs=options.pairs, seconds=options.seconds):
            print(figure, flush=True)
            missed |= figure.missed
    return missed


if __name__ == "__main__":
    sys.exit(main())
