"""States and policies by the API, the command line and the configuration, and that no key comes back."""

import logging

import pytest
from scapy.layers.ipsec import ESP

from routelet import ExistsError, InvalidError, NotFoundError, XfrmPolicy, XfrmState
from routelet._daemon.metrics.families import exposition
from routelet._protocol import Change
from routelet.config import loads
from routelet.config._check import check
from routelet.packet import udp
from support.configured import Box
from support.esp import GCM, IN, LOCAL, OUT, REMOTE, SUITES, Site, key, outward

KEY = GCM["key"]
HEX = f"0x{KEY.hex()}"
ENDS = {"src": LOCAL[4], "dst": REMOTE[4], "if_id": 7}
ID = "src 192.0.2.1 dst 198.51.100.7 proto esp spi 0x1001"
STATE = f"xfrm state add {ID} mode tunnel if_id 7"
AEAD = "aead 'rfc4106(gcm(aes))'"


def assert_no_key(*things):
    for text in (how(thing) for thing in things for how in (str, repr)):
        assert KEY.hex()[4:12] not in text.lower()
        assert repr(KEY)[6:-6] not in text


def numbers(site):
    site.lan.send(outward())
    return [frame[ESP].seq for frame in site.wan.frames()]


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        (
            {"key": KEY[:16]},
            "key: has 16 bytes, and rfc4106(gcm(aes)) takes 20, 28 or 36, of which the last 4",
        ),
        ({"key": KEY.hex()}, "key: is bytes, or 0x and"),
        ({"key": None}, "key: is required"),
        ({"aead": "des"}, "aead: 'des' is not one of rfc4106"),
        ({"aead": HEX}, "aead: cannot be what was given"),
        ({"icv_bits": KEY}, "icv_bits: cannot be what was given"),
        ({"icv_bits": 32}, "icv_bits: rfc4106(gcm(aes)) takes 64, 96 or 128"),
        ({"aead": None, "enc": "rfc3686(ctr(aes))"}, "auth: a state needs an aead, or both"),
        ({"aead": None, **SUITES["cbc128-sha256"], "auth_key": KEY}, "auth_key: has 20 bytes"),
        ({"auth_key": KEY}, "auth_key: does not go with an aead"),
        ({"dst": "2001:db8::9"}, "dst: a tunnel cannot run"),
        ({"encap_sport": 4500}, "encap_dport: "),
        ({"oseq": 1 << 32}, "oseq: has more than 32 bits"),
    ],
)
def test_a_bad_state_is_refused_by_field_without_its_key(site, fields, error):
    with pytest.raises(InvalidError) as caught:
        site.states.add(OUT, **ENDS | GCM | fields)
    assert str(caught.value).startswith(error)
    assert_no_key(caught.value)
    assert site.states.list() == []


def test_no_answer_has_a_key(site):
    given = XfrmState(spi=OUT, **ENDS | GCM)
    site.allow()
    with site.router.events() as events:
        site.states.add(given)
        event = next(iter(events))
    found, trace = site.states.find(given), site.router.trace(bytes(outward()), iif="lan")
    assert (event.value, found.key, event.value.key) == (found, None, None)
    metrics = exposition(site.engine, site.engine.status).decode()
    assert (
        'xfrm_state_packets_total{dst="198.51.100.7",if_id="7",spi="0x00001001",src="192.0.2.1"} 0' in metrics
    )
    assert_no_key(
        given, given.to_dict(), Change("add", "xfrm_states", [given]), event.to_dict(), trace, metrics
    )
    assert_no_key(site.states, site.router.status())
    with pytest.raises(InvalidError, match="key: cannot be searched by"):
        site.states.find(key=KEY)
    with pytest.raises(ExistsError, match="spi: a state to"):
        site.states.add(given)
    site.states.delete(given)
    with pytest.raises(NotFoundError) as caught:
        site.states.delete(given)
    assert_no_key(caught.value)


def test_the_same_keys_carry_on_and_new_ones_start_afresh(site):
    site.connect()
    assert numbers(site) == [1]
    site.states.replace(OUT, **ENDS | GCM, hard_packets=9)
    assert numbers(site) == [2]
    site.states.replace(OUT, **ENDS | GCM | {"key": key(20, "new")})
    assert numbers(site) == [1]


def test_the_kernels_state_carries_on_when_it_is_deleted_to_be_moved(site):
    site.allow()
    site.states.add(OUT, **ENDS | GCM, owner="kernel")
    assert numbers(site) == [1]
    site.states.delete(OUT, owner="kernel")
    site.states.add(OUT, **ENDS | GCM | {"dst": "198.51.100.8"}, owner="kernel")
    site.allow(tmpl_dst="198.51.100.8")
    assert numbers(site) == [2]


