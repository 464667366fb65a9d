"""The OpenFlow switch beside Open vSwitch on DPDK, and its rate while flows change."""

import contextlib
import functools
import itertools
import random
import re
import struct
import threading
import time
from ipaddress import ip_address, ip_network

from churn import off_the_workers_core
from contenders import BUILD, CPUS, SLICE, Contender, Routelet, compare, variables
from figures import Figure

from routelet import Flow
from routelet._cli.bench.frames import ROUTER_MAC, SOURCE_MAC, TTL, frame
from routelet._cli.bench.load import Load, pack
from routelet._testbed import wait_until

VSWITCHD = BUILD / "openvswitch-dpdk/usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk"
CACHES = {
    "its exact-match cache": (100, "false"),
    "its signature cache": (0, "true"),
    "no cache": (0, "false"),
}
RATE, BATCH = 10_000, 100  # changes a second, and in each transaction


def _frame(src, dst, sport, dport):
    return frame(dst.to_bytes(4), src.to_bytes(4), struct.pack("!HH", sport, dport))


def _conversation(rng):
    return (
        rng.randrange(1 << 24, 224 << 24),
        rng.randrange(1 << 24, 224 << 24),
        *rng.choices(range(1, 65536), k=2),
    )


def _exact(src, dst, sport, dport):
    ethernet = f"in_port=1,dl_vlan=0xffff,dl_src={SOURCE_MAC},dl_dst={ROUTER_MAC}"
    udp = f"udp,nw_src={ip_address(src)},nw_dst={ip_address(dst)},tp_src={sport},tp_dst={dport}"
    return f"priority=65535,{ethernet},{udp},actions=in_port"


def _wildcard(rng, conversation, shape):
    src, dst, _, dport = conversation
    src_bits, dst_bits, has_port = shape
    networks = f"nw_src={ip_network((src, src_bits), False)},nw_dst={ip_network((dst, dst_bits), False)}"
    return (
        f"priority={rng.randrange(1, 60_000)},udp,{networks}{f',tp_dst={dport}' * has_port},actions=in_port"
    )


def _wildcards(rng, count, shapes, microflows):
    """A flow's frames differ only in their hosts and source ports, which suits a cache of masked flows."""
    conversations = [_conversation(rng) for _ in range(count)]
    flows = [_wildcard(rng, each, shape) for each, shape in zip(conversations, itertools.cycle(shapes))]
    frames = [
        _frame(src ^ rng.randrange(256), dst ^ rng.randrange(256), rng.randrange(1, 65536), dport)
        for src, dst, _, dport in rng.choices(conversations, k=microflows)
    ]
    return flows, frames


@functools.cache
def exact_flows():
    """As in PacketShader, exact flows come first. One frame in 17 falls through to the wildcard ones."""
    rng = random.Random(0)
    conversations = [_conversation(rng) for _ in range(32_768)]
    flows, frames = _wildcards(rng, 32, [*itertools.product((0, 16), (16, 24), (0, 1))], 2048)
    frames = 8 * [*frames, *(_frame(*each) for each in conversations)]
    rng.shuffle(frames)
    return (
        "32,768 exact flows and 32 wildcard ones",
        [*flows, *(_exact(*each) for each in conversations)],
        pack(frames),
    )


@functools.cache
def wildcard_flows():
    """Their priorities are random, so a frame must be looked up under nearly all of the 18 masks."""
    shapes = [*itertools.product((0, 16, 24), (16, 20, 24), (0, 1))]
    flows, frames = _wildcards(random.Random(0), 10_000, shapes, 1_000_000)
    return "10,000 wildcard flows, a million microflows", flows, pack(frames)


class Switch(Routelet):
    ttl, next_hop_bits = TTL, 0

    def __init__(self, bed, flows, block):
        def configure(router):
            with router.transaction() as tx:
                tx.interfaces.set("null", openflow_port=1)
                for flow in flows:
                    tx.flows.replace(flow)

        super().__init__(bed, block, configure)


