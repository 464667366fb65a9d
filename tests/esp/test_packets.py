"""What crosses an xfrm interface, what does not, and under which name."""

import socket
from contextlib import suppress

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, defragment, fragment
from scapy.layers.inet6 import ICMPv6PacketTooBig, IPv6, IPv6ExtHdrFragment, fragment6
from scapy.layers.ipsec import ESP

from routelet._features.esp.notices import Acquire, Expire
from support.esp import (
    FAR,
    GCM,
    HERE,
    IN,
    LOCAL,
    OUT,
    PC,
    REMOTE,
    SUITES,
    THERE,
    association,
    hopped,
    inward,
    key,
    outward,
)  # fmt: skip

OUTBOUND = {"src": LOCAL[4], "dst": REMOTE[4], "if_id": 7}
INBOUND = {"src": REMOTE[4], "dst": LOCAL[4], "if_id": 7}
TO_PEER = {"dir": "out", "if_id": 7, "tmpl_src": LOCAL[4], "tmpl_dst": REMOTE[4]}


def with_esp(body, **fields):
    return IP(**{"src": REMOTE[4], "dst": LOCAL[4], "proto": 50} | fields) / body


def spis(site, *packets):
    site.lan.send(*packets)
    return [frame[ESP].spi for frame in site.wan.frames()]


def test_nothing_leaves_in_clear(site):
    site.lan.send(outward())
    site.allow()
    site.lan.send(outward())
    site.connect(hard_packets=1)
    assert spis(site, outward(), outward(), outward(src="10.0.1.1")) == [OUT]
    site.allow(action="unsupported")
    site.lan.send(outward())
    site.allow(action="block")
    site.lan.send(outward())
    assert site.wan.raw() == []
    assert site.drops() == {"esp_policy": 3, "esp_no_state": 1, "esp_expired": 1, "esp_unsupported": 1}


def test_a_replay_is_dropped_but_a_late_packet_is_not(site):
    site.connect()
    site.wan.send(*(site.sealed(sequence=n) for n in (1, 1, 0, 4000, 2, 2, 9000, 4001, 5000, 8999, 9000)))
    assert (len(site.received()), site.drops()) == (6, {"esp_replay": 5})
    assert (site.states.find(IN).replayed, site.states.find(IN).packets) == (5, 6)


def test_a_window_of_nothing_lets_replays_through(site):
    site.connect(replay_window=0)
    site.wan.send(*[site.sealed()] * 2)
    assert len(site.received()) == 2


@pytest.mark.parametrize("suite", ["gcm128", "chacha", "cbc128-sha1", "ctr128-sha384"])
def test_damage_anywhere_is_found_and_moves_no_window(site, suite):
    site.connect(SUITES[suite])
    sound = site.wan.frame(site.sealed(sequence=1))
    site.wan.send(*(sound[:at] + bytes([sound[at] ^ 0x40]) + sound[at + 1 :] for at in range(38, len(sound))))
    assert (
        site.drops() == {"esp_integrity": len(sound) - 38} == {"esp_integrity": site.states.find(IN).failed}
    )
    site.wan.send(sound)
    assert site.received() == [hopped(inward())]


def test_a_capture_of_drops_has_nothing_that_a_forged_or_replayed_packet_decrypts_to(site):
    site.connect()
    sound = site.wan.frame(site.sealed(inward() / b"in clear"))
    site.wan.send(sound)
    with site.router.capture(direction="drop") as capture:
        site.wan.send(sound, sound[:-4] + b"fake")
        frames = capture.read()
    assert [(frame.data[:50], any(frame.data[50:-16])) for frame in frames] == [(sound[:50], False)] * 2
    assert "esp_replay: 198.51.100.7 > 192.0.2.1 esp spi 0x00002002 seq 1 " in str(frames[0])


def test_a_packet_that_a_hook_has_resumed_is_decrypted_while_others_wait(site):
    site.connect()
    site.ipsec("hold_unknown", [])
    site.wan.send(with_esp(b"\0\0\0\x09" + bytes(60)))
    site.router.rules.add(priority=100, iif="wan", hook="h", fallback="drop")
    with site.router.hooks.attach("h") as hook:
        site.wan.send(with_esp(bytes(site.sealed()[ESP]), dst="192.0.2.99"))
        (packet,) = hook.read()
        packet.rewrite(dst=LOCAL[4])
        assert (site.received(), site.drops()) == ([hopped(inward())], {})