def test_a_refused_or_reverted_transaction_leaves_the_states_where_they_had_got_to(site):
    site.connect()
    packet = site.sealed()
    site.wan.send(packet)
    assert numbers(site) == [1]
    with pytest.raises(NotFoundError), site.router.transaction() as tx:  # noqa: PT012
        tx.xfrm.states.replace(OUT, **ENDS | GCM, oseq=99)
        tx.interfaces.delete("absent")
    with site.router.transaction(confirm_within=5) as tx:
        tx.xfrm.states.flush()
        tx.xfrm.policies.flush()
        tx.xfrm.states.add(9, **ENDS | GCM)
    site.advance(6)
    site.wan.send(packet)
    assert (numbers(site), site.drops(), {state.spi for state in site.states}) == (
        [2],
        {"esp_replay": 1},
        {OUT, IN},
    )


def test_taking_a_policy_away_spares_a_narrower_one_for_the_same_networks(site):
    wide = XfrmPolicy(dst="10.2.0.0/16", src="10.0.0.0/24", dir="out", if_id=7, action="block")
    site.policies.add(wide, ipproto="tcp", dport=23)
    with site.router.transaction(confirm_within=5) as tx:
        tx.xfrm.policies.add(wide)
    site.advance(6)
    assert [policy.dport for policy in site.policies] == [23]
    site.policies.add(wide)
    site.policies.delete(wide)
    assert [policy.dport for policy in site.policies] == [23]


def test_an_if_id_that_no_interface_has_draws_a_warning(site):
    site.connect()
    site.states.add(9, **ENDS | GCM | {"if_id": 8})
    site.allow(if_id=9)
    warned = [each.partition(",")[0] for each in site.router.status().warnings if "if_id" in each]
    assert warned == ["no xfrm interface has if_id 8", "no xfrm interface has if_id 9"]
    (warning,) = check(
        loads('version = 1\n[[xfrm_policies]]\nsrc = "::/0"\ndst = "::/0"\ndir = "in"\nif_id = 9')
    )
    assert "no xfrm interface has if_id 9" in warning


def test_only_the_kernels_template_may_lack_an_address(site):
    with pytest.raises(InvalidError, match=r"tmpl_src: 0\.0\.0\.0 is not a unicast address"):
        site.allow(tmpl_src="0.0.0.0")


def test_states_stop_when_they_are_handed_over_and_carry_on_after(site):
    site.connect()
    old = site.sealed()
    site.wan.send(old)
    site.lan.send(outward())
    first = site.wan.one()[ESP]
    content = site.ipsec("hand_over", None)
    site.wan.send(site.sealed())
    assert (numbers(site), site.drops()) == ([], {"starting": 2})
    with Site() as successor:
        successor.ipsec("resume", successor.engine._core.state, content)
        successor.allow()
        successor.wan.send(old, site.sealed())
        assert (len(successor.received()), successor.drops()) == (1, {"esp_replay": 1})
        successor.lan.send(outward())
        second = successor.wan.one()[ESP]
    assert second.seq == 2
    assert abs(int.from_bytes(second.data[:8]) - int.from_bytes(first.data[:8])) > 1 << 20


