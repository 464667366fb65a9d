"""Hooks on a router in virtual time: verdicts, fallbacks, and changes while a packet is away."""

import attrs
import pytest
from scapy.layers.inet import TCP, UDP, IPOption_Router_Alert, fragment
from scapy.layers.inet6 import IPv6ExtHdrDestOpt, IPv6ExtHdrFragment, fragment6

from routelet import InUseError, InvalidError, LimitError, NotFoundError, Rule
from routelet.packet import Packet, udp
from support.families import FAMILIES, V4, V6, checksums_hold
from support.rig import Rig


@pytest.fixture
def net():
    """lan, wan with the far networks behind it, and alt, which has them in table 7."""
    with Rig() as rig:
        for number, name in enumerate(("lan", "wan", "alt"), 1):
            known = [family.address(number, 2) for family in FAMILIES]
            setattr(
                rig, name, rig.plug(name, *(f.interface(number) for f in FAMILIES), known=known, mtu=9000)
            )
        for family in FAMILIES:
            rig.router.routes.add(family.far_network, via=family.gateway)
            rig.router.routes.add(family.far_network, via=family.address(3, 2), table=7)
        yield rig


@pytest.fixture
def hook(net):
    net.router.rules.add(priority=100, hook="h", fallback="drop")
    with net.router.hooks.attach("h") as hook:
        yield hook


def caught(net, hook, packet):
    net.lan.send(packet)
    (packet,) = hook.read()
    return packet


def fates(net, name="h"):
    return {
        key: n for key, n in attrs.asdict(net.router.stats().hooks[name]).items() if n and key != "attached"
    }


def ports(peer):
    return [frame.sport for frame in peer.frames()]


def test_each_packet_gets_its_own_verdict_and_keeps_its_order(net, hook, ip):
    net.lan.send(*(ip.udp(sport=port) for port in range(1, 7)))
    assert not net.wan.frames()
    for packet in reversed(hook.read()):
        packet.resume() if packet.sport % 2 else packet.drop()
    assert [bytes(frame.payload) for frame in net.wan.frames()] == [
        bytes(ip.udp(sport=port, ttl=63)) for port in (1, 3, 5)
    ]
    assert (net.drops(), fates(net)) == ({"hook_verdict": 3}, {"dropped": 3, "resumed": 3})
    assert net.router.rules.find(hook="h").packets == 6


def test_a_batchs_verdict_is_for_the_packets_that_have_none(net, hook):
    net.lan.send(*(V4.udp(sport=port) for port in (1, 2, 3)))
    batch = hook.read()
    batch[1].drop()
    batch.resume()
    assert ports(net.wan) == [1, 3]
    with pytest.raises(InvalidError, match="has its verdict already"):
        batch[0].drop()


@pytest.mark.parametrize("kind", ["udp", "tcp", "echo", "gre"])
def test_a_packet_has_the_fields_of_a_parsed_one(net, hook, ip, kind):
    marks = {"tos": 0xB8, "flags": "DF"} if ip is V4 else {"tc": 0xB8, "fl": 0xABCDE}
    sent = {
        "udp": ip.udp(size=9000, **marks),
        "tcp": ip.header(ttl=9) / TCP(sport=5, dport=6, options=[("MSS", 1400)]) / b"data",
        "echo": ip.echo(ip.far),
        "gre": ip.header(**{"proto" if ip is V4 else "nh": 47}) / b"tunnelled",
    }[kind]
    net.router.interfaces.set("lan", fwmark=3)
    packet = caught(net, hook, sent)
    assert Packet(**{name: getattr(packet, name) for name in attrs.fields_dict(Packet)}) == Packet.parse(sent)
    assert (bytes(packet), packet.iif, packet.fwmark) == (bytes(sent), "lan", 3)


def test_a_marked_packet_meets_only_the_later_rules(net, hook, ip):
    net.router.rules.add(priority=50, fwmark=1, type="blackhole")
    net.router.rules.add(priority=200, fwmark=1, table=7)
    caught(net, hook, ip.udp()).mark(1)
    assert (ports(net.alt), ports(net.wan)) == ([1000], [])


