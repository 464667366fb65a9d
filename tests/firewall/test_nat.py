"""Translation, alone and beside fragments, errors, VRFs, hooks and tunnels."""

import socket
from ipaddress import ip_address, ip_network

import pytest

from firewall import wire
from firewall.office import (
    FAR,
    MASQUERADE,
    PC,
    PC2,
    SERVER,
    STATEFUL,
    WAN,
    answer,
    both_families,
    echo,
    ends,
    error_about,
    tcp,
    udp,
)
from support.families import V6


def round_trip(office, place, to, packet):
    """The packet as it arrives. Its answer must come back as if nothing had been translated."""
    arrived = office.carry(place, to, packet)
    flags = {"flags": wire.SYN | wire.ACK, "ack": 1} if packet.protocol == wire.TCP else {}
    assert ends(office.carry(to, place, answer(arrived, **flags))) == ends(answer(packet))
    return ends(arrived)


@both_families
@pytest.mark.parametrize("make", [udp, tcp, echo])
def test_masquerade_keeps_a_port_unless_another_host_has_it(office, ip, make):
    office.load(forward=STATEFUL, srcnat=MASQUERADE)

    first, second = (round_trip(office, "lan", "wan", make(ip.address(1, n), ip.far)) for n in (2, 3))

    assert first == ends(make(ip.address(2, 1), ip.far))
    assert second[0] == first[0]
    assert second[2] != first[2]


@pytest.mark.parametrize(
    ("rule", "packet", "arrives"),
    [
        ("snat ip to 10.0.2.7", udp(), ("10.0.2.7", FAR, 1000, 53)),
        ("udp dport 53 snat ip to 10.0.2.7:99", udp(), ("10.0.2.7", FAR, 99, 53)),
        (
            "snat ip to ip saddr map { 10.0.1.2 : 10.0.2.7, 10.0.1.3 : 10.0.2.8 }",
            udp(PC2),
            ("10.0.2.8", FAR, 1000, 53),
        ),
        (
            "snat ip prefix to ip saddr map { 10.0.1.0/24 : 10.0.5.0/24 }",
            udp(PC2),
            ("10.0.5.3", FAR, 1000, 53),
        ),
        (
            "ip6 saddr 2001:db8:1::/48 snat ip6 prefix to 2001:db8:f::/48",
            udp(V6.host, V6.far),
            ("2001:db8:f::2", V6.far, 1000, 53),
        ),
    ],
)
def test_snat_gives_the_source_that_it_names(office, rule, packet, arrives):
    office.load(srcnat=rule)

    assert round_trip(office, "lan", "wan", packet) == arrives


@pytest.mark.parametrize(
    ("rule", "packet", "arrives"),
    [
        ("dnat ip to 10.0.3.2", tcp(FAR, WAN), (FAR, SERVER, 1000, 80)),
        ("tcp dport 80 dnat ip to 10.0.3.2:8080", tcp(FAR, WAN), (FAR, SERVER, 1000, 8080)),
        (
            "dnat ip to tcp dport map { 80 : 10.0.3.2 . 81, 90 : 10.0.3.3 . 91 }",
            tcp(FAR, WAN),
            (FAR, SERVER, 1000, 81),
        ),
        ("udp dport 53 dnat to :5353", udp(FAR, SERVER), (FAR, SERVER, 1000, 5353)),
        (
            "dnat ip6 prefix to ip6 daddr map { 2001:db8:f::/64 : 2001:db8:3::/64 }",
            udp(V6.far, "2001:db8:f::3"),
            (V6.far, "2001:db8:3::3", 1000, 53),
        ),
    ],
)
def test_dnat_gives_the_destination_that_it_names(office, rule, packet, arrives):
    office.load(dstnat=rule, forward="ct status dnat accept; drop")

    assert round_trip(office, "wan", "dmz", packet) == arrives


def test_sctp_is_dropped_rather_than_sent_to_a_port_that_the_rule_did_not_name(office):
    office.load(dstnat=f"sctp dport 53 dnat ip to {SERVER}:5353")

    assert not office.passes(udp(FAR, WAN, data=bytes(8))._replace(protocol=132), "wan")
    assert office.drops() == {"firewall_unsupported": 1}


def test_a_range_is_shared_out_and_each_host_keeps_its_address(office):
    office.load(srcnat="meta l4proto udp snat ip to 10.0.5.0-10.0.5.3:2000-2999 persistent")

    left = [
        ends(office.carry("lan", "wan", udp(f"10.0.1.{n}", far)))
        for n in range(2, 50)
        for far in (FAR, "10.0.8.8")
    ]

    assert {src for src, *_ in left} == {*map(str, ip_network("10.0.5.0/30"))}
    assert [src for src, *_ in left[::2]] == [src for src, *_ in left[1::2]]
    assert all(2000 <= sport <= 2999 for _, _, sport, _ in left)


