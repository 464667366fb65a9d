"""Each suite against Scapy's, and the IVs and sequence numbers that keep them safe."""

import itertools

import pytest
from scapy.layers.inet import UDP
from scapy.layers.ipsec import ESP

from routelet._testbed import wait_until
from support.esp import GCM, IN, LOCAL, OUT, REMOTE, SUITES, Site, hopped, inward, outward

EACH_KIND = ["gcm128", "chacha", "cbc128-sha256", "ctr256-sha512"]


def exchange(site, sizes, versions=(4,)):
    for version in versions:
        site.lan.send(*(outward(size, version) for size in sizes))
        assert site.opened() == [hopped(outward(size, version)) for size in sizes]
        site.wan.send(*(site.sealed(inward(size, version)) for size in sizes))
        assert site.received() == [hopped(inward(size, version)) for size in sizes]
    assert site.drops() == {}


def test_every_suite_interoperates_both_ways(site):
    for suite in SUITES.values():
        site.connect(suite)
        exchange(site, [0, 1300])


@pytest.mark.parametrize("suite", EACH_KIND)
def test_any_length_is_padded(site, suite):
    site.connect(SUITES[suite])
    exchange(site, range(17))


@pytest.mark.parametrize("outer", [4, 6])
def test_either_family_runs_over_either(site, outer):
    site.connect(outer=outer)
    exchange(site, [0, 99], versions=(4, 6))


@pytest.mark.parametrize(("suite", "bits"), [("gcm128", 64), ("gcm128", 96), ("cbc128-sha256", 96)])
def test_a_short_icv_is_the_start_of_the_whole(site, suite, bits):
    site.connect(SUITES[suite], icv_bits=bits)
    cut = (128 - bits) // 8
    packet = site.sealed()
    packet[ESP].data, packet.len, packet.chksum = packet[ESP].data[:-cut], None, None
    site.wan.send(packet)
    assert site.received() == [hopped(inward())]
    site.lan.send(outward())
    sent = site.wan.one()[ESP].data
    site.reader.crypt_icv_size = 0
    same = site.reader.encrypt(type(outward())(hopped(outward())), iv=sent[: 8 if "gcm" in suite else 16])
    assert sent == same[ESP].data[:-cut]


@pytest.mark.parametrize("suite", EACH_KIND)
def test_extended_sequence_numbers_cross_32_bits(site, suite):
    site.connect(SUITES[suite], esn=True, oseq=(1 << 32) - 2, seq=(1 << 32) - 9)
    for site.reader.esn in (0, 1, 1):
        site.lan.send(outward())
        assert site.opened() == [hopped(outward())]
    for offset in (-2, 1, -1, 5, -1, -9):
        site.wan.send(site.sealed(sequence=(1 << 32) + offset))
    assert (len(site.received()), site.drops()) == (4, {"esp_replay": 2})
    assert (site.states.find(OUT).oseq, site.states.find(IN).seq) == ((1 << 32) + 1, (1 << 32) + 5)


def test_a_burst_may_mix_suites(site):
    writers = []
    for spi, name in enumerate(EACH_KIND, 300):
        site.connect(SUITES[name])
        site.states.add(spi, src=REMOTE[4], dst=LOCAL[4], if_id=7, **SUITES[name])
        site.writer.spi = spi
        writers.append(site.writer)
    packets = []
    for size, site.writer in zip(range(0, 640, 10), itertools.cycle(writers)):
        packets.append(site.sealed(inward(size)))
    site.wan.send(*packets)
    assert site.received() == [hopped(inward(size)) for size in range(0, 640, 10)]


def flows(site, count):
    template = bytearray(site.lan.frame(outward()))
    template[40:42] = bytes(2)  # no UDP checksum
    return [bytes(template[:34] + (port + 1).to_bytes(2) + template[36:]) for port in range(count)]


def numbers_and_ivs(frames, size=8):
    return [(int.from_bytes(frame[38:42]), frame[42 : 42 + size]) for frame in frames]


def test_workers_share_one_run_of_numbers_and_ivs():
    with Site(virtual=False, workers=2, handoff=True) as site:
        site.connect()
        wait_until(
            lambda: all(site.router.interfaces.find(name).carrier for name in ("lan", "wan")), "carrier"
        )
        wait_until(lambda: site.router.trace(bytes(outward()), iif="lan").frames, "the routes")
        sent = []

        def collect():
            sent.extend(frame for frame in iter(site.wan.port.receive, None) if frame[23] == 50)
            return len(sent)

        frames = flows(site, 250)
        for round in range(1, 9):
            site.lan.send(*frames)
            wait_until(lambda: collect() == 250 * round, "the packets")  # noqa: B023
        numbers, ivs = zip(*numbers_and_ivs(sent), strict=True)
        assert (sorted(numbers), len({*ivs})) == ([*range(1, 2001)], 2000)
        assert all(site.router.stats().worker_packets)


@pytest.mark.parametrize("suite", EACH_KIND)
def test_no_iv_repeats_after_reinstalling_a_key_or_starting_again(suite):
    ivs = []
    for _ in range(2):
        with Site() as site:  # with the same seed each time
            for _ in range(2):
                site.connect(SUITES[suite])
                site.lan.send(*flows(site, 50))
                numbers, more = zip(*numbers_and_ivs(site.wan.raw()), strict=True)
                assert numbers == (*range(1, 51),)
                ivs += more
                site.states.flush()
    assert len({*ivs}) == 200


def test_the_ivs_of_cbc_follow_no_counter(site):
    site.connect(SUITES["cbc128-sha1"])
    site.lan.send(*flows(site, 64))
    ivs = [iv for _, iv in numbers_and_ivs(site.wan.raw(), 16)]
    assert all(len({iv[place] for iv in ivs}) > 32 for place in range(16))


def test_a_trace_uses_no_key_and_no_number(site):
    site.connect()
    trace = site.router.trace(bytes(outward()), iif="lan")
    assert "into the tunnel vpn, with SPI 0x00001001" in str(trace)
    assert (trace.oif, trace.frames[0][42:78], trace.frames[0][-16:]) == (
        "vpn",
        bytes(8) + hopped(outward()),
        bytes(16),
    )
    packet = site.sealed()
    trace = site.router.trace(bytes(packet), iif="wan")
    assert (trace.oif, [step.spi for step in trace.steps if step.spi]) == ("lan", [IN])
    assert [(state.packets, state.seq, state.oseq) for state in site.states] == [(0, 0, 0)] * 2
    site.wan.send(packet)
    assert site.router.trace(bytes(packet), iif="wan").reason == "esp_replay"


@pytest.mark.parametrize("outer", [4, 6])
def test_esp_travels_in_udp(site, outer):
    site.connect(GCM, outer, encap_sport=4500, encap_dport=4501)
    site.lan.send(outward())
    sent = site.wan.one().payload
    udp = bytes(sent[UDP])
    assert (sent[UDP].sport, sent[UDP].dport, sent[UDP].len) == (4500, 4501, len(udp))
    checked = site.reader.tunnel_header / UDP(sport=4500, dport=4501) / udp[8:]
    assert udp[6:8] == (bytes(2) if outer == 4 else bytes(checked)[46:48])
    bare = type(sent)(bytes(site.reader.tunnel_header / ESP(udp[8:])))
    assert bytes(site.reader.decrypt(bare)) == hopped(outward())
    site.wan.send(site.writer.tunnel_header / UDP(sport=9, dport=4501) / bytes(site.sealed()[ESP]))
    assert site.received() == [hopped(inward())]
    site.wan.send(site.sealed())
    assert site.drops() == {"esp_no_state": 1}
