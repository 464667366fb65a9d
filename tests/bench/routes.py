"""Loading routes, failing over, and latency. A real table's addresses meet only in-process ports."""

import contextlib
import functools
import random
import socket
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from contenders import CPUS, compare
from figures import Figure
from resident import mebibytes

from routelet import NextHop, Route
from routelet._cli.bench.rig import DEFAULTS, NEXTHOPS, gateway, gateway_mac, install, one_gateway_each
from routelet._cli.bench.table import spread, synthetic_table
from routelet._daemon.configuration.manager import ConfigManager
from routelet._daemon.configuration.startup import Startup
from routelet._protocol.batch import RECORD
from routelet._testbed import wait_until
from routelet.config import Config
from routelet.lab import Lab
from routelet.packet import udp
from routelet.traffic import Traffic
from support import zebra

MILLION = 1_000_000
MIB = 1 << 20
ROUNDS = 3
ADDRESS = "198.18.0.1/22"  # the gateways' network
CONFIG = f'version = 1\n[fpm]\n[interfaces.wan]\nport = "tap:wan"\naddresses = ["{ADDRESS}"]\n'
FPM_PORT = 2620
NETLINK_BATCH = 2000  # messages, which fit a socket's default buffer
BLOCK = MILLION // 16
TRIALS = 51
PROBE_RATE = 50_000  # any faster, and a queue that fills for want of a CPU looks like an outage


@functools.cache
def a_million(table):
    """Exactly that many prefixes, shuffled: the table's, and then synthetic ones."""
    prefixes = dict.fromkeys(record[:3] for record in RECORD.iter_unpack(table))
    if len(prefixes) < MILLION:
        prefixes |= dict.fromkeys(record[:3] for record in RECORD.iter_unpack(synthetic_table(4, MILLION)))
    records = [RECORD.pack(*prefix, 0) for prefix in prefixes][:MILLION]
    random.Random(0).shuffle(records)
    return spread(b"".join(records), NEXTHOPS)


def new_namespace(bed):
    return bed.namespace(f"n{len(bed.namespaces)}")


@contextlib.contextmanager
def fresh_daemon(bed):
    daemon = bed.routelet(new_namespace(bed), CONFIG)
    try:
        yield daemon
    finally:
        daemon.stop()


