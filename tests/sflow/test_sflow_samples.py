"""What a collector makes of a lab router's datagrams. tshark is the decoder."""

from collections import Counter

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1Q, Ether

from routelet import NextHop
from routelet.lab import Lab
from routelet.packet import udp
from support.line import Line
from support.rig import Rig
from support.sflow import decode

COLLECTORS = ["192.0.2.50"]
SOURCE, RATE, POOL = "flow_sample.index", "flow_sample.sampling_rate", "flow_sample.sample_pool"
INPUT, OUTPUT = "flow_sample.input_interface", "flow_sample.output_interface"
DROPS, LENGTH = "flow_sample.dropped_packets", "header.frame_length"
DISCARDED = 0x4000_0100


class Agent(Rig):
    def __init__(self):
        super().__init__()
        self.lan = self.plug("lan", "10.0.0.1/24", "2001:db8::1/64", known=["10.0.0.2"])
        self.wan = self.plug("wan", "10.0.1.1/24", "2001:db8:1::1/64", known=["10.0.1.2", "2001:db8:1::2"])
        self.router.sflow.set(collectors=COLLECTORS, sampling_rate=1, polling_interval=0)
        self.datagrams = self.router.sflow.datagrams()

    def index(self, name):
        return self.router.status().sflow.ifindex[name]

    def samples(self, seconds=1):
        self.advance(seconds)
        return decode(self.datagrams.read())


@pytest.fixture
def agent():
    with Agent() as agent:
        yield agent


def packet(dst="10.0.1.2", sport=1000, size=18):
    return IP(src="10.0.0.2", dst=dst) / UDP(sport=sport, dport=9) / bytes(size)


def test_the_estimated_volume_is_within_five_percent(lab):
    line = Line(lab).warm()
    line.r.sflow.set(collectors=COLLECTORS, sampling_rate=100, header_size=42)
    sent = {100: 120_000, 1400: 120_000}
    with line.r.sflow.datagrams() as datagrams:
        for size, count in sent.items():
            assert line.traffic.run(line.a, udp(dst="198.18.0.1", payload=bytes(size)), count=count).lost == 0
        lab.advance(1)
        flows, _ = decode(datagrams.read())

    stats, index = line.r.stats().interfaces["in"], line.r.status().sflow.ifindex
    assert stats.rx_packets == pytest.approx(240_000, abs=10)
    volume = sum(each[RATE] * (each[LENGTH] - each["header.payload_stripped"]) for each in flows)
    assert volume == pytest.approx(stats.rx_bytes, rel=0.05)
    assert flows[-1][POOL] == pytest.approx(stats.rx_packets, rel=0.05)
    assert {(each[INPUT], each[OUTPUT], each[DROPS]) for each in flows} == {(index["in"], index["out"], 0)}
    assert [each["flow_sample.sequence_number"] for each in flows] == [*range(1, len(flows) + 1)]


def test_a_sample_has_the_frame_as_it_arrived(agent):
    agent.router.sflow.set(header_size=67, agent="2001:db8::99")
    agent.lan.send(packet(size=1000), IPv6(src="2001:db8::2", dst="2001:db8:1::2") / UDP(sport=7, dport=9))

    (four, six), _ = agent.samples()

    assert (four["ip.dst"], four["ip.ttl"], four["eth.dst"]) == ("10.0.1.2", 64, agent.lan.router_mac)
    assert (four[LENGTH], four["header.sampled_header_length"]) == (1042 + 4, 67)
    assert (six["ipv6.dst"], six["udp.srcport"], six[LENGTH]) == ("2001:db8:1::2", 7, 62 + 4)
    assert (six["version"], six["agent.v6"], six[SOURCE]) == (5, "2001:db8::99", agent.index("lan"))
    assert len(agent.wan.frames()) == 2


def test_the_output_is_where_each_packet_really_went(agent):
    r = agent.router
    r.interfaces.add("v", parent="wan", vlan=7, addresses=["10.0.7.1/24"])
    r.neighbours.add("10.0.7.2", dev="v", lladdr=agent.wan.mac)
    r.routes.add("198.18.0.0/15", nexthops=[NextHop(via="10.0.1.2"), NextHop(via="10.0.7.2")])
    agent.lan.send(*(packet("198.18.0.1", sport) for sport in range(61_000, 61_200)))

    flows, _ = agent.samples()

    went = {frame.sport: agent.index("v" if Dot1Q in frame else "wan") for frame in agent.wan.frames()}
    assert (len(went), len({*went.values()})) == (200, 2)
    assert {each["udp.srcport"]: each[OUTPUT] for each in flows} == went


def test_translated_dropped_local_and_tagged_packets(agent):
    agent.router.interfaces.add("v", parent="lan", vlan=7, addresses=["10.0.7.1/24"])
    agent.router.firewall.load(
        text="""table ip t {
            chain a { type nat hook prerouting priority -100; udp sport 1 dnat to 10.0.1.2; }
            chain b { type filter hook forward priority 0; udp sport 2 drop; }
        }"""
    )
    tagged = Ether(src=agent.lan.mac, dst=agent.lan.router_mac) / Dot1Q(vlan=7) / packet(sport=5)
    agent.lan.send(
        packet("10.0.0.1", 1), packet(sport=2), packet("203.0.113.1", 3), packet("10.0.0.1", 4), tagged
    )

    flows, _ = agent.samples()

    lan, wan, v = map(agent.index, ("lan", "wan", "v"))
    assert [(each["ip.dst"], each[INPUT], each[OUTPUT], each.get("vlan.id")) for each in flows] == [
        ("10.0.0.1", lan, wan, None),
        ("10.0.1.2", lan, DISCARDED, None),
        ("203.0.113.1", lan, DISCARDED, None),
        ("10.0.0.1", lan, 0, None),
        ("10.0.1.2", v, wan, 7),
    ]