@pytest.mark.parametrize("suite", ["gcm128", "cbc128-sha256"])
def test_a_truncated_packet_is_dropped(site, suite):
    site.connect(SUITES[suite])
    body = bytes(site.sealed()[ESP])
    site.wan.send(*(with_esp(body[:size]) for size in range(len(body))))
    possible = 1 if "cbc" in suite else len(body) - 34
    assert site.drops() == {"bad_esp": len(body) - possible, "esp_integrity": possible}


def test_a_wrongly_addressed_packet_is_dropped(site):
    site.connect()
    body = bytes(site.sealed()[ESP])
    site.wan.send(with_esp(body, dst="10.0.0.1"), with_esp(b"\0\0\0\x09" + body[4:]))
    assert site.drops() == {"esp_no_state": 2}
    site.wan.send(site.sealed(inward(src="10.3.0.1")), site.sealed(inward(dst="192.0.2.2")))
    assert (site.router.stats().interfaces["vpn"].drops, site.lan.raw(), site.wan.raw()) == (
        {"esp_policy": 2},
        [],
        [],
    )


def test_a_peer_cannot_use_another_peers_policy(site):
    site.connect()
    site.states.add(9, **INBOUND | GCM | {"src": "198.51.100.8"})
    site.wan.send(association(9, "198.51.100.8", LOCAL[4]).encrypt(inward()))
    site.allow(reqid=3)
    site.wan.send(site.sealed())
    assert site.drops() == {"esp_policy": 2}


def test_an_authentic_packet_must_hold_ip(site):
    site.connect()
    site.wan.send(site.sealed(inward(len=999)), site.sealed(inward(chksum=1)))
    site.writer.tunnel_header = None  # which is transport mode
    site.wan.send(site.writer.encrypt(IP(src=REMOTE[4], dst=LOCAL[4]) / UDP() / bytes(40)))
    assert site.drops() == {"bad_esp": 1, "bad_checksum": 1, "tunnel_family": 1}


def test_in_policies_are_for_the_router_and_fwd_policies_for_transit(site):
    site.connect()
    ping = IP(src=FAR[4], dst="10.0.0.1") / ICMP()
    site.policies.flush(dir="fwd")
    site.wan.send(site.sealed(ping), site.sealed())
    assert ([IP(packet)[ICMP].type for packet in site.opened()], site.drops()) == ([0], {"esp_policy": 1})
    site.allow()
    site.policies.flush(dir="in")
    site.wan.send(site.sealed(ping), site.sealed())
    assert (len(site.received()), site.drops()) == (1, {"esp_policy": 2})


@pytest.mark.parametrize("others", [0, 20])
def test_the_policy_of_lowest_priority_wins_among_few_or_many(site, others):
    with site.router.transaction() as tx:
        for spi in (1, 2, 3):
            tx.xfrm.states.add(spi, **OUTBOUND | GCM, reqid=spi)
        add = tx.xfrm.policies.add
        add("0.0.0.0/0", src="0.0.0.0/0", **TO_PEER, reqid=1, priority=9)
        add("10.2.0.8/29", src=HERE[4], **TO_PEER, reqid=2, priority=5, ipproto="tcp", dport="80-81")
        add("10.2.0.9/32", src=HERE[4], **TO_PEER, reqid=3, priority=7, ipproto="icmp", sport=8)
        add("2001:db8:2::8/125", src=HERE[6], **TO_PEER, reqid=3)
        for n in range(others):
            add(f"10.2.{n + 1}.0/24", src=f"10.0.0.0/{12 + n}", **TO_PEER, reqid=3)
    ip = IP(src=PC[4], dst=FAR[4])
    packets = [ip / TCP(dport=81), ip / TCP(dport=82), ip / UDP(dport=80), ip / ICMP(), ip / ICMP(type=0)]
    assert spis(site, *packets, outward(dst="10.2.2.2")) == [2, 1, 1, 3, 1, 3 if others else 1]
    assert spis(site, outward(version=6), outward(version=6, dst="2001:db8:2::10")) == [3]


