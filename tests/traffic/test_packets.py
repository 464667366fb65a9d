"""What the generator puts on a link."""

from collections import Counter
from ipaddress import ip_address, ip_network

import pytest
from scapy.layers.inet import IP, UDP

from routelet import InvalidError
from routelet.lab import Lab
from routelet.packet import icmp, ip, tcp, udp
from routelet.traffic import Traffic
from support.families import FAMILIES, V4, V6, checksums_hold
from support.line import Line, far_packet, frames_of


@pytest.fixture
def sent(line, tmp_path):
    """Runs to the end, and gives the IP packets that the sender's link carried."""

    def run(packet=None, **options):
        def action():
            result = line.traffic.run(line.a, packet or far_packet(), **options)
            assert result.received == result.sent

        frames = frames_of(line.first, action, tmp_path / "sent.pcapng")
        assert all(map(checksums_hold, frames))
        return [frame.payload for frame in frames]

    return run


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
@pytest.mark.parametrize("make", [udp, tcp, icmp, lambda **fields: ip(ipproto=253, **fields)])
def test_packets_keep_their_fields_and_have_right_checksums_at_any_size(sent, family, make):
    packet = make(dst=far_packet(family).dst, ttl=9, tos=0xB8, payload=b"mine")

    packets = sent(
        packet, destinations=["198.18.0.0/15", "2001:2::/48"], flows=5, size=[100, 101, 1518], count=15
    )

    assert [len(each) + 18 for each in packets] == [100, 101, 1518] * 5
    for each in map(type(packet).parse, packets):
        assert (str(each.src), each.ipproto, each.ttl, each.tos) == (family.host, packet.ipproto, 9, 0xB8)
        assert each.payload.startswith(b"mine")


def test_flows_take_turns_and_count_up_from_the_source_port(sent):
    packets = sent(far_packet(sport=65534, dport=53), flows=3, count=6)
    assert [(each.sport, each.dport) for each in packets] == [(65534, 53), (65535, 53), (1, 53)] * 2


def test_the_default_size_is_the_smallest_and_imix_has_its_proportions(sent):
    assert [len(sent(far_packet(family), count=1)[0]) + 18 for family in FAMILIES] == [64, 82]
    assert Counter(len(each) + 18 for each in sent(size="imix", count=24)) == {64: 14, 594: 8, 1518: 2}
    assert Counter(len(each) + 18 for each in sent(size={200: 3, 300: 1}, count=8)) == {200: 6, 300: 2}


def test_jumbo_frames_cross_and_a_fragmented_packet_counts_once(lab):
    line = Line(lab, mtu=9000)
    assert line.run(V6, size=9018, count=50).received == 50
    line.r.interfaces.set("out", mtu=1500)
    result = line.run(V4, size=2000, count=50)
    assert (result.received, result.duplicated, result.sent_bytes) == (50, 0, 100_000)


def test_a_scapy_packet_serves_as_the_pattern(sent):
    [packet] = sent(IP(src="10.0.1.77", dst="198.18.0.1") / UDP(sport=5, dport=6), count=1)
    assert (packet.src, packet.sport, packet.dport) == ("10.0.1.77", 5, 6)


PREFIXES = ["198.18.0.0/24", "198.18.1.0/30", "198.19.0.7/32"]


@pytest.mark.parametrize("form", ["list", "routes", "router", "file", "name"])
def test_destinations_are_drawn_from_each_prefix_of_a_table(line, sent, form, tmp_path):
    line.r.routes.delete("198.18.0.0/15")
    for prefix in PREFIXES:
        line.r.routes.add(prefix, via=V4.gateway, metric=7)
    line.r.routes.add("198.19.1.0/24", type="blackhole")
    file = tmp_path / "routes.txt"
    file.write_text(f"{PREFIXES[0]} via 192.0.2.1 dev eth0\n{PREFIXES[1]}\n2001:2::/48\n{PREFIXES[2]}\n")
    routes = line.r.routes.list(metric=7)
    table = {"list": PREFIXES, "routes": routes, "router": line.r, "file": file, "name": str(file)}[form]

    drawn = sorted(ip_address(each.dst) for each in sent(destinations=table, count=3))

    assert all(dst in ip_network(prefix) for dst, prefix in zip(drawn, PREFIXES, strict=True))


def test_sources_are_drawn_too_and_a_default_route_stands_for_the_benchmarking_network(sent):
    packets = sent(sources="203.0.113.0/24", destinations="0.0.0.0/0", flows=40, count=40)
    assert all(ip_address(each.src) in ip_network("203.0.113.0/24") for each in packets)
    assert all(ip_address(each.dst) in ip_network("198.18.0.0/15") for each in packets)
    assert len({each.src for each in packets}) > 30


def test_tagged_packets_cross_a_switch_and_count_only_at_their_addressee(lab):
    switch, a, b, c = lab.switch("s"), lab.host("a"), lab.host("b"), lab.host("c")
    for number, host in enumerate((a, b, c), 1):
        lab.link(host.at("eth0", f"10.0.0.{number}/24", vlan=20), switch.at())
    traffic = Traffic(lab)

    result = traffic.run(a, udp(dst="10.0.0.2"), count=200)
    flooded = traffic.run(a, udp(dst="10.0.0.2"), count=200, lladdr="02:00:00:00:00:99")

    assert (result.received_by, result.duplicated) == ({"b": 200}, 0)
    assert flooded.lost == 200


def test_two_runs_with_one_seed_give_identical_captures(tmp_path):
    def capture(name, seed):
        with Lab(seed=seed) as lab, lab.capture(tmp_path / name):
            line = Line(lab, routers=2)
            line.last.set(delay=0.01, jitter=0.002, loss=0.02, duplicate=0.02, reorder=0.02)
            result = line.run(destinations="198.18.0.0/15", flows=16, size="imix", rate=5000, count=300)
        return result, (tmp_path / name).read_bytes()

    one, again, other = capture("one", 5), capture("again", 5), capture("other", 6)

    assert one == again
    assert one[0].received > 250
    assert one[1] != other[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": None}, "a run needs a count, a rate or a duration"),
        ({"count": None, "duration": 1}, "rate: virtual time has no top speed"),
        ({"count": 0}, "count: 0 is not between 1 and"),
        ({"rate": "fast"}, "rate: 'fast' is not a number of packets a second"),
        ({"rate": float("nan")}, "rate: nan is not"),
        ({"burst": 8}, "burst: needs a rate"),
        ({"flow": 2}, "flow: unknown key; did you mean flows?"),
        ({"flows": 70_000}, "flows: this packet's ports make 65,535 at most"),
        ({"size": 63}, "size: 63 is not between 64 and"),
        ({"size": "imax"}, "size: 'imax' is not"),
        ({"size": []}, "size: give from 1 to"),
        ({"packet": far_packet(V6), "size": 64}, "size: 64 is too small; .* need 82 bytes"),
        ({"packet": "198.18.0.1"}, "packet: '198.18.0.1' is not a packet"),
        ({"destinations": "198.18.0.1/24"}, "destinations: 198.18.0.1/24 has host bits set"),
        ({"destinations": ["2001:2::/48"]}, "destinations: there is no IPv4 prefix"),
        ({"sender": "a"}, "sender: 'a' is not a host"),
    ],
)
def test_a_bad_request_names_its_field_and_sends_nothing(line, options, message):
    arguments = {"sender": line.a, "packet": far_packet(), "count": 5} | options
    before = line.first.stats().sent
    with pytest.raises(InvalidError, match=message):
        line.traffic.run(**arguments)
    assert line.first.stats().sent == before