def test_a_connection_that_finds_no_port_is_dropped(office):
    office.load(srcnat="meta l4proto udp masquerade to :2000-2003")

    left = office.send("lan", *(udp(sport=port) for port in range(1, 7)))

    assert sorted(datagram.ports[0] for _, datagram in left) == [2000, 2001, 2002, 2003]
    assert office.drops() == {"connection_clash": 2}


def test_a_port_forward_works_from_inside_too(office):
    office.load(dstnat=f"ip daddr {WAN} dnat ip to {PC2}", srcnat='iifname "lan" ct status dnat masquerade')

    assert round_trip(office, "lan", "lan", tcp(PC, WAN)) == ("10.0.1.1", PC2, 1000, 80)


@both_families
def test_redirect_lets_the_router_answer_for_another(office, ip):
    office.load(dstnat="redirect")

    assert ends(office.carry("lan", "lan", echo(ip.host, ip.far))) == (ip.far, ip.host, 7, 7)


@both_families
def test_masquerade_follows_the_address(office, ip):
    office.load(srcnat=MASQUERADE)
    addresses, packet, new = office.router.addresses, udp(ip.host, ip.far), ip.address(2, 100)
    round_trip(office, "lan", "wan", packet)

    with office.router.transaction() as change:
        change.addresses.delete(ip.wan_interface, dev="wan")
        change.addresses.add(f"{new}/{ip.length}", dev="wan")
    office.advance(3)  # for IPv6 to find that nobody else has it

    assert not office.connections.list()
    assert round_trip(office, "lan", "wan", packet)[0] == new
    addresses.add(f"{ip.address(7, 1)}/{ip.length}", dev="wan")
    assert office.connections.count() == 1


def test_a_masqueraded_connection_never_leaves_another_way_with_its_old_address(office):
    office.load(srcnat="masquerade")
    round_trip(office, "lan", "wan", udp())

    office.router.routes.add(FAR, via=SERVER)

    assert not office.passes(udp())
    assert office.drops() == {"masquerade_moved": 1}
    assert round_trip(office, "lan", "dmz", udp())[0] == "10.0.3.1"


@both_families
def test_an_error_is_related_and_its_quote_is_translated(office, ip):
    office.load(forward=STATEFUL, srcnat=MASQUERADE)
    arrived = office.carry("lan", "wan", packet := udp(ip.host, ip.far))

    error = office.carry("wan", "lan", error_about(arrived, ip.gateway))

    assert (ends(error)[:2], ends(error.quoted())) == ((ip.gateway, ip.host), ends(packet))
    assert error.quoted().is_intact()
    assert not office.passes(error_about(udp(ip.host, ip.far, sport=1), ip.gateway), "wan")


def test_a_redirect_about_a_translated_connection_is_dropped(office):
    office.load(forward=STATEFUL, srcnat=f"ip saddr {PC} masquerade")

    def redirect_about(packet):
        arrived = office.carry("lan", "wan", packet)
        return wire.icmp(arrived.dst, arrived.src, wire.REDIRECT, code=1, data=bytes(arrived))

    assert not office.passes(redirect_about(udp(PC)), "wan")
    assert office.drops() == {"connection_invalid": 1}
    assert office.passes(redirect_about(udp(PC2)), "wan")


@both_families
def test_the_routers_own_error_quotes_what_the_sender_sent(office, ip):
    office.load(dstnat=f"dnat ip to {SERVER}; dnat ip6 to {V6.address(3, 2)}")
    office.router.interfaces.set("dmz", mtu=1300)

    error = office.carry("wan", "wan", packet := udp(ip.far, ip.address(2, 1), data=bytes(1400), df=True))

    assert ends(error.quoted()) == ends(packet)


@both_families
def test_fragments_are_judged_and_translated_as_one(office, ip):
    office.load(forward="udp dport 54 drop", srcnat=MASQUERADE)
    packet = udp(ip.host, ip.far, data=bytes(range(250)) * 12)

    arrived = office.carry("lan", "wan", *reversed(packet.fragments(1200, id=1)))
    back = office.carry("wan", "lan", *answer(arrived, data=bytes(3000)).fragments(1000, id=2))

    assert (ends(arrived)[0], arrived.body[8:]) == (ip.address(2, 1), packet.body[8:])
    assert ends(back) == ends(answer(packet))
    assert not office.send("lan", *udp(ip.host, ip.far, dport=54, data=bytes(3000)).fragments(1200, id=3))


@both_families
def test_fragments_that_overlap_or_come_too_late_make_nothing(office, ip):
    office.load(srcnat=MASQUERADE)
    packet = udp(ip.host, ip.far, data=bytes(2000))
    first, last = packet.fragments(1200, id=1)

    assert not office.send("lan", packet.fragment(0, 1200, 2), packet.fragment(1000, 2008, 2))
    assert not office.send("lan", first)
    office.advance(61)
    assert not office.send("lan", last)
    assert office.carry("lan", "wan", first)