class OpenVswitch(Contender):
    """Debian's build, with one polling thread, and with whichever of its caches is the fastest."""

    def __init__(self, bed, flows, block):
        box, load = bed.namespace(f"n{len(bed.namespaces)}"), Load(block)
        load.expect(ttl=TTL)
        env = ["env", *(f"OVS_{each}DIR={box.directory}" for each in ("RUN", "LOG", "DB"))]

        def run(command, *more):
            return box.run(*env, *command.split(), *more).stdout

        def configure(*settings, waiting=""):
            command = f"ovs-vsctl --retry --timeout=60 {waiting} init -- set Open_vSwitch ."
            run(command, *(f"other_config:{each}" for each in settings))

        run(f"ovsdb-tool create {box.directory}/conf.db")
        box.spawn(*env, "ovsdb-server", f"{box.directory}/conf.db", "--remote=punix:db.sock", label="db")
        configure(
            "dpdk-init=true",
            'dpdk-extra="--in-memory --iova-mode=va --no-telemetry --no-pci"',
            f"pmd-cpu-mask={1 << CPUS[0]:x}",
            f"dpdk-lcore-mask={1 << CPUS[1]:x}",
            "max-idle=600000",  # since it is stopped between its turns
            "max-revalidator=60000",  # so that its other threads stay quiet
            waiting="--no-wait",
        )
        process = box.spawn(
            *env, *map("=".join, variables(load).items()), VSWITCHD, "--unixctl=control", "--disable-system"
        )
        appctl = f"ovs-appctl -t {box.directory}/control"
        run("ovs-vsctl --timeout=60 add-br br -- set bridge br datapath_type=netdev fail_mode=secure")
        (box.directory / "flows").write_text("\n".join(flows))
        run(f"ovs-ofctl -O OpenFlow14 --bundle add-flows br {box.directory}/flows")
        run(
            "ovs-vsctl add-port br p -- set interface p type=dpdk ofport_request=1",
            "options:dpdk-devargs=net_null0",
        )

        run(f"{appctl} upcall/set-flow-limit 200000")  # which it would reach only by degrees

        def is_warm():
            """Whether every frame stays in its datapath."""
            run(f"{appctl} dpif-netdev/pmd-stats-clear")
            load.measure(SLICE)
            return not re.search(r"upcall: [1-9]", run(f"{appctl} dpif-netdev/pmd-stats-show"))

        def rate_with(cache):
            configure("emc-insert-inv-prob={}".format(*CACHES[cache]), f"smc-enable={CACHES[cache][1]}")
            wait_until(is_warm, "Open vSwitch to learn the flows")
            load.measure(1)  # in which it sorts its masks
            return max(load.measure(SLICE) for _ in range(3))

        self.cache = max(CACHES, key=rate_with)
        rate_with(self.cache)
        super().__init__(process, load)


def _beside_open_vswitch(bed, name, flows, block):
    with (
        contextlib.closing(Switch(bed, flows, block)) as ours,
        contextlib.closing(OpenVswitch(bed, flows, block)) as theirs,
    ):
        ratio, checked = compare(ours.rate, theirs.rate), ours.verify()
    more = f", with {theirs.cache}; {checked:,} frames checked"
    yield Figure.of_rates(f"{name}, over Open vSwitch", ratio, 1.5, more=more)


def exact(bed, _):
    return _beside_open_vswitch(bed, *exact_flows())


def wildcard(bed, _):
    return _beside_open_vswitch(bed, *wildcard_flows())


class Changer:
    """A script at the API's socket. Half of its changes replace busy flows, and the rest add and delete."""

    def __init__(self, router, flows):
        rng = random.Random(1)
        busy, idle = rng.sample(flows, 2000), [_exact(*_conversation(rng)) for _ in range(1000)]
        busy, idle = ([Flow(**Flow._read(text)) for text in each] for each in (busy, idle))
        passing = [(verb, flow) for verb in ("add", "delete") for flow in idle]
        changes = (
            change for pair in zip(busy, passing, strict=True) for change in (("replace", pair[0]), pair[1])
        )
        self._router, self._changes, self.rates = router, itertools.cycle(changes), []

    def _run(self, stop, rate):
        start = time.perf_counter()
        for done in itertools.count(0, BATCH):
            if stop.wait(max(0, start + done / rate - time.perf_counter())):
                self.rates.append(done / (time.perf_counter() - start))
                return
            with self._router.transaction() as tx:
                for verb, flow in itertools.islice(self._changes, BATCH):
                    getattr(tx.flows, verb)(flow)

    @contextlib.contextmanager
    def changing(self, rate=RATE):
        stop = threading.Event()
        thread = threading.Thread(target=self._run, args=[stop, rate])
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


def flow_changes(bed, _):
    _, flows, block = exact_flows()
    with contextlib.closing(Switch(bed, flows, block)) as ours, off_the_workers_core(ours.process.pid):
        changer = Changer(ours.router, flows)

        def changed():
            with ours.running(), changer.changing():
                return ours.load.measure(SLICE)

        ratio = compare(changed, ours.rate)
        checked = ours.verify(functools.partial(changer.changing, float("inf")), seconds=3)
    yield Figure.of_rates(f"Switching under {RATE:,} flow changes a second over plain", ratio)
    detail = f"{checked:,} frames checked meanwhile, none dropped"
    yield Figure("Flow changes a second from a script, under traffic", changer.rates[-1], detail, RATE)
