"""What labs cost: a large one's start, a small test's time, and whether many in a row leak."""

import argparse
import gc
import itertools
import statistics
import sys
import time
from pathlib import Path

from figures import Figure
from resident import status

ROUTERS = 50
WARM_UP = 50  # labs, after which the allocators have grown to their size


def usage():
    """MiB, descriptors and threads."""
    gc.collect()
    return status("VmRSS") / 1024, len([*Path("/proc/self/fd").iterdir()]), status("Threads")


def large_lab():
    """A chain of routers between two hosts, from the first import until a ping has crossed it."""
    start = time.perf_counter()
    from routelet.lab import Lab

    with Lab() as lab:
        nodes = [lab.host("a"), *(lab.router(f"r{n}") for n in range(ROUTERS)), lab.host("b")]
        for n, (left, right) in enumerate(itertools.pairwise(nodes)):
            lab.link(left.at("east", f"10.0.{n}.1/24"), right.at("west", f"10.0.{n}.2/24"))
        for n, router in enumerate(nodes[1:-1]):
            router.routes.add("0.0.0.0/0", via=f"10.0.{n + 1}.2")
            router.routes.add("10.0.0.1/32", via=f"10.0.{n}.1")
        assert nodes[0].ping(f"10.0.{ROUTERS}.2")
        seconds = time.perf_counter() - start
    yield Figure(f"seconds to start {ROUTERS} routers", seconds, "with imports and DPDK", 3, at_most=True)
    yield Figure(
        f"MiB for {ROUTERS} routers", status("VmHWM") / 1024, "the process's peak", 500, at_most=True
    )


def small_test(clock):
    """Two hosts, with a router, a switch and a delay between them. Returns the seconds that it took."""
    from routelet.lab import Lab
    from routelet.packet import udp

    start = time.perf_counter()
    with Lab(clock=clock) as lab:
        r, s, a, b = lab.router("r"), lab.switch("s"), lab.host("a"), lab.host("b")
        lab.link(a.at("eth0", "10.0.1.2/24"), s.at())
        lab.link(s.at(), r.at("lan", "10.0.1.1/24"))
        lab.link(r.at("wan", "10.0.2.1/24"), b.at("eth0", "10.0.2.2/24"), delay=1e-4)
        a.send(udp(dst="10.0.2.2", dport=53))
        assert b.expect(dport=53).ttl == 63
        a.send(udp(dst="10.0.2.77"))  # the lab closes on a packet that still waits for its neighbour
    return time.perf_counter() - start


def labs_in_a_row(clock, count):
    for _ in range(WARM_UP):
        small_test(clock)
    before = usage()
    milliseconds = 1000 * statistics.median(small_test(clock) for _ in range(count))
    memory, descriptors, threads = (after - first for after, first in zip(usage(), before, strict=True))
    detail = f"{count} labs, {clock} clock"
    yield Figure("ms for a two-host test", milliseconds, f"median of {detail}", 50, at_most=True)
    yield Figure("MiB gained", memory, detail, 2, at_most=True)
    yield Figure("descriptors gained", descriptors, detail, 0, at_most=True)
    yield Figure("threads gained", threads, detail, 0, at_most=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--labs", type=int, default=1000, help="in a row; a fifth as many have the real clock"
    )
    count = parser.parse_args().labs
    missed = False
    for figure in itertools.chain(
        large_lab(), labs_in_a_row("virtual", count), labs_in_a_row("real", max(count // 5, 1))
    ):
        print(figure, flush=True)
        missed |= figure.missed
    return missed


if __name__ == "__main__":
    sys.exit(main())
