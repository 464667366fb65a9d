"""l3fwd and `routelet run`, each under its own copy of a load, and taking turns on the same cores."""

import contextlib
import os
import re
import signal
import socket
import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from routelet._cli.bench.frames import TTL
from routelet._cli.bench.load import Load
from routelet._cli.bench.rig import NEXTHOPS, connect
from routelet._protocol.batch import RECORD
from routelet._testbed import wait_until

BUILD = Path(__file__).parents[2] / "build"
PRELOAD = BUILD / "release/tests/bench/libpreload.so"
L3FWD = BUILD / "l3fwd"
EXAMPLES = Path("/usr/share/dpdk/examples")
CPUS = sorted(os.sched_getaffinity(0), reverse=True)  # workers take the first
RESERVED, PAGES = Path("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"), 2048
PAIRS, SLICE = 7, 0.1


def build_example(name, program):
    """DPDK's example is unmodified, and compiled for this very CPU with link-time optimisation."""
    if not program.exists():
        flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "libdpdk"], text=True).split()
        sources = [path for path in (EXAMPLES / name).glob("*.c") if not path.name.endswith("_route_parse.c")]
        tuning = ["-O3", "-march=native", "-flto=auto", "-DALLOW_EXPERIMENTAL_API", f"-I{EXAMPLES}/common"]
        subprocess.run(["cc", *sources, *flags, *tuning, "-w", "-o", program], check=True)


def build():
    subprocess.run(["ninja", "--quiet", "-C", BUILD / "release", "tests/bench/libpreload.so"], check=True)
    build_example("l3fwd", L3FWD)


@contextlib.contextmanager
def huge_pages():
    """Reserves enough for three contenders, and gives them back."""
    before = int(RESERVED.read_text())
    try:
        RESERVED.write_text(str(before + PAGES))
        if int(RESERVED.read_text()) < before + PAGES:
            raise RuntimeError(f"the machine cannot spare {PAGES} huge pages")
        yield
    finally:
        RESERVED.write_text(str(before))


def variables(load, one_queue=False):
    return {"LD_PRELOAD": str(PRELOAD), "BENCH_LOAD": load.path} | (
        {"BENCH_ONE_QUEUE": "1"} if one_queue else {}
    )


class Contender:
    """Its process is stopped except during its turns."""

    def __init__(self, process, load):
        self.process, self.load = process, load
        self.pause()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    @contextlib.contextmanager
    def running(self):
        self.process.send_signal(signal.SIGCONT)
        try:
            yield
        finally:
            self.pause()

    def rate(self):
        with self.running():
            return self.load.measure(SLICE)

    def mebibytes(self):
        """What is resident, but for reserved huge pages."""
        memory = Path(f"/proc/{self.process.pid}/smaps_rollup").read_text()
        return int(re.search(r"Rss:\s*(\d+)", memory)[1]) / 1024

    def close(self):
        self.process.kill()
        self.process.wait()
        self.load.close()


class L3fwd(Contender):
    """With `rte_fib`, the one lookup of its that holds a full table. A record's target chooses the port."""

    def __init__(self, bed, tables, block, *, simd_bits=512, workers=1, ports=1):
        box, load = bed.namespace(f"n{len(bed.namespaces)}"), Load(block)
        load.expect(ttl=TTL - 1, hop_limit=TTL)
        for each, family, size, unused in [
            (4, socket.AF_INET, 4, "0.0.0.0/32"),
            (6, socket.AF_INET6, 16, "0::0/128"),
        ]:
            routes = "".join(
                f"R{spell(family, address[:size])}/{length} {target % ports}\n"
                for address, _, length, target in RECORD.iter_unpack(tables.get(each, b""))
            )
            (box.directory / f"{each}").write_text(routes or f"R{unused} 0\n")
        cpus = CPUS[:workers]
        queues = ",".join(
            f"({port},{queue},{cpu})" for port in range(ports) for queue, cpu in enumerate(cpus)
        )
        devices = " ".join(f"--vdev=net_null{port}" for port in range(ports))
        command = (
            f"{L3FWD} -l {','.join(map(str, cpus))} --in-memory --iova-mode=va --no-telemetry --no-pci "
            f"{devices} --force-max-simd-bitwidth={simd_bits} -- -p{(1 << ports) - 1:x} --lookup=fib "
            f"--config={queues} --rule_ipv4={box.directory}/4 --rule_ipv6={box.directory}/6"
        )
        process = box.spawn("env", *map("=".join, variables(load).items()), *command.split())
        wait_until(lambda: process.poll() is not None or load.counts().transmitted, "l3fwd to start", 300)
        if process.returncode is not None:
            raise RuntimeError("l3fwd ended:\n" + re.sub("FIB: Adding.*\n", "", process.log()))
        process.log_path.unlink()  # it lists every route
        super().__init__(process, load)


def spell(family, address):
    """l3fwd's parser wants every group of an IPv6 address."""
    return socket.inet_ntoa(address) if family == socket.AF_INET else address.hex(":", 2)


class Routelet(Contender):
    """`configure` is given the daemon's `Router`, with the null port and its gateways in place."""

    ttl = TTL - 1  # of the frames that leave
    next_hop_bits = NEXTHOPS - 1  # of a destination, which name its gateway

    def __init__(self, bed, block, configure, *, workers=1, one_queue=False, more="", link=None):
        self.box, load = bed.namespace(f"n{len(bed.namespaces)}"), Load(block)
        load.expect(ttl=self.ttl, next_hop_bits=self.next_hop_bits)
        with mock.patch.dict(os.environ, variables(load, one_queue)):
            daemon = bed.routelet(
                self.box, f"version = 1\n[dataplane]\ncpus = {CPUS[:workers]}\nhugepages = true\n{more}"
            )
        self.router = daemon.router
        connect(self.router, gateways=4 * NEXTHOPS, **link or {})
        configure(self.router)
        time.sleep(SLICE)
        super().__init__(daemon.process, load)

    def verify(self, meanwhile=contextlib.nullcontext, seconds=1):
        """Checks every frame for a while, and that none is dropped. Returns how many there were."""
        self.load.expect(ttl=self.ttl, next_hop_bits=self.next_hop_bits, thorough=True)
        with self.running():
            drops, before = self.router.stats().drops, self.load.counts()
            with meanwhile():
                self.load.measure(seconds)
            dropped, after = self.router.stats().drops - drops, self.load.counts()
        self.load.expect(ttl=self.ttl, next_hop_bits=self.next_hop_bits)
        if dropped or after.faulty != before.faulty:
            raise RuntimeError(f"dropped {dict(dropped)}; {after.faulty - before.faulty} faulty")
        return after.checked - before.checked


class Ratio(NamedTuple):
    """The median of paired ratios, their quartiles, and the median of each side."""

    median: float
    low: float
    high: float
    ours: float
    theirs: float


def compare(ours, theirs, pairs=PAIRS):
    """Calls the two in turn, each going first every other time."""
    results = []
    for number in range(pairs):
        step = 1 if number % 2 else -1
        results.append([turn() for turn in (ours, theirs)[::step]][::step])
    low, median, high = statistics.quantiles([a / b for a, b in results], method="inclusive")
    return Ratio(median, low, high, *map(statistics.median, zip(*results, strict=True)))