def seconds_of(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def require(found, wanted, what):
    if found != wanted:
        raise RuntimeError(f"{what}: {found} and not {wanted}")


def index_of(namespace, device):
    return namespace.ip_json(f"link show dev {device}")[0]["ifindex"]


@functools.cache
def route_messages(table, ifindex):
    models = zebra.Models(ifindex, [gateway(4, number) for number in range(NEXTHOPS)])
    return [models.add(address, length, hop) for address, _, length, hop in RECORD.iter_unpack(table)]


def feed_routelet(bed, table):
    """The seconds until the last route is in force, and the MiB that they add."""
    with fresh_daemon(bed) as daemon, daemon.namespace.socket() as connection:
        messages = route_messages(table, index_of(daemon.namespace, "wan"))
        header = zebra.frame(messages[0]).removesuffix(messages[0])
        stream = header + header.join(messages)
        connection.connect(("127.0.0.1", FPM_PORT))
        wait_until(lambda: daemon.router.status().fpm[0].connected, "the connection")
        before, start = mebibytes(daemon.process.pid), time.perf_counter()
        connection.sendall(stream)
        while daemon.router.status().fpm[0].messages < MILLION and time.perf_counter() < start + 60:
            time.sleep(0.005)
        result = time.perf_counter() - start, mebibytes(daemon.process.pid) - before
        require(daemon.router.routes.count(owner="fpm"), MILLION, "routes from FPM")
        return result


def feed_linux(bed, table):
    """The kernel does the work inside send(), and answers only to refuse."""
    box = new_namespace(bed)
    bed.link(box.at("wan", ADDRESS), new_namespace(bed).at("wan"))
    messages = route_messages(table, index_of(box, "wan"))
    batches = [b"".join(messages[at : at + NETLINK_BATCH]) for at in range(0, MILLION, NETLINK_BATCH)]
    with box.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as netlink:
        seconds = seconds_of(lambda: [netlink.send(batch) for batch in batches])
        with contextlib.suppress(BlockingIOError):
            raise RuntimeError(f"Linux refused a route: {netlink.recv(4096, socket.MSG_DONTWAIT).hex()}")
    box.ip("link delete wan")  # now, or the kernel would free the routes during a later measurement
    return seconds


def medians(rows):
    return map(statistics.median, zip(*rows, strict=True))


def fpm(bed, load):
    table = a_million(load.table)
    ours, mebibytes = medians(feed_routelet(bed, table) for _ in range(ROUNDS))
    theirs = feed_linux(bed, table)
    yield Figure(
        "A million routes by FPM over netlink", theirs / ours, f"{ours:.2f} against {theirs:.2f} s", 5, 10
    )
    yield Figure("MiB for a million routes", mebibytes, "resident, RIB included", 160, 100, at_most=True)


def bulk(bed, load):
    gateways = [gateway(4, number) for number in range(NEXTHOPS)]
    rows = [
        (f"{socket.inet_ntoa(address[:4])}/{length}", gateways[hop])
        for address, _, length, hop in RECORD.iter_unpack(a_million(load.table))
    ]
    with fresh_daemon(bed) as daemon:
        seconds = seconds_of(daemon.router.routes.sync, (Route(dst, via=via) for dst, via in rows))
        require(daemon.router.routes.count(owner="api"), MILLION, "routes from sync")
    yield Figure(
        "Seconds to sync a million routes", seconds, "making each Route from text too", 10, at_most=True
    )
    with fresh_daemon(bed) as daemon:
        script = daemon.namespace.directory / "batch"
        script.write_text("".join(f"route add {dst} via {via}\n" for dst, via in rows))
        seconds = seconds_of(daemon.cli, "batch", script)
        script.unlink()
        require(daemon.router.routes.count(owner="api"), MILLION, "routes from batch")
    yield Figure("Seconds to batch a million routes", seconds, "the whole command", 10, at_most=True)


def scattered_blocks(count):
    """Distinct /24s in no order. Each block is the last with every first byte moved on by one."""
    rng, firsts = random.Random(0), [*range(1, 127), *range(128, 198), *range(199, 224)]
    following = bytes.maketrans(bytes(firsts), bytes([*firsts[1:], firsts[0]]))
    block = bytearray().join(
        RECORD.pack(bytes([rng.choice(firsts)]) + middle.to_bytes(2), 4, 24, rng.randrange(NEXTHOPS))
        for middle in rng.sample(range(1 << 16), BLOCK)
    )
    for _ in range(count // BLOCK):
        yield bytes(block)
        block[:: RECORD.size] = block[:: RECORD.size].translate(following)


def cost_of(bed, count):
    """The nanoseconds and the bytes for each route."""
    with fresh_daemon(bed) as daemon:
        before, templates = mebibytes(daemon.process.pid), one_gateway_each(4)
        seconds = sum(install(daemon.router, templates, block) for block in scattered_blocks(count))
        grown = mebibytes(daemon.process.pid) - before
        require(daemon.router.routes.count(owner="api"), count, "routes")
        return seconds * 1e9 / count, grown * MIB / count


def growth(bed, _load):
    costs = [*medians((*cost_of(bed, MILLION), *cost_of(bed, 10 * MILLION)) for _ in range(ROUNDS))]
    for what, unit, small, large in zip(
        ("Time", "Memory"), ("ns", "bytes"), costs[:2], costs[2:], strict=True
    ):
        name = f"{what} a route, ten million over one"
        yield Figure(name, large / small, f"{large:.0f} against {small:.0f} {unit}", 1, at_most=True)


class Uplinks:
    """A router with every prefix on one group of two uplinks, and a default route by a third."""

    def __init__(self, lab, traffic, name, table):
        self.traffic, self.router, self.source = traffic, lab.router(name), lab.host(f"{name}-lan")
        lab.link(self.router.at("lan", "198.18.0.1/24"), self.source.at("eth0", "198.18.0.2/24"))
        self.links, hops = {}, []
        for number, dev in enumerate(("wan1", "wan2", "backup"), 1):
            host, via = lab.host(f"{name}-{dev}"), f"198.18.{number}.2"
            end = self.router.at(dev, f"198.18.{number}.1/24")
            self.links[dev] = lab.link(end, host.at("eth0", f"{via}/24", mac=gateway_mac(number)))
            self.router.neighbours.add(via, dev=dev, lladdr=gateway_mac(number))
            hops.append(NextHop(via=via))
        self.router.routes.add("default", nexthops=hops[2:])
        install(self.router, [Route(DEFAULTS[4], nexthops=hops[:2], owner="bench")] * NEXTHOPS, table)
        records = RECORD.iter_unpack(table[: 256 * RECORD.size])
        self.prefixes = [f"{socket.inet_ntoa(address[:4])}/{length}" for address, _, length, _ in records]
        self.probe = udp(src="198.18.0.2", dst=self.prefixes[0].partition("/")[0])

    def outage(self, devices, rate, **flows):
        """The longest that a flow lost every packet after those links went down, and at least one's time."""
        with self.traffic.start(
            self.source, self.probe, rate=rate, arrivals="constant", drain=0.02, **flows
        ) as run:
            wait_until(lambda: run.received > len(self.prefixes), "traffic")
            for dev in devices:
                self.links[dev].down()
            enough = run.received + 2 * len(self.prefixes)
            wait_until(lambda: run.received > enough, "traffic to resume")
        outage = run.wait().outage
        for dev in devices:
            self.links[dev].up()
        return max(outage, 1 / rate)

    def fail_over(self):
        return self.outage([self.router.trace(self.probe, iif="lan").oif], PROBE_RATE)

    def fall_back(self):
        """The time's worth of packets that are lost, at least one's, until the table has been rewritten."""
        links, native = [self.links["wan1"], self.links["wan2"]], self.router._engine._router
        with self.traffic.start(
            self.source,
            self.probe,
            rate=PROBE_RATE,
            arrivals="constant",
            drain=0.05,
            destinations=self.prefixes,
        ) as run:
            wait_until(lambda: run.received > len(self.prefixes), "traffic")
            for link in links:
                link._wire.set_up(False)  # `down` would first wait for the writer's lock
            native.follow_links()
        lost = run.wait().lost
        for link in links:
            link.up()
        return max(lost, 1) / PROBE_RATE

    @contextlib.contextmanager
    def diffing(self):
        """A client compares the configuration with 60,000 routes, again and again."""
        engine, over = self.router._engine, threading.Event()
        more = (Route(f"198.19.{n >> 8}.{n & 255}", type="blackhole") for n in range(60_000))
        self.router.routes.sync([*self.router.routes.list(owner="api"), *more])
        manager = ConfigManager(engine, Config(), Startup(None, None))
        arguments = {"text": manager.call("show", {"revision": None}), "name": "same", "prune": False}

        def repeat():
            while not over.is_set():
                manager.call("diff", arguments)

        with ThreadPoolExecutor(1) as client:
            running = client.submit(repeat)
            try:
                yield
            finally:
                over.set()
            running.result()


def failover(_bed, load):
    table = a_million(load.table)
    with Lab(clock="real") as lab:
        traffic = Traffic(lab)
        large = Uplinks(lab, traffic, "large", table)
        small = Uplinks(lab, traffic, "small", table[: 1000 * RECORD.size])
        two = Uplinks(lab, traffic, "two", table[: RECORD.size])

        def figure(name, ours, theirs, pairs, *targets):
            ratio = compare(ours, theirs, pairs=pairs)
            detail = f"{ratio.ours * 1e6:.0f} against {ratio.theirs * 1e6:.0f} µs"
            return Figure(
                name, ratio.median, f"{detail}; upper quartile {ratio.high:.1f}", *targets, at_most=True
            )

        yield figure(
            "Failover, a million routes over a thousand", large.fail_over, small.fail_over, TRIALS, 2, 1
        )
        yield figure(
            "To the default route, a million routes over two", large.fall_back, two.fall_back, 11, 10
        )
        with large.diffing():
            yield figure("The same during `config diff`", large.fall_back, two.fall_back, 11, 10)


def latency(bed, _load):
    """A packet socket wakes a sleeping worker. memif, like a NIC, is polled between naps."""
    for kind in ("af_packet", "memif"):
        box, tester = new_namespace(bed), new_namespace(bed)
        config, ports = f"version = 1\n[dataplane]\ncpus = {CPUS[:1]}\n", []
        for side in range(2):
            device = f"eth{side}" if kind == "af_packet" else box.directory / f"memif{side}"
            if kind == "af_packet":
                bed.link(box.at(device), tester.at(device))
            config += f'[interfaces.if{side}]\nport = "{kind}:{device}"\naddresses = ["198.18.{side}.1/24"]\n'
            ports.append(f"{kind}:{device}" + ",role=client" * (kind == "memif"))
        daemon = bed.routelet(box, config)
        with Traffic(cpu=CPUS[-1]) as traffic:
            source, _ = (
                traffic.port(
                    port,
                    f"198.18.{side}.2/24",
                    gateway=f"198.18.{side}.1",
                    name=f"h{side}",
                    netns=tester.name,
                )
                for side, port in enumerate(ports)
            )
            wait_until(functools.partial(source.ping, "198.18.1.2"), "a path through the router")
            for state, rate, seconds in [("at light load", 20_000, 2), ("on waking", 97, 5)]:
                result = traffic.run(
                    source, udp(dst="198.18.1.2"), rate=rate, arrivals="constant", duration=seconds
                )
                tail = ", ".join(
                    f"{name} {getattr(result.latency, name) * 1e6:.0f}" for name in ("p90", "p99", "max")
                )
                detail = f"{tail}; {rate:,} packets a second, {result.lost} lost"
                yield Figure(f"Median µs {state}, {kind}", result.latency.p50 * 1e6, detail, at_most=True)
        daemon.stop()