def test_a_rewrite_changes_the_named_fields_and_keeps_the_rest(net, hook, ip):
    def segment(dst, dport, payload, ttl):
        header = ip.header(
            dst, ttl=ttl, **({"id": 77, "options": IPOption_Router_Alert()} if ip is V4 else {})
        )
        header = header if ip is V4 else header / IPv6ExtHdrDestOpt()
        return header / TCP(seq=1234, flags="PA", dport=dport, options=[("MSS", 1400)]) / payload

    caught(net, hook, segment(ip.far, 80, b"old", 64)).rewrite(
        dst=ip.address(3, 2), dport=8080, payload=b"longer", ttl=9
    )
    assert bytes(net.alt.one().payload) == bytes(segment(ip.address(3, 2), 8080, b"longer", 8))


def test_rewriting_a_fragment_keeps_the_datagrams_checksum_right(net, hook, ip):
    def pieces(dst, ttl):
        if ip is V4:
            return fragment(ip.udp(dst, size=2000, ttl=ttl), 1200)
        return fragment6(ip.header(dst, ttl=ttl) / IPv6ExtHdrFragment(id=1) / UDP() / bytes(2000), 1280)

    net.lan.send(*pieces(ip.far, 64))
    first, second = hook.read()
    assert first.fragment
    assert second.dport is None
    with pytest.raises(InvalidError, match="payload: cannot change in a fragment"):
        first.rewrite(payload=b"")
    for packet in (first, second):
        packet.rewrite(dst=ip.gateway)
    assert [bytes(frame.payload) for frame in net.wan.frames()] == [*map(bytes, pieces(ip.gateway, 63))]


def test_whole_bytes_get_their_checksums_and_may_change_family(net, hook, ip):
    other = V6 if ip is V4 else V4
    replacement = other.udp(size=99, **({"chksum": 1} if other is V4 else {}))
    replacement[UDP].chksum = 1
    caught(net, hook, ip.udp()).rewrite(replacement)
    frame = net.wan.one()
    assert (frame.payload.dst, checksums_hold(frame)) == (other.far, True)


@pytest.mark.parametrize("urpf", ["off", "strict"])
@pytest.mark.parametrize("second_hook", [False, True])
def test_a_hook_may_give_a_packet_the_routers_own_source_as_a_nat_does(net, hook, ip, urpf, second_hook):
    net.router.interfaces.set("lan", urpf=urpf)
    if second_hook:
        net.router.rules.add(priority=200, hook="h")
    caught(net, hook, ip.udp()).rewrite(src=ip.address(2, 1))
    if second_hook:
        (again,) = hook.read()
        again.resume()
    assert (net.wan.one().payload.src, net.drops()) == (ip.address(2, 1), {})


def test_a_packet_that_comes_with_the_routers_own_source_never_reaches_a_hook(net, hook):
    net.lan.send(V4.udp(src=V4.address(2, 1)))
    assert (len(hook.read()), net.drops()) == (0, {"martian_source": 1})


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"src": "127.0.0.1"}, "martian_source"),
        ({"ttl": 1}, "ttl_expired"),
        ({"dst": V4.router}, "port_unreachable"),
    ],
)
def test_a_rewritten_packet_is_judged_afresh(net, hook, fields, reason):
    caught(net, hook, V4.udp()).rewrite(**fields)
    assert (net.wan.frames(), net.drops()) == ([], {reason: 1})


@pytest.mark.parametrize(
    ("verdict", "error"),
    [
        (lambda p: p.rewrite(dst=V6.far), "dst: .* not of the packet's family"),
        (lambda p: p.rewrite(dprot=1), "did you mean dport"),
        (lambda p: p.rewrite(icmp_type=1), "icmp_type: this packet has no such field"),
        (lambda p: p.rewrite(payload=bytes(10_000)), "at most 9500 bytes"),
        (lambda p: p.rewrite(b"junk"), "is not an IP packet"),
        (lambda p: p.rewrite(bytes(p) + b"x"), "has 29 bytes, but its header says 28"),
        (lambda p: p.mark(-1), "fwmark: -1 is not between"),
        (lambda p: p.send("eth9"), "dev: there is no interface eth9"),
    ],
)
def test_a_refused_verdict_leaves_the_packet_waiting(net, hook, verdict, error):
    packet = caught(net, hook, V4.udp())
    with pytest.raises((InvalidError, NotFoundError), match=error):
        verdict(packet)
    packet.resume()
    assert ports(net.wan) == [1000]


