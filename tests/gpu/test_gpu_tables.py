"""A `gpu` table in virtual time: what the device answers, and what happens without it."""

import random
import re
from ipaddress import ip_address

import pytest
from scapy.layers.l2 import Dot1Q, Ether

from routelet import NotFoundError, Route
from routelet._cli.bench.table import addresses_inside, spread, synthetic_table
from routelet._daemon.metrics.families import exposition
from routelet._protocol import Change, RouteBatch
from support.families import FAMILIES, V4, V6
from support.rig import Rig

BURST = 64
WAYS = (2, 3, 4)


class Network:
    """The main table has 2,000 routes of each family, spread over three ways."""

    def __init__(self, rig, engine):
        self.router = rig.router
        self.lan = rig.plug("lan", *(ip.lan_interface for ip in FAMILIES))
        self.ways = {
            n: rig.plug(
                f"way{n}", *(ip.interface(n) for ip in FAMILIES), known=[ip.address(n, 2) for ip in FAMILIES]
            )
            for n in WAYS
        }
        self.use(engine)
        self.addresses = {}
        for ip in FAMILIES:
            table = spread(synthetic_table(ip.version, 2000), len(WAYS))
            templates = tuple(Route(ip.far_network, via=ip.address(n, 2)) for n in WAYS)
            self.router._backend.commit([Change("sync", "routes", RouteBatch(templates, table))], ip.name)
            self.addresses[ip] = [str(ip_address(each)) for each in addresses_inside(table, 5 * BURST)]

    def use(self, engine):
        self.router.tables.replace("main", id=254, engine=engine)

    gpu = property(lambda self: self.router.status().gpu)

    def frames(self, ip, count=BURST):
        return [self.lan.frame(ip.udp(dst)) for dst in self.addresses[ip][:count]]

    def send(self, frames):
        """Returns what left by each way, and how many lookups the device answered meanwhile."""
        before = self.gpu.lookups if self.gpu else 0
        self.lan.send(*frames)
        out = {n: peer.raw() for n, peer in self.ways.items()}
        return out, self.gpu.lookups - before if self.gpu else 0

    def engines(self):
        return {table.engine for table in self.router.status().tables if table.table == "main"}


@pytest.fixture
def network():
    """Gives the function that makes it."""
    with Rig() as rig:
        yield lambda engine="gpu": Network(rig, engine)


def test_the_device_answers_full_bursts_and_packets_leave_exactly_as_with_the_cpu(network):
    net = network("auto")
    frames = [frame for ip in FAMILIES for frame in net.frames(ip, 3 * BURST + 10)]
    random.Random(1).shuffle(frames)
    expected, _ = net.send(frames)
    assert sum(map(len, expected.values())) == len(frames)
    assert net.gpu is None

    net.use("gpu")
    assert net.engines() == {"gpu"}
    assert net.send(frames) == (expected, 6 * BURST)  # the last 20 are light load

    net.use("auto")
    assert (net.send(frames), net.gpu) == ((expected, 0), None)


def test_behind_a_firewall_the_cpu_answers(network):
    net = network()
    frames = net.frames(V4, 3 * BURST)
    expected, _ = net.send(frames)
    net.router.firewall.load(text="table ip t { chain c { type filter hook forward priority 0; counter; }; }")

    assert net.send(frames) == (expected, 0)


def test_packets_really_follow_the_devices_answers(network, spoil, ip):
    net = network()
    for way in (2, 3):
        net.router.routes.add(ip.address(9, way), via=ip.address(way, 2))
    net.send([net.lan.frame(ip.udp(ip.address(9, 2)))] * BURST)
    spoil("lie")
    out, _ = net.send([net.lan.frame(ip.udp(ip.address(9, 3)))] * BURST)
    assert (len(out[2]), len(out[3])) == (BURST - 1, 1)


def test_misses_defaults_rules_and_bad_packets_fare_as_with_the_cpu(network, ip):
    net = network("auto")
    odd = [ip.udp(ip.nowhere), ip.udp(net.addresses[ip][0], sport=53), ip.udp(net.addresses[ip][1], ttl=1)]
    sound = [*net.frames(ip, BURST - len(odd)), *map(net.lan.frame, odd)]
    cut_short = [sound[0][:30], *sound[1:]]
    net.router.routes.add("default", via=ip.address(2, 2), table=100)
    net.router.rules.add(priority=10, ipproto="udp", sport=53, table=100)
    for add_default in (False, True):
        net.use("auto")
        if add_default:
            net.router.routes.add("default", via=ip.address(4, 2))
        expected, _ = net.send(sound + cut_short)
        net.use("gpu")
        assert net.send(sound + cut_short) == (expected, BURST)