@pytest.mark.parametrize("interfaces", [1, 40])
def test_each_of_many_peers_has_its_own_state_and_networks(site, interfaces):
    peers = {n: (f"198.51.100.{n}", f"10.3.{n}.0/24", 100 + n % interfaces) for n in range(1, 41)}
    with site.router.transaction() as tx:
        for if_id in range(100, 100 + interfaces):
            tx.interfaces.add(f"vpn{if_id}", type="xfrm", if_id=if_id)
        for n, (peer, network, if_id) in peers.items():
            tx.routes.add(network, dev=f"vpn{if_id}")
            tx.xfrm.states.add(n, src=LOCAL[4], dst=peer, if_id=if_id, **GCM)
            tx.xfrm.states.add(n, src=peer, dst=LOCAL[4], if_id=if_id, **GCM)
            tx.xfrm.policies.add(
                network, src=HERE[4], dir="out", if_id=if_id, tmpl_src=LOCAL[4], tmpl_dst=peer
            )
            tx.xfrm.policies.add(
                HERE[4], src=network, dir="fwd", if_id=if_id, tmpl_src=peer, tmpl_dst=LOCAL[4]
            )
    assert spis(site, *(outward(dst=f"10.3.{n}.1") for n in peers)) == [*peers]
    writers = {n: association(n, peer, LOCAL[4]) for n, (peer, _, _) in peers.items()}
    site.wan.send(*(writers[n].encrypt(inward(src=f"10.3.{n + lie}.1")) for n in peers for lie in (0, 1)))
    assert site.received() == [hopped(inward(src=f"10.3.{n}.1")) for n in peers]
    assert site.drops() == {"esp_policy": 40}


def test_the_firewall_sees_the_outer_packet_and_then_the_inner_on_the_tunnel(site):
    site.connect()
    rules = "table inet f {{ chain c {{ type filter hook {} priority 0; {} drop; }}; }}"
    for hook, match in (
        ("forward", 'iifname "vpn" udp dport 7'),
        ("forward", "meta ipsec exists"),
        ("input", 'iifname "wan" meta ipsec missing meta l4proto esp'),
    ):
        site.router.firewall.load(text=rules.format(hook, match))
        site.wan.send(site.sealed())
    assert site.drops() == {"firewall_drop": 3}
    site.router.firewall.load(text=rules.format("forward", 'iifname "wan"'))
    site.wan.send(site.sealed())
    assert site.received() == [hopped(inward())]


@pytest.mark.parametrize(("version", "field"), [(4, "ttl"), (6, "hlim")])
def test_an_error_never_quotes_a_decrypted_packet_in_clear(site, version, field):
    site.connect()
    site.router.addresses.add(PC[version][:-1] + "9", dev="vpn")  # which the policy allows
    site.router.routes.delete(THERE[version])
    doomed = inward(version=version, **{field: 1}) / b"a secret"

    site.wan.send(site.sealed(doomed))

    (error,) = site.opened()
    assert error.endswith(bytes(doomed))


def test_a_state_marks_the_packets_that_it_makes(site):
    site.connect(output_mark=5)
    site.router.rules.add(priority=10, fwmark=5, type="blackhole")
    site.lan.send(outward())
    site.wan.send(site.sealed())
    assert (site.drops(), [state.packets for state in site.states]) == ({"blackhole_rule": 2}, [1, 1])


def test_a_rekey_keeps_both_inbound_states_and_moves_the_outbound_when_told(site):
    site.connect()
    new = GCM | {"key": key(20, "new")}
    site.policies.replace(THERE[4], src=HERE[4], **TO_PEER, spi=OUT)
    site.states.add(IN + 1, **INBOUND | new)
    site.states.add(OUT + 1, **OUTBOUND | new)
    site.wan.send(association(IN + 1, REMOTE[4], LOCAL[4], new).encrypt(inward()), site.sealed())
    assert (len(site.received()), spis(site, outward())) == (2, [OUT])
    site.policies.replace(THERE[4], src=HERE[4], **TO_PEER)
    assert spis(site, outward()) == [OUT + 1]


def test_a_policy_asks_for_a_state_once_a_second(site):
    site.allow()
    site.ipsec("listen")
    for _ in range(2):
        site.lan.send(outward(), outward())
        (notice,) = site.ipsec("read_notices")
        assert isinstance(notice, Acquire)
        assert [*map(str, (notice.policy.dst, *notice[1:]))] == [THERE[4], PC[4], FAR[4], "17", "7", "7"]
        site.advance(1.1)


