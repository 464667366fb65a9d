"""Which member a frame takes, and what is seen of that."""

from collections import Counter

import pytest
from scapy.layers.inet import IP, UDP, IPOption_NOP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrDestOpt
from scapy.layers.l2 import ARP, Dot1Q, Ether

from routelet import InvalidError
from routelet.packet import udp
from support.lacp import NEIGHBOUR, Bonded
from support.sflow import decode

HEADERS = {4: IP(src="10.0.0.2", dst="10.0.1.2"), 6: IPv6(src="fd00::2", dst="fd00:1::2")}


@pytest.fixture(params=[1, 2], ids=["one worker", "two"])
def bond(request):
    with Bonded(workers=request.param) as rig:
        rig.answer()
        rig.router.interfaces.add("v", parent="bond0", vlan=7, addresses=["10.0.7.1/24"])
        rig.router.neighbours.add("10.0.7.2", dev="v", lladdr=NEIGHBOUR)
        yield rig


@pytest.mark.parametrize("version", HEADERS)
@pytest.mark.parametrize(
    ("policy", "by_port", "by_address"),
    [("layer2", 1, 1), ("layer2+3", 1, 3), ("layer3+4", 3, 3), (None, 3, 3)],
)
def test_the_policy_says_what_tells_flows_apart(version, policy, by_port, by_address):
    def from_host(n):
        header = HEADERS[version].copy()
        header.src = f"10.0.0.{n + 2}" if version == 4 else f"fd00::{n + 2}"
        return header / UDP(sport=n)

    with Bonded(3, xmit_hash_policy=policy) as bond:
        bond.answer()
        for packet, used in [(lambda n: HEADERS[version] / UDP(sport=n), by_port), (from_host, by_address)]:
            shares = Counter(bond.ways(packet).values())
            assert (len(shares), shares.total()) == (used, 120)
            assert min(shares.values()) > 20


def test_options_and_extension_headers_do_not_move_a_flow(bond):
    longer = {
        4: IP(src="10.0.0.2", dst="10.0.1.2", options=[IPOption_NOP()]),
        6: HEADERS[6] / IPv6ExtHdrDestOpt(),
    }
    for version, header in HEADERS.items():
        plain = bond.ways(lambda n, header=header: header / UDP(sport=n))
        assert (bond.ways(lambda n, version=version: longer[version] / UDP(sport=n)), len(plain)) == (
            plain,
            120,
        )


def test_a_datagrams_fragments_keep_together_and_in_order(bond):
    bond.lan.send(
        *(
            IP(src="10.0.0.2", dst="10.0.1.2", proto=17, flags="MF", frag=n) / bytes([n] * 8)
            for n in range(30)
        )
    )
    offsets = [[frame.frag for frame in member.frames() if IP in frame] for member in bond.members]
    assert sorted(offsets) == [[], [*range(30)]]


def test_a_vlan_spreads_its_flows_and_takes_frames_from_any_member(bond):
    bond.lan.send(*(IP(src="10.0.0.2", dst="10.0.7.2") / UDP(sport=n) for n in range(40)))
    for number, member in enumerate(bond.members):
        assert {(frame.src, frame.vlan) for frame in member.frames() if UDP in frame} == {(bond.mac, 7)}
        assert bond.arrives(number, Dot1Q(vlan=7))
    assert bond.router.stats().interfaces["v"].rx_packets == 2


def test_a_macvlan_on_it_takes_frames_from_any_member(bond):
    bond.mac = "00:00:5e:00:01:07"
    bond.router.interfaces.add("vrrp7", type="macvlan", parent="bond0", mac=bond.mac)
    assert (bond.arrives(0), bond.arrives(1)) == (True, True)
    assert bond.router.stats().interfaces["vrrp7"].rx_packets == 2


def test_members_count_their_own_frames_and_the_bond_them_all(bond):
    bond.advance(5)  # past the announcements
    before = bond.router.stats().interfaces
    ways = [*bond.ways().values()]
    assert bond.arrives(1)
    after = bond.router.stats().interfaces
    for key, counts in [("tx_packets", [120, ways.count(0), ways.count(1)]), ("rx_bytes", [42, 0, 42])]:
        assert [getattr(after[n], key) - getattr(before[n], key) for n in ("bond0", "p0", "p1")] == counts