def test_after_a_burst_that_rules_took_whole_the_cpu_answers_for_that_family(network):
    net = network("auto")
    net.router.routes.add("default", via=V4.address(2, 2), table=100)
    net.router.rules.add(priority=10, ipproto="udp", sport=53, table=100)
    steered = [net.lan.frame(V4.udp(dst, sport=53)) for dst in net.addresses[V4][:BURST]]
    mixed = net.frames(V4, BURST // 2) + net.frames(V6, BURST // 2)
    expected = [net.send(frames)[0] for frames in (steered, mixed)]

    net.use("gpu")
    assert [net.send(frames) for frames in (steered, mixed)] == [
        (expected[0], BURST),
        (expected[1], BURST // 2),
    ]


def test_a_vrf_on_a_vlan_uses_the_device_and_never_gets_another_tables_answers(network, ip):
    net = network()
    with net.router.transaction() as tx:
        tx.tables.add(id=10, engine="gpu")
        tx.vrfs.add("red", table=10)
        tx.interfaces.add("guest", parent="lan", vlan=5, vrf="red")
        tx.routes.add("0.0.0.0/0" if ip is V4 else "::/0", type="blackhole", vrf="red")
    header = Ether(src=net.lan.mac, dst=net.lan.router_mac) / Dot1Q(vlan=5)
    tagged = [bytes(header / ip.udp(dst)) for dst in net.addresses[ip][:BURST]]

    out, lookups = net.send(tagged + net.frames(ip) + tagged[:32] + net.frames(ip, 32))

    assert (sum(map(len, out.values())), lookups) == (BURST + 32, 2 * BURST)
    assert net.router.stats().drops == {"blackhole_route": BURST + 32}


def test_a_commit_is_on_the_device_when_it_returns_and_uploads_only_what_changed(network, ip):
    net = network()
    dst = net.addresses[ip][0]
    whole = net.gpu.uploaded_bytes
    for way in (*WAYS, *WAYS):
        before = net.gpu.uploaded_bytes
        net.router.routes.replace(dst, via=ip.address(way, 2))
        out, lookups = net.send([net.lan.frame(ip.udp(dst))] * BURST)
        assert (len(out[way]), lookups) == (BURST, BURST)
        assert 0 < net.gpu.uploaded_bytes - before <= 15 * 1024 < whole / 100  # a node for each level


def test_lookup_many_asks_the_device_only_when_there_are_many(network):
    net = network("auto")
    addresses = [*net.addresses[V4], *net.addresses[V6], V4.nowhere, V6.nowhere] * 15
    expected = net.router.routes.lookup_many(addresses)
    assert all(ip_address(a) in route.dst for a, route in zip(addresses, expected, strict=True) if route)
    net.use("gpu")
    assert net.router.routes.lookup_many(addresses[:100]) == expected[:100]
    assert net.gpu.lookups == 0
    assert net.router.routes.lookup_many(addresses) == expected
    assert (net.gpu.lookups, net.gpu.batches) == (len(addresses), 4)


def test_metrics_count_what_the_device_did_and_show_its_failure(network, spoil):
    net = network()
    net.send(net.frames(V4))
    spoil("abort")
    net.send(net.frames(V4))
    text = exposition(net.router._backend, net.router.status).decode()
    samples = re.findall(r"(?m)^routelet_gpu_(\w+){.*} (.*)$", text)
    assert {name: float(value) for name, value in samples} == {
        "up": 0,
        "batches_total": 2,
        "lookups_total": BURST,
        "uploaded_bytes_total": net.gpu.uploaded_bytes,
    }


def test_a_transaction_that_fails_leaves_no_device_open(network):
    net = network("auto")

    def choose_and_fail():
        with net.router.transaction() as tx:
            tx.tables.replace("main", id=254, engine="gpu")
            tx.routes.add("203.0.113.0/24", dev="missing")

    with pytest.raises(NotFoundError, match="no interface missing"):
        choose_and_fail()
    assert net.gpu is None


@pytest.mark.parametrize(
    ("variable", "value", "error"),
    [
        ("ROUTELET_OPENCL", "libabsent.so", "OpenCL cannot be loaded (libabsent.so: cannot open"),
        ("ROUTELET_OPENCL", "libm.so.6", "libm.so.6 has no clGetPlatformIDs"),
        ("ROUTELET_GPU", "abacus", 'no OpenCL device has "abacus" in its name'),
    ],
)
def test_without_a_device_the_cpu_forwards_and_status_says_why(network, monkeypatch, variable, value, error):
    monkeypatch.setenv(variable, value)
    net = network()
    out, lookups = net.send(net.frames(V4))
    assert (sum(map(len, out.values())), lookups, net.gpu.device) == (BURST, 0, None)
    assert net.gpu.error.startswith(error)
    assert f"the gpu engine has fallen back to the CPU: {net.gpu.error}" in net.router.status().warnings
    assert "gpu" not in net.engines()


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("clEnqueueWriteBuffer", "clEnqueueWriteBuffer failed with OpenCL error -36"),
        ("clEnqueueNDRangeKernel", "clEnqueueNDRangeKernel failed with OpenCL error -36"),
        ("clGetEventInfo", "clGetEventInfo failed with OpenCL error -58"),
        ("abort", "a command on the device failed with OpenCL error -5"),
    ],
)
def test_a_device_that_fails_under_a_burst_loses_no_packet_and_can_be_tried_again(
    network, spoil, tmp_path, fault, error
):
    net = network()
    frames = net.frames(V6)
    expected, _ = net.send(frames)
    spoil(fault)
    assert net.send(frames) == (expected, 0)
    assert net.gpu.error == error

    (tmp_path / fault).unlink()
    net.use("auto")
    net.use("gpu")
    assert (net.send(frames), net.gpu.error) == ((expected, BURST), None)


def test_a_failed_upload_leaves_the_commit_in_force_and_the_next_moves_the_table(network, spoil):
    net = network()
    dst = net.addresses[V4][0]
    spoil("clEnqueueWriteBuffer")
    for way in WAYS:
        net.router.routes.replace(dst, via=V4.address(way, 2))
        assert {route.dev for route in net.router.routes.lookup_many([dst] * 500)} == {f"way{way}"}
    assert (net.gpu.lookups, "gpu" in net.engines()) == (0, False)


@pytest.mark.parametrize("call", ["clCreateCommandQueue", "clBuildProgram", "clCreateBuffer"])
def test_a_device_that_fails_as_it_starts_is_reported(network, spoil, call):
    spoil(call)
    net = network()
    assert net.gpu.error.startswith(f"{call} failed")
    assert sum(map(len, net.send(net.frames(V4))[0].values())) == BURST