def test_a_rhythm_in_the_traffic_does_not_bias_the_samples(agent):
    agent.router.sflow.set(sampling_rate=4)
    frames = [agent.lan.frame(packet(sport=1000 + number % 4)) for number in range(64)]
    for _ in range(50):
        agent.lan.send(*frames)
        agent.wan.raw()

    shares = Counter(each["udp.srcport"] for each in agent.samples()[0])

    assert [shares[1000 + number] for number in range(4)] == pytest.approx([200] * 4, rel=0.25)


def test_a_flood_of_samples_is_bounded_and_reported(agent):
    agent.router.sflow.set(samples_per_second=10)
    agent.lan.send(*[agent.lan.frame(packet())] * 100)
    agent.advance(1)
    agent.lan.send(packet())

    flows, _ = agent.samples()

    assert [(each[DROPS], each[POOL]) for each in flows[9:]] == [(0, 10), (90, 101)]
    report = agent.router.status().sflow
    assert (report.samples, report.lost, len(agent.wan.raw())) == (11, 90, 101)


def test_a_full_queue_loses_samples_and_no_packet(lab):
    line = Line(lab).warm()
    line.r.sflow.set(collectors=COLLECTORS, sampling_rate=1, header_size=256, samples_per_second=100_000)
    with line.r.sflow.datagrams() as datagrams:
        assert line.traffic.run(line.a, udp(dst="198.18.0.1", payload=bytes(300)), count=30_000).lost == 0
        lab.advance(2)
        assert max(map(len, datagrams.read())) <= 1232

    report = line.r.status().sflow
    assert (report.lost > 10_000, report.samples + report.lost) == (True, pytest.approx(30_000, abs=5))


def test_counters_come_at_each_interval(agent):
    agent.router.interfaces.add("tun", type="ipip", local="10.0.1.1", remote="10.0.1.2")
    agent.router.sflow.set(polling_interval=10, sampling_rate=1 << 24)
    agent.lan.send(packet(), packet(), packet("203.0.113.1"))
    agent.wan.set_up(False)

    _, counters = agent.samples(25)

    lan = [each for each in counters if each["ifindex"] == agent.index("lan")]
    assert [each["sysuptime"] for each in lan] == pytest.approx([0, 10_000, 20_000], abs=700)
    stats = agent.router.stats().interfaces["lan"]
    assert [lan[-1][key] for key in ("ifinpkt", "ifinoct", "ifindisc")] == [3, 180, 1]
    assert [lan[-1][key] for key in ("ifoutpkt", "ifoutoct")] == [stats.tx_packets, stats.tx_bytes]
    states = {
        each["ifindex"]: (each["iftype"], each["ifadmin_status"], each["ifoper_status"]) for each in counters
    }
    assert states.pop(agent.index("tun"))[0] == 131
    assert states == {agent.index("lan"): (6, 1, 1), agent.index("wan"): (6, 1, 0)}


def test_a_trace_takes_no_sample_and_off_takes_none(agent):
    assert agent.router.trace(bytes(packet()), iif="lan").verdict == "forward"
    assert agent.datagrams.read(5) == []

    agent.lan.send(packet(sport=1))
    agent.router.sflow.off()
    agent.lan.send(packet(sport=2))
    assert (agent.datagrams.read(5), agent.router.status().sflow) == ([], None)

    agent.router.sflow.set(collectors=COLLECTORS, sampling_rate=1)
    agent.lan.send(packet(sport=3))
    assert [each["udp.srcport"] for each in agent.samples()[0]] == [3]


def test_samples_of_a_deleted_interface_are_left_out(agent):
    agent.lan.send(packet())
    agent.wan.send(IP(src="10.0.1.2", dst="10.0.0.2") / UDP())
    agent.router.interfaces.delete("wan")

    assert [(each[INPUT], each[OUTPUT]) for each in agent.samples()[0]] == [(agent.index("lan"), 0)]


def test_the_agent_keeps_its_address_while_the_router_has_it(agent):
    r = agent.router
    assert str(r.status().sflow.agent) == "10.0.0.1"
    r.addresses.add("203.0.113.9/32", dev="lo")
    assert str(r.status().sflow.agent) == "10.0.0.1"
    r.addresses.delete("10.0.0.1/24", dev="lan")
    assert str(r.status().sflow.agent) == "203.0.113.9"


def test_several_workers_sample_in_real_time():
    with Lab(clock="real") as lab:
        line = Line(lab, workers=2).warm()
        line.r.sflow.set(collectors=COLLECTORS, sampling_rate=1, polling_interval=0)
        with line.r.sflow.datagrams() as datagrams:
            assert line.run(count=500, flows=50, drain=30).lost == 0
            payloads = []
            while b"".join(payloads).count(bytes([10, 0, 1, 2, 198, 18, 0, 1])) < 500:
                more = datagrams.read(30)
                assert more
                payloads += more
        assert sum(each.get("ip.dst") == "198.18.0.1" for each in decode(payloads)[0]) == 500
