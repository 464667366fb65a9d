"""The decoder alone: framing, what it cannot express, and hostile input."""

import random
import struct
from ipaddress import ip_address, ip_network
from pathlib import Path

import pytest

from routelet._engine.fpm import Hop
from routelet._engine.fpm_decoder import decode
from routelet._protocol.batch import unpack_prefixes
from support import zebra
from support.zebra import add, attribute, delete, frame, frames, group, message, nexthop

RECORDINGS = sorted((Path(__file__).parent / "recordings").glob("*.fpm"))
ROUTE = add("10.1.0.0/16", ("10.0.1.2", 2))


def prefixes(decoded):
    return [str(prefix) for prefix, _ in unpack_prefixes(decoded.records)]


def test_routes_that_differ_only_in_prefix_share_a_target():
    routes = [add(f"10.{n}.0.0/{16 + n % 9}", id=1 + n % 2) for n in range(200)]
    decoded = decode(frames(*routes))
    assert [route.nexthop_id for route in decoded.routes] == [1, 2]
    assert decoded.uses == [100, 100]
    assert [*unpack_prefixes(decoded.records)] == [
        (ip_network(f"10.{n}.0.0/{16 + n % 9}"), n % 2) for n in range(200)
    ]


def test_thousands_of_targets_are_kept_apart():
    ids = [*range(1, 5001)] * 2
    decoded = decode(frames(*(add("2001:db8::/32", id=id) for id in ids)))
    assert len(decoded.routes) == 5000
    assert [decoded.routes[target].nexthop_id for _, target in unpack_prefixes(decoded.records)] == ids


def test_only_whole_frames_are_taken():
    first, second = frame(ROUTE), frame(delete("10.1.0.0/16"), ROUTE)
    for cut in range(len(second)):
        decoded = decode(first + second[:cut])
        assert (decoded.consumed, decoded.messages, decoded.error) == (len(first), 1, None)


def test_the_largest_frame_is_read():
    padding = attribute(99, bytes(0xFFFF - 4 - len(ROUTE) - 4 & ~3))
    assert prefixes(decode(frame(add("10.1.0.0/16", ("10.0.1.2", 2), extra=padding)))) == ["10.1.0.0/16"]


def test_weights_are_one_more_than_was_sent_and_may_have_sixteen_bits():
    decoded = decode(frames(group(9, {1: 1, 2: 65536}), add("::/0", ("fe80::1", 2, 256), (None, 3))))
    assert decoded.nexthops[0].members == ((1, 1), (2, 65536))
    assert decoded.routes[0].hops == (
        Hop(ip_address("fe80::1").packed, 2, 256, False, None),
        Hop(b"", 3, 1, False, None),
    )


def test_host_bits_are_cleared():
    sloppy = add("10.1.255.255/32", id=1).replace(b"\x02\x20", b"\x02\x11", 1)
    assert prefixes(decode(frame(sloppy))) == ["10.1.128.0/17"]


@pytest.mark.parametrize(
    ("name", "unsupported"),
    [
        ("mpls", message(24, struct.pack("=8BI", 28, 20, 0, 0, 254, 11, 0, 1, 0))),
        ("address_family", message(24, struct.pack("=8BI", 128, 32, 0, 0, 254, 11, 0, 1, 0))),
        ("evpn", message(28, bytes(12))),
        ("message_type", message(1000, b"")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_no_record_can_express_is_skipped_by_name(name, unsupported):
    decoded = decode(frames(unsupported, ROUTE))
    assert decoded.skipped == {name: 1}
    assert prefixes(decoded) == ["10.1.0.0/16"]


@pytest.mark.parametrize(
    "malformed",
    [
        pytest.param(ROUTE[:-4], id="cut message"),
        pytest.param(bytes(16), id="message of no length"),
        pytest.param(message(24, bytes(4)), id="cut header"),
        pytest.param(add("10.0.0.0/8", extra=struct.pack("=HH", 0, 4)), id="attribute of no length"),
        pytest.param(add("10.0.0.0/8", extra=struct.pack("=HH", 200, 4)), id="overlong attribute"),
        pytest.param(add("10.0.0.0/8", extra=attribute(5, b"\1\2\3")), id="short gateway"),
        pytest.param(add("10.0.0.0/8", extra=attribute(9, bytes(8))), id="path of no length"),
        pytest.param(message(24, struct.pack("=8BI", 2, 8, 0, 0, 254, 11, 0, 1, 0)), id="no destination"),
        pytest.param(ROUTE.replace(b"\x02\x10", b"\x02\x21", 1), id="prefix of 33 bits"),
        pytest.param(group(9, {}), id="empty group"),
    ],
)
def test_a_malformed_frame_is_dropped_whole(malformed):
    decoded = decode(frame(delete("10.9.0.0/16"), nexthop(1, None, 2), malformed) + frame(ROUTE))
    assert decoded.skipped == {"malformed": 1}
    assert (prefixes(decoded), decoded.nexthops, decoded.error) == (["10.1.0.0/16"], [], None)


@pytest.mark.parametrize(
    ("garbage", "error"),
    [(b"GET / HTTP/1.1", "not FPM"), (b"\1\1\0\0", "not FPM"), (b"\1\2\0\4", "dplane_fpm_nl")],
)
def test_a_stream_that_has_lost_its_framing_is_read_up_to_there(garbage, error):
    decoded = decode(frame(ROUTE) + garbage + frame(ROUTE))
    assert error in decoded.error
    assert (decoded.consumed, decoded.messages) == (len(frame(ROUTE)), 1)


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.stem)
def test_mutated_recordings_give_only_valid_records(recording):
    original, generator = recording.read_bytes(), random.Random(recording.name)
    for _ in range(300):
        data = zebra.mutated(original, generator)
        decoded = decode(data)
        targets = [target for _, target in unpack_prefixes(decoded.records)]  # raises on an invalid prefix
        assert decoded.consumed <= len(data)
        assert decoded.uses == [targets.count(target) for target in range(len(decoded.routes))]
        assert sum(decoded.uses) == len(targets)