def test_a_packet_is_sent_past_the_rules_to_a_gateway_or_its_routes(net, hook, ip):
    net.router.rules.add(priority=200, type="blackhole")
    caught(net, hook, ip.udp()).send("alt", via=ip.address(3, 2))
    assert bytes(net.alt.one().payload) == bytes(ip.udp(ttl=63))
    caught(net, hook, ip.udp()).send("wan", sport=7)
    assert ports(net.wan) == [7]


@pytest.mark.parametrize(("address", "asked"), [("192.0.2.5/30", "192.0.2.6"), ("192.0.2.5/24", V4.far)])
def test_with_no_route_a_packet_is_sent_to_the_only_peer_or_on_the_link(net, hook, address, asked):
    link = net.plug("link", address)
    net.lan.send(V4.udp())
    hook.read().send("link")
    (solicitation,) = link.solicitations()
    assert V4.asked_for(solicitation) == asked
    link.send(V4.answer(solicitation, link.mac))
    assert ports(link) == [1000]


def test_a_reply_reaches_the_sender_and_no_hook(net, hook, ip):
    caught(net, hook, ip.udp()).reply(b"answer")
    frame = net.lan.one()
    assert Packet.parse(frame.payload) == udp(src=ip.far, dst=ip.host, sport=9, dport=1000, payload=b"answer")
    assert checksums_hold(frame)
    caught(net, hook, ip.echo(ip.far)).reply()
    assert ip.icmp(net.lan.one()) == (0 if ip is V4 else 129, 0)
    caught(net, hook, ip.header() / TCP()).reply(packet=ip.header(ip.host, ip.far) / TCP(flags="RA"))
    assert net.lan.one()[TCP].flags == "RA"
    assert (len(hook.read()), net.wan.frames(), net.drops(), fates(net)) == (0, [], {}, {"replied": 3})


def test_a_packet_meets_each_hook_rule_once(net, hook):
    net.router.rules.add(priority=100, iif="lan", hook="h")
    caught(net, hook, V4.udp()).resume()
    hook.read().resume()
    assert (len(hook.read()), ports(net.wan), fates(net)) == (0, [1000], {"resumed": 2})


def test_a_source_that_fails_the_reverse_path_check_reaches_no_hook(net, hook):
    net.router.interfaces.set("lan", urpf="strict")
    net.lan.send(V4.udp(src=V4.far), V4.udp())
    hook.read().resume()
    assert (net.drops(), ports(net.wan), fates(net)) == ({"urpf": 1}, [1000], {"resumed": 1})


@pytest.mark.parametrize("fallback", ["resume", "drop", None])
@pytest.mark.parametrize("cause", ["absent", "left", "undecided", "late", "late and unread"])
def test_a_packet_with_no_verdict_gets_the_fallback(net, cause, fallback):
    net.router.rules.add(priority=100, hook="h", fallback=fallback)
    hook = cause != "absent" and net.router.hooks.attach("h", deadline=2)
    net.lan.send(V4.udp())
    if cause == "left":
        hook.close()
    elif cause == "undecided":
        (packet,), _ = hook.read(), hook.read()
        with pytest.raises(InvalidError, match="got the rule's fallback"):
            packet.drop()
    elif hook:
        batch = cause == "late" and hook.read()
        net.advance(1.99)
        assert not fates(net)
        net.advance(0.02)
        (batch or hook.read()).drop()
    fate = "absent" if cause == "left" else cause.split()[0]
    outcome = ([1000], {}) if fallback == "resume" else ([], {f"hook_{fate}": 1})
    assert (ports(net.wan), net.drops(), fates(net)) == (*outcome, {fate: 1})


