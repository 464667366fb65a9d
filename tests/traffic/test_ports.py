"""The generator on real ports, around someone else's router."""

import pytest

from routelet import InvalidError, MachineError
from routelet.traffic import Traffic
from support.families import FAMILIES, V4
from support.line import FAR, addresses, far_packet


@pytest.fixture
def generator():
    with Traffic() as traffic:
        yield traffic


@pytest.fixture
def linux(testbed):
    """A kernel that routes from network 1 to network 2, and the namespace of the far ends of its links."""
    box, tester = testbed.namespace("r"), testbed.namespace("t")
    box.sysctl("ipv4/ip_forward", 1)
    box.sysctl("ipv6/conf/all/forwarding", 1)
    for network, name in ((1, "left"), (2, "right")):
        testbed.link(box.at(name, *addresses(network, 1)), tester.at(name))
    box.ip(*(f"route add {FAR[family.version]} via {family.gateway}" for family in FAMILIES))
    return box, tester


def ends(generator, netns, kind="af_packet"):
    gateways = [family.router for family in FAMILIES]
    return (
        generator.port(f"{kind}:left", *addresses(1, 2), gateway=gateways, netns=netns),
        generator.port(f"{kind}:right", *addresses(2, 2), netns=netns),
    )


@pytest.mark.root
def test_it_measures_a_linux_router_as_the_kernel_itself_counts(linux, generator):
    box, tester = linux
    left, _ = ends(generator, tester.name)

    for family in FAMILIES:
        before = box.forwarded()
        result = generator.run(left, far_packet(family), flows=64, size="imix", count=5000, drain=20)
        assert (result.received_by, result.lost, result.duplicated) == ({"right": 5000}, 0, 0)
        assert box.forwarded() - before == 5000
        assert 0 < result.latency.min <= result.latency.p50 <= result.latency.max

    assert left.ping(V4.router)
    assert box.ping(V4.gateway, "-W30")
    box.ip("rule add sport 49152-49155 blackhole")
    assert generator.run(left, far_packet(), flows=16, count=1600, rate=20_000, drain=3).lost == 400
    with pytest.raises(InvalidError, match="size: 1519 is too large; the sender's MTU of 1500 allows 1518"):
        generator.run(left, far_packet(), size=1519, count=1)


@pytest.mark.root
@pytest.mark.parametrize("kind", ["tap", "af_xdp"])
def test_other_kinds_of_port_serve_too(linux, generator, kind):
    box, tester = linux
    if kind == "tap":
        box.ip("link del left", "link del right")
    left, _ = ends(generator, box.name if kind == "tap" else tester.name, kind)
    for network, name in ((1, "left"), (2, "right")) if kind == "tap" else ():
        box.ip(f"address add {V4.interface(network)} dev {name}", f"link set {name} up")
    box.ip(f"route replace {FAR[4]} via {V4.gateway}")

    assert generator.run(left, far_packet(), count=1000, drain=20).received_by == {"right": 1000}


def test_a_duration_alone_sends_flat_out_and_stops_by_itself(generator):
    null = generator.port("vdev:net_null_traffic", "10.0.1.2/24")
    result = generator.run(null, far_packet(), duration=0.05, drain=0.01, lladdr="02:00:00:00:00:01")
    assert (null.name, result.lost) == ("net_null_traffic", result.sent)
    assert result.duration <= 0.05


def test_a_port_that_cannot_be_used_is_refused_and_leaves_nothing(generator, lab):
    with pytest.raises(MachineError, match="port: there is no interface missing0"):
        generator.port("af_packet:missing0")
    with pytest.raises(InvalidError, match=r"gateway: 10\.9\.9\.9 is on none of the networks"):
        generator.port("vdev:net_null_traffic", "10.0.1.2/24", gateway="10.9.9.9")
    assert generator.port("vdev:net_null_traffic", "10.0.1.2/24").name == "net_null_traffic"
    with pytest.raises(InvalidError, match='needs Lab\\(clock="real"\\)'):
        Traffic(lab).port("vdev:net_null0")