@pytest.mark.parametrize(
    "limits",
    [
        {"soft_packets": 2, "hard_packets": 4},
        {"soft_bytes": 56, "hard_bytes": 112},
        {"soft_seconds": 20, "hard_seconds": 40},
    ],
)
def test_each_limit_is_told_once_and_a_hard_one_stops_the_state(site, limits):
    site.connect(**limits)
    site.ipsec("listen")
    told = []
    for _ in range(6):
        site.lan.send(outward())
        site.wan.send(site.sealed())
        told.append([(notice.state.spi, notice.hard) for notice in site.ipsec("read_notices")])
        site.advance(10)
    assert told == [[], [], [(OUT, False), (IN, False)], [], [(OUT, True), (IN, True)], []]
    assert (site.drops(), [state.expired for state in site.states]) == ({"esp_expired": 4}, [True, True])


def test_a_sequence_number_never_wraps(site):
    site.connect(oseq=0xFFFF_FFFD)
    site.ipsec("listen")
    site.lan.send(*[outward()] * 4)
    assert [frame[ESP].seq for frame in site.wan.frames()] == [0xFFFF_FFFE, 0xFFFF_FFFF]
    assert site.ipsec("read_notices") == [Expire(site.states.find(OUT), hard) for hard in (False, True)]


def test_an_unknown_spi_waits_a_second_for_its_state(site):
    site.connect()
    site.states.flush()
    site.ipsec("hold_unknown", [])
    site.wan.send(site.sealed(), with_esp(b"\0\0\0\x09" + bytes(60)))
    site.advance(0.5)
    site.connect()
    assert (site.received(), site.drops()) == ([hopped(inward())], {})
    site.advance(0.6)
    assert site.drops() == {"esp_no_state": 1}
    for _ in range(3):
        site.wan.send(*[site.wan.frame(with_esp(bytes(range(60))))] * 200)
    assert site.drops() == {"esp_no_state": 1 + 600 - 512}


@pytest.fixture
def to_kernel(site):
    """Gives wan a twin. Returns what has come to that since the last call."""
    twin, routers = socket.socketpair(type=socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)

    def read():
        site.advance(0)
        packets = []
        with suppress(BlockingIOError):
            while True:
                packets.append(twin.recv(9999))
        return packets

    with twin, routers:
        site.engine.attach_twin("wan", routers.fileno())
        yield read


def test_the_kernels_own_esp_goes_to_the_twin_at_once(site, to_kernel):
    site.connect()
    theirs = with_esp(b"\0\0\0\x09" + bytes(1000))
    for kernels_own in (None, [9]):
        site.ipsec("hold_unknown", kernels_own)
        for packets in ([theirs], fragment(theirs, 600), fragment(theirs, 600)[::-1]):
            site.wan.send(*packets, site.sealed())
            assert sorted(to_kernel()) == sorted(map(site.wan.frame, packets))
            site.advance(3)
    assert (len(site.received()), site.drops()) == (6, {})


def test_the_kernel_is_shown_an_authentic_packet_from_a_peer_that_a_nat_has_moved(site, to_kernel):
    site.connect(encap_sport=4500, encap_dport=4500, owner="kernel")

    def from_port(port):
        return site.wan.frame(
            site.writer.tunnel_header / UDP(sport=port, dport=4500) / bytes(site.sealed()[ESP])
        )

    packets = [from_port(4500), from_port(7)[:-4] + b"fake", from_port(8), from_port(9)]
    for packet in packets:
        site.wan.send(packet)
    assert (to_kernel(), len(site.received())) == ([packets[2]], 3)


def test_a_keepalive_draws_no_answer(site):
    site.connect(encap_sport=4500, encap_dport=4500)
    site.wan.send(IP(src=REMOTE[4], dst=LOCAL[4]) / UDP(sport=4500, dport=4500) / b"\xff")
    assert (site.wan.raw(), site.drops(), site.router.stats().delivered) == ([], {}, 1)