def test_a_trace_names_the_member_that_the_frame_would_take(bond):
    for flow, member in bond.ways(count=12).items():
        trace = bond.router.trace(udp(src="10.0.0.2", dst="10.0.1.2", sport=flow, dport=53), iif="lan")
        assert (trace.oif, trace.route.dev, len(trace.frames)) == ("bond0", "bond0", 1)
        assert str(trace.steps[-1]) == f"out of the bond bond0 by its member p{member}"
    back = udp(src="10.0.1.2", dst="10.0.0.2")
    assert bond.router.trace(back, iif="bond0").oif == "lan"
    with pytest.raises(InvalidError, match="iif: p0 is a member of bond0"):
        bond.router.trace(back, iif="p0")


@pytest.mark.parametrize(("name", "tags"), [("v", [False]), ("bond0", [True]), ("p1", [True]), ("p0", [])])
def test_a_capture_sees_a_frame_once_at_each_level(bond, name, tags):
    bond.members[0].set_up(False)
    with bond.router.capture(name) as capture:
        assert bond.arrives(1, Dot1Q(vlan=7))
        bond.lan.send(IP(src="10.0.0.2", dst="10.0.7.2") / UDP())
        seen = [(each.dev, each.direction, Dot1Q in Ether(bytes(each))) for each in capture.read()]
    assert seen == [(name, direction, tagged) for direction in ("in", "out") for tagged in tags]


@pytest.mark.parametrize("bond", [1], indirect=True)
def test_sflow_samples_a_frame_once_and_names_the_bond_or_its_vlan(bond):
    bond.router.sflow.set(collectors=["192.0.2.50"], sampling_rate=1, polling_interval=0)
    with bond.router.sflow.datagrams() as datagrams:
        assert bond.arrives(1)
        bond.lan.send(IP(src="10.0.0.2", dst="10.0.7.2") / UDP())
        bond.advance(1)
        samples, _ = decode(datagrams.read())
    names = {index: name for name, index in bond.router.status().sflow.ifindex.items()}
    ways = [[names[each[f"flow_sample.{way}_interface"]] for way in ("input", "output")] for each in samples]
    assert ways == [["bond0", "lan"], ["lan", "v"]]


def test_active_backup_uses_one_member_and_announces_the_next():
    with Bonded(mode="active-backup") as bond:
        bond.router.interfaces.add("v", parent="bond0", vlan=7, addresses=["10.0.7.1/24"])
        bond.advance(5)
        assert (bond.states(), {*bond.ways().values()}) == (["active", "backup"], {0})
        assert (bond.arrives(0), bond.arrives(1), bond.drops()) == (True, False, {"member_idle": 1})

        bond.members[0].set_up(False)
        told = bond.members[1].announcements()
        assert {each.psrc if ARP in each else each.tgt for each in told} == {
            "10.0.1.1",
            "10.0.7.1",
            "fd00:1::1",
        }
        assert {each.src for each in told} == {bond.mac}
        bond.members[0].set_up(True)
        assert (bond.states(), {*bond.ways().values()}, bond.arrives(1)) == (["backup", "active"], {1}, True)

        for member in bond.members:
            member.set_up(False)
        assert (bond.states(), bond.carrier()) == (["down", "down"], False)


def test_a_member_sends_nothing_of_its_own_and_is_a_plain_port_once_released():
    with Bonded(mode="active-backup") as bond:
        bond.advance(5)
        assert bond.members[1].announcements() == []
        bond.router.interfaces.set("p0", master=None, addresses=["10.0.5.1/24"])
        bond.members[0].send(
            Ether(dst="ff:ff:ff:ff:ff:ff") / ARP(hwsrc=NEIGHBOUR, psrc="10.0.5.2", pdst="10.0.5.1")
        )
        assert bond.members[0].one().hwsrc == bond.members[0].router_mac != bond.mac
        assert {*bond.ways().values()} == {1}