@both_families
def test_rules_see_the_length_of_the_whole_datagram(office, ip):
    packet = udp(ip.host, ip.far, data=bytes(2000))
    office.load(forward=f"meta length {len(bytes(packet))} drop", srcnat=MASQUERADE)

    assert not office.send("lan", *packet.fragments(1200, id=1))
    assert office.drops() == {"firewall_drop": 2}


def test_a_datagram_that_its_first_fragments_options_make_too_long_is_dropped(office):
    office.load(srcnat=MASQUERADE)
    head, *tails = udp(V6.host, V6.far, data=bytes(65_472)).fragments(1200, id=1)
    options = bytes([wire.FRAGMENT, 7, 1, 60]) + bytes(60)
    head = wire.Datagram(head[8:24], head[24:40], socket.IPPROTO_DSTOPTS, options + head[40:])

    assert not office.send("lan", head, *tails)
    assert office.drops() == {"bad_fragment": 1 + len(tails)}


@both_families
def test_a_later_fragment_cannot_take_a_route_of_its_own(office, ip):
    office.router.routes.add("default", via=ip.address(3, 2), table=100)
    office.router.rules.add(priority=100, dscp=46, table=100, family=ip.name)
    office.load(forward='oifname "dmz" drop', srcnat=MASQUERADE)
    packet = udp(ip.host, ip.far, data=bytes(2000))

    pieces = packet.fragment(0, 1200, 1), packet._replace(tos=46 << 2).fragment(1200, 2008, 1)

    assert office.carry("lan", "wan", *pieces).body[8:] == packet.body[8:]


@pytest.mark.parametrize(("statement", "zones"), [("notrack", []), ("ct zone set 7", [7])])
def test_a_chain_before_reassembly_has_its_say_on_tracking(office, statement, zones):
    office.load(f"chain c {{ type filter hook prerouting priority -450; {statement}; }}", srcnat=MASQUERADE)

    assert office.carry("lan", "wan", *udp(data=bytes(2000)).fragments(1200, id=1))
    assert [each.zone for each in office.connections] == zones


def test_zones_keep_two_vrfs_with_the_same_addresses_apart(office):
    office.router.vrfs.add("red", table=10)
    office.attach("red-lan", 1, vrf="red")
    office.attach("red-wan", 2, vrf="red")
    office.router.routes.add("default", via="10.0.2.2", vrf="red")
    office.load(
        raw='iifname "red*" ct zone set 1',
        forward='ct state established accept; iif { lan, red } oif { wan, "red-wan" } accept; drop',
        srcnat='oifname "wan" snat ip to 10.0.2.7; oifname "red-wan" snat ip to 10.0.2.8',
    )

    assert round_trip(office, "lan", "wan", udp())[0] == "10.0.2.7"
    assert not office.passes(udp(FAR, "10.0.2.7", 53, 1000), "red-wan")
    assert round_trip(office, "red-lan", "red-wan", udp())[0] == "10.0.2.8"
    assert sorted(each.zone for each in office.connections.list(snat=True, replied=True)) == [0, 1]


@pytest.mark.parametrize("verdict", ["resume", "send"])
def test_a_packet_that_a_hook_gives_back_is_still_filtered_and_translated(office, verdict):
    office.load(
        dstnat="ip daddr 10.0.8.8 dnat ip to 10.0.9.9", forward="udp dport 54 drop", srcnat=MASQUERADE
    )
    office.router.rules.add(priority=50, iif="lan", hook="inspect")

    with office.router.hooks.attach("inspect") as hook:
        assert not office.send("lan", packet := udp(dst="10.0.8.8"), udp(dport=54))
        batch = hook.read(0)
        assert [str(each.dst) for each in batch] == [FAR, FAR]
        batch.resume() if verdict == "resume" else batch.send("wan")
        arrived = office.carry("lan", "wan")

    assert ends(arrived) == (WAN, FAR, 1000, 53)
    assert ends(office.carry("wan", "lan", answer(arrived))) == ends(answer(packet))


def test_a_tunnel_carries_translated_packets_beside_a_masqueraded_wan(office):
    office.router.interfaces.add("tunnel", type="ipip", local=WAN, remote=FAR, addresses=["10.0.6.1/24"])
    office.load(
        input="ct state established accept; drop",
        forward=STATEFUL,
        srcnat='oifname { "wan", "tunnel" } masquerade',
    )

    outer = office.carry("lan", "wan", packet := udp(dst="10.0.6.2"))
    inner = wire.parse(outer.body)[0]

    def wrapped(datagram):
        return wire.Datagram(outer.dst, outer.src, outer.protocol, bytes(datagram))

    assert (ip_address(outer.src), ends(inner)) == (ip_address(WAN), ("10.0.6.1", "10.0.6.2", 1000, 53))
    assert ends(office.carry("wan", "lan", wrapped(answer(inner)))) == ends(answer(packet))
    assert not office.passes(wrapped(udp("10.0.6.2", PC, sport=1)), "wan")
