"""Requests that would take far more memory than their size."""

import random
from contextlib import suppress

import msgspec
import pytest

from routelet import InvalidError, LimitError, Router
from routelet._protocol import limits
from support.api import serving

SIZES = [0, 1, 2, 4, 8, 15, 16, 31, 32, 255, 256, 65_536]


def random_value(rng, depth=2):
    """And how many values it is."""
    size = rng.choice(SIZES)
    if not depth or rng.random() < 0.2:
        number = rng.choice([1, -1]) * rng.getrandbits(rng.randrange(1, 63))
        return rng.choice(
            [None, True, number, 0.5, "x" * size, bytes(size), msgspec.msgpack.Ext(1, bytes(size))]
        ), 1
    items = [random_value(rng, depth - 1) for _ in range(size % 18)]
    count = 1 + sum(count for _, count in items)
    values = [value for value, _ in items]
    return rng.choice([(values, count), (dict(enumerate(values)), count + len(items))])


def test_values_are_counted_exactly_in_every_format(monkeypatch):
    rng = random.Random(0)
    wide = [([0] * 70_000, 70_001), (dict.fromkeys(range(70_000)), 140_001)]
    for value, count in [*wide, *(random_value(rng) for _ in range(300))]:
        body = msgspec.msgpack.encode([value, [None]])
        monkeypatch.setattr(limits, "MAX_VALUES", count + 3)
        limits.check_request(body)
        monkeypatch.setattr(limits, "MAX_VALUES", count + 2)
        with pytest.raises(LimitError):
            limits.check_request(body)


def test_random_bytes_are_passed_or_refused():
    rng, passed = random.Random(0), 0
    for _ in range(5000):
        with suppress(InvalidError, LimitError):
            limits.check_request(rng.randbytes(rng.randrange(20)))
            passed += 1
    assert 0 < passed < 5000


@pytest.mark.parametrize(
    "body",
    [
        b"\xdd\0\x40\0\0" + b"\x80" * (4 << 20),
        b"\xdd\0\x10\0\0" + b"\x80" * (1 << 20),
        b"\xdf\xff\xff\xff\xff",
    ],
    ids=["values", "maps", "only announced"],
)
def test_a_request_beyond_the_limits_is_refused_unread_and_the_connection_goes_on(lab, monkeypatch, body):
    with serving(lab.router("r")._backend) as socket, Router.connect(socket) as r:
        with monkeypatch.context() as forged:
            encode = msgspec.msgpack.encode
            forged.setattr(msgspec.msgpack, "encode", lambda m: body if m[1] == "stats" else encode(m))
            with pytest.raises(LimitError, match="at most 4,000,000 values, and 1,000,000 maps and arrays"):
                r.stats()
        assert r.stats().forwarded == 0
