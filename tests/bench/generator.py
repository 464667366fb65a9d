"""How fast one core generates packets into a null port. The target is 15 Mpps for the first row.

.venv/bin/python tests/bench/generator.py
"""

import os
import statistics
import sys
import time

from routelet.packet import udp
from routelet.traffic import Traffic

TARGET = 15  # Mpps
SECONDS, ROUNDS = 1.5, 3
V4, V6 = udp(dst="198.18.0.1"), udp(dst="2001:2::1")
CASES = {
    "IPv4, 64 bytes, 4,096 flows": (V4, {"flows": 4096}),
    "IPv4, 64 bytes, 1,000,000 flows": (V4, {"flows": 1_000_000, "destinations": "198.18.0.0/15"}),
    "IPv6, 82 bytes, 4,096 flows": (V6, {"flows": 4096}),
    "IPv4, IMIX, 4,096 flows": (V4, {"flows": 4096, "size": "imix"}),
    "IPv4, 1,518 bytes, 4,096 flows": (V4, {"flows": 4096, "size": 1518}),
}


def mpps(traffic, null, packet, options):
    """By the clock, and by the CPU time used, which other work on the machine hardly changes."""
    rates = []
    for _ in range(ROUNDS):
        run = traffic.start(
            null, packet, duration=SECONDS, drain=0.001, lladdr="02:00:00:00:00:01", **options
        )
        before = time.process_time()
        result = run.wait()
        rates.append((result.rate / 1e6, result.sent / (time.process_time() - before) / 1e6))
    return [statistics.median(column) for column in zip(*rates, strict=True)]


if __name__ == "__main__":
    with Traffic(cpu=max(os.sched_getaffinity(0))) as traffic:
        null = traffic.port("vdev:net_null0,no-rx=1", "10.0.0.2/24", "2001:db8::2/64")
        rates = []
        for name, case in CASES.items():
            rate, by_cpu = mpps(traffic, null, *case)
            rates.append(rate)
            print(f"{name:<34}{rate:5.1f} Mpps, and {by_cpu:5.1f} million for each second of CPU")
    sys.exit(f"below the target of {TARGET} Mpps" if rates[0] < TARGET else 0)