@pytest.mark.parametrize("fallback", ["resume", "drop"])
def test_a_full_queue_gives_the_fallback_and_then_empties_in_order(net, fallback):
    net.router.rules.add(priority=100, hook="h", fallback=fallback)
    frame = net.lan.frame(V4.udp(size=8000))
    with net.router.hooks.attach("h", timeout=0) as hook:
        for _ in range(3):  # so that the queue wraps around
            passed, seen = 0, []
            for number in range(600):
                net.lan.send(frame[:-2] + number.to_bytes(2))
                passed += len(net.wan.raw())
            for batch in hook:
                seen += [int.from_bytes(packet.payload[-2:]) for packet in batch]
                batch.drop()
            assert seen == [*range(len(seen))]
            assert 500 < len(seen) < 600
            assert passed == (600 - len(seen) if fallback == "resume" else 0)
    full = 3 * (600 - len(seen))
    assert fates(net) == {"dropped": 3 * len(seen), "full": full}
    assert net.drops().get("hook_full") == (full if fallback == "drop" else None)


def test_more_packets_can_wait_than_there_are_buffers(net, hook):
    burst = [net.lan.frame(V4.udp())] * 100
    for _ in range(200):
        net.lan.send(*burst)
    assert not net.drops()
    hook.close()
    net.advance(0)
    assert net.drops() == {"hook_absent": 20_000}


@pytest.mark.parametrize(
    "rules",
    [
        [Rule(priority=10, type="blackhole"), Rule(priority=100, hook="h"), Rule(priority=101, table=7)],
        [Rule(priority=99, type="blackhole"), Rule(priority=100, table=7)],
    ],
    ids=["replaced", "deleted"],
)
def test_a_packet_resumes_in_the_rules_as_they_are_by_then(net, hook, rules):
    packet = caught(net, hook, V4.udp())
    net.router.rules.sync(rules)
    packet.resume()
    assert (ports(net.alt), len(hook.read())) == ([1000], 0)


def test_a_packet_whose_interface_has_gone_is_dropped(net, hook):
    packet = caught(net, hook, V4.udp())
    net.router.interfaces.delete("lan")
    packet.resume()
    assert net.drops() == {"no_interface": 1}


def test_a_trace_ends_at_the_hook_and_hands_over_nothing(net, hook):
    trace = net.router.trace(V4.udp(), iif="lan")
    assert (trace.verdict, trace.rule.hook, trace.oif, trace.route) == ("hook", "h", None, None)
    assert str(trace).endswith(
        "hook h fallback drop: took the packet\nhand to hook h, or drop if it gives no verdict"
    )
    assert (len(hook.read()), fates(net)) == (0, {})
    assert net.router.trace(V4.udp(src=V4.router)).oif == "wan"


def test_iteration_ends_when_the_timeout_passes_with_no_packet(net):
    with net.router.hooks.attach("h", timeout=5) as hook:
        assert [*hook] == []
    assert net.clock.seconds == 5


def test_a_hook_has_one_client_and_its_name_is_freed_afterwards(net):
    for number in range(70):
        with net.router.hooks.attach(f"h{number}"), pytest.raises(InUseError, match="has a client already"):
            net.router.hooks.attach(f"h{number}")
    with pytest.raises(LimitError, match="at most 64 hooks"):
        net.router.rules.sync([Rule(priority=number, hook=f"h{number}") for number in range(1, 66)])
    assert net.router.stats().hooks == {}


@pytest.mark.parametrize(
    "reply",
    [(b"", []), (b"\x09", []), (b"\x02", [(1, 0, 0, b"", b"")]), (b"\x02", [(0, 0, 0, b"x", b"")]), 7],
)
def test_a_malformed_reply_is_refused(net, hook, reply):
    packet = caught(net, hook, V4.udp())
    with pytest.raises(InvalidError, match="verdict"):
        hook._stream.exchange(reply, 0)
    packet.resume()
    assert ports(net.wan) == [1000]