def test_a_configuration_has_the_policies_and_leaves_the_states_alone(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    box = Box(tmp_path)
    r = box.start("version = 1\n")
    try:
        r.interfaces.add("vpn", type="xfrm", if_id=7)
        r.xfrm.states.add(OUT, **ENDS | GCM)
        r.xfrm.policies.add("::/0", src="::/0", dir="out", if_id=7, tmpl_src=LOCAL[4], tmpl_dst=REMOTE[4])
        assert "no xfrm state is saved" in r.config.save().warnings[0]
        assert "[[xfrm_policies]]" in box.file.read_text()
        r.config.apply(text="version = 1\n", prune=True)
        assert (len(r.xfrm.states), len(r.xfrm.policies)) == (1, 0)
        r.config.rollback()
        assert (len(r.xfrm.states), len(r.xfrm.policies)) == (1, 1)
        assert_no_key(caplog.text, *(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()))
    finally:
        box.close()


def test_the_commands_take_the_words_of_ip(cli, router):
    cli(
        "link add vpn type xfrm if_id 7",
        "route add 10.2.0.0/16 dev vpn",
        "route add 198.51.100.7 via 192.0.2.2",
        f"{STATE} reqid 3 {AEAD} {HEX} 128 flag esn af-unspec replay-oseq 5 replay-oseq-hi 1 "
        "encap espinudp 4500 4501 0.0.0.0 limit byte-hard 9000 sel src 0.0.0.0/0 dst 0.0.0.0/0",
        "xfrm policy add dst 10.2.0.0/16 proto udp dport 53 dir out "
        "tmpl src 192.0.2.1 dst 198.51.100.7 proto esp reqid 3 mode tunnel if_id 7",
    )
    assert router.trace(udp(src="10.0.0.2", dst="10.2.0.9", dport=53), iif="eth0").oif == "vpn"
    assert cli("xfrm state") == [
        "src 192.0.2.1 dst 198.51.100.7 proto esp spi 0x00001001 reqid 3 mode tunnel if_id 7 "
        "replay-window 64 flag esn aead rfc4106(gcm(aes)) KEY 128 encap espinudp 4500 4501 0.0.0.0 "
        "limit byte-hard 9000 owner api: packets 0 bytes 0 replayed 0 failed 0 seq 0 oseq 4294967301"
    ]
    assert "key" not in cli.json("xfrm state list")[0]
    (line,) = cli("xfrm policy list dir out")
    cli("xfrm policy delete dst 10.2.0.0/16 proto udp dport 53 dir out if_id 7", f"xfrm state delete {ID}")
    assert cli("xfrm state list") == cli("xfrm policy list") == []
    assert cli(f"xfrm policy add {line}", "xfrm policy") == [line]
    cli(f"{STATE} enc aes 0x{key(16).hex()} auth sha256 0x{key(32).hex()}")
    assert router.xfrm.states.find(OUT).icv_bits == 96


@pytest.mark.parametrize(
    ("words", "status", "error"),
    [
        (f"{STATE} aead {HEX} 128", 2, "aead needs an algorithm's name"),
        (f"{STATE} {AEAD} {HEX}", 2, "the key needs the ICV's length"),
        (f"{STATE} {AEAD} {HEX} 128 {HEX}", 2, "unknown word '...'"),
        (f"{STATE} {AEAD} {HEX[:4]} {HEX[4:]} 128", 2, "unknown word '128'"),
        (f"{STATE} {AEAD} {HEX}0 128", 1, "key: is bytes"),
        (f"{STATE} {AEAD} 128 {HEX}", 1, "key: is bytes"),
        (f"{STATE} enc {HEX} aes", 2, "enc needs an algorithm's name"),
        (f"{STATE} enc {HEX[2:]} aes", 1, "enc: cannot be what was given"),
        (f"{STATE} {AEAD} {HEX} 128 sel src 10.0.0.0/8", 2, "a state's `sel` is not supported"),
        (f"xfrm state add {ID} if_id 7 {AEAD} {HEX} 128", 2, "a state needs `mode tunnel`"),
        (f"xfrm state add {ID} mode transport", 2, "'mode transport' is not supported"),
        (f"xfrm state delete {ID} {HEX}", 2, "unknown word '...'"),
        ("xfrm policy add dir out", 2, "a policy needs `if_id N`"),
    ],
)
def test_a_bad_command_says_why_without_its_key(cli, words, status, error):
    line = cli.fails(words, status)
    assert line.startswith(error)
    assert_no_key(line)


def test_a_key_that_has_wrapped_to_its_own_line_is_not_repeated(cli, tmp_path):
    (tmp_path / "keys").write_text(f"{HEX} 128\n")
    assert "keys:1: unknown command '...'" in cli.fails("batch keys")


def test_a_labs_trace_follows_a_packet_through_the_tunnel(lab):
    a, b, pc, far = lab.router("a"), lab.router("b"), lab.host("pc"), lab.host("far")
    lab.link(pc.at("eth0", "10.1.0.2/24"), a.at("lan", "10.1.0.1/24"))
    lab.link(a.at("wan", "192.0.2.1/24"), b.at("wan", "192.0.2.2/24"))
    lab.link(b.at("lan", "10.2.0.1/24"), far.at("eth0", "10.2.0.2/24"))
    for router, way in (a, "out"), (b, "fwd"):
        router.interfaces.add("vpn", type="xfrm", if_id=7)
        router.xfrm.states.add(OUT, src="192.0.2.1", dst="192.0.2.2", if_id=7, **GCM)
        router.xfrm.policies.add(
            "10.2.0.0/24", src="10.1.0.0/24", dir=way, if_id=7, tmpl_src="192.0.2.1", tmpl_dst="192.0.2.2"
        )
    a.routes.add("10.2.0.0/24", dev="vpn")
    journey = lab.trace(pc, udp(dst="10.2.0.2"))
    assert (journey.verdict, [hop.node for hop in journey.hops]) == ("received", [pc, a, b, far])

    # The way back has the same SPI and the sender's key, which must not hide that this way has another.
    b.xfrm.states.add(OUT, src="192.0.2.2", dst="192.0.2.1", if_id=7, **GCM)
    b.xfrm.states.replace(OUT, src="192.0.2.1", dst="192.0.2.2", if_id=7, **GCM | {"key": b"k" * 20})
    journey = lab.trace(pc, udp(dst="10.2.0.2"))
    assert (journey.reason, journey.path) == ("esp_integrity", ["pc", "a", "b"])
    assert not pc.ping("10.2.0.2")
    assert b.stats().drops["esp_integrity"] == 1


def test_linuxs_xfrm_interface_is_imported(cli, tmp_path):
    (tmp_path / "addr").write_text(
        "7: vpn@NONE: <NOARP,UP,LOWER_UP> mtu 1400 qdisc noqueue state UNKNOWN group default qlen 1000\n"
        "    link/none  promiscuity 0  allmulti 0 minmtu 68 maxmtu 65535\n"
        "    xfrm if_id 0x2a numtxqueues 1 numrxqueues 1 gso_max_size 65536\n"
        "    inet 10.255.0.1/30 scope global vpn\n"
    )
    (vpn,) = loads("\n".join(cli("config import addr"))).interfaces
    assert (vpn.type, vpn.if_id, vpn.mtu) == ("xfrm", 42, 1400)