def test_dscp_and_df_go_outward_and_congestion_comes_inward(site):
    site.connect()
    site.lan.send(outward(tos=0xBB, flags="DF"), outward(), outward(version=6, tc=0x21))
    assert {(f.tos, str(f[IP].flags), f.ttl) for f in site.wan.frames()} == {
        (0xBA, "DF", 64),
        (0, "", 64),
        (0x21, "DF", 64),
    }
    site.writer.tunnel_header.tos = 3
    site.wan.send(site.sealed(inward(tos=2)))
    assert site.received() == [hopped(inward(tos=3))]


@pytest.mark.parametrize(
    ("suite", "outer", "mtu"), [("gcm128", 4, 1446), ("gcm128", 6, 1426), ("cbc128-sha512", 4, 1422)]
)
def test_the_mtu_follows_the_cipher_and_the_route(site, suite, outer, mtu):
    site.connect(SUITES[suite], outer)
    site.lan.send(outward(mtu - 28, flags="DF"), outward(mtu - 27, flags="DF"))
    assert (len(site.opened()), site.lan.one()[ICMP].nexthopmtu) == (1, mtu)
    site.router.interfaces.set("wan", mtu=1500 - 64)
    site.lan.send(outward(1400, version=6))
    assert site.lan.one()[ICMPv6PacketTooBig].mtu == mtu - 64
    site.lan.send(outward(1400))
    assert [*map(bytes, defragment([*map(IP, site.opened())]))] == [hopped(outward(1400))]


def test_an_error_from_the_path_narrows_the_tunnel_for_ten_minutes(site):
    site.connect()
    site.lan.send(outward(1400, flags="DF"))
    quote = site.wan.raw()[0][14:42]
    site.wan.send(IP(src="192.0.2.2", dst=LOCAL[4]) / ICMP(type=3, code=4, nexthopmtu=1400) / quote)
    site.lan.send(outward(1400, flags="DF"))
    assert site.lan.one()[ICMP].nexthopmtu == 1346
    site.advance(601)
    assert spis(site, outward(1400, flags="DF")) == [OUT]


def test_a_packet_that_fills_its_buffer_is_moved_to_a_longer(site):
    for name in ("lan", "wan", "vpn"):
        site.router.interfaces.set(name, mtu=9000)
    site.connect()
    sizes = [1950, 1980, 2006, 2007, 8900]
    site.lan.send(*map(outward, sizes))
    assert site.opened() == [hopped(outward(size)) for size in sizes]


def test_a_route_to_the_peer_through_the_tunnel_is_a_loop(site):
    site.connect()
    site.router.routes.add(REMOTE[4], dev="vpn")
    site.lan.send(outward())
    assert site.drops() == {"tunnel_loop": 1}


@pytest.mark.parametrize("order", [1, -1])
def test_outer_fragments_are_reassembled(site, order):
    site.connect()
    site.wan.send(*fragment(site.sealed(inward(1472)), 600)[::order])
    site.connect(outer=6)
    body = bytes(site.sealed(inward(1472))[ESP])
    site.wan.send(
        *fragment6(IPv6(src=REMOTE[6], dst=LOCAL[6]) / IPv6ExtHdrFragment(nh=50) / body, 1280)[::order]
    )
    assert (site.received(), site.drops()) == ([hopped(inward(1472))] * 2, {})


def test_bad_outer_fragments_are_dropped_by_name(site):
    site.connect()
    first, second, _ = fragment(site.sealed(inward(1472)), 600)
    site.wan.send(first, second, second)
    assert site.drops() == {"bad_fragment": 3}
    site.wan.send(first)
    site.advance(3)
    assert site.drops() == {"bad_fragment": 3, "reassembly_failed": 1}


def test_a_tunnel_in_a_vrf_runs_over_its_devs(site):
    site.router.vrfs.add("red", table=10)
    red = site.plug("red0", "192.0.2.1/24", known=["192.0.2.2"], vrf="red")
    site.router.routes.add("default", via="192.0.2.2", vrf="red")
    site.router.interfaces.delete("vpn")
    site.connect()
    site.router.interfaces.add("vpn", type="xfrm", if_id=7, dev="red0")
    site.router.routes.add(THERE[4], dev="vpn")
    site.lan.send(outward())
    red.send(site.sealed())
    site.wan.send(site.sealed())
    assert (red.one()[ESP].spi, len(site.received()), site.drops()) == (OUT, 1, {"esp_no_state": 1})
