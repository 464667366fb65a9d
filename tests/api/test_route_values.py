"""Routes that differ only in their prefix are checked once, which must never show."""

import random
from ipaddress import ip_network

import pytest

from routelet import InvalidError, Route


@pytest.mark.parametrize(
    ("dst", "fields", "complaint"),
    [
        ("2001:db8::/32", {}, "cannot have an IPv4 gateway"),
        ("192.0.2.1/24", {}, "host bits"),
        ("192.0.2.0/33", {}, "not a prefix"),
        ("192.0.2.0/24", {"metric": True}, "not a whole number"),
        ("192.0.2.0/24", {"metric": [1]}, "not a whole number"),
        ("192.0.2.0/24", {"prefsrc": "2001:db8::1"}, "same family as 192.0.2.0/24"),
    ],
)
def test_a_bad_route_is_refused_after_a_good_one_like_it(dst, fields, complaint):
    good = {"via": "10.0.0.1", "metric": 1}
    assert Route("198.51.100.0/24", **good).metric == 1
    with pytest.raises(InvalidError, match=complaint):
        Route(dst, **good | fields)


def test_a_prefix_is_read_as_ipaddress_reads_it():
    rng = random.Random(0)
    for _ in range(3000):
        letters = [
            *rng.choice(["10.20.0.0/16", "2001:db8::/32", "::ffff:1.2.3.0/120", "1:2:3:4:5:6:7:0/128"])
        ]
        letters[(at := rng.randrange(len(letters))) : at + rng.randrange(2)] = rng.choice("019f.:/\0")
        written = "".join(letters)
        try:
            expected = ip_network(written)
        except ValueError:
            with pytest.raises(InvalidError):
                Route(written, type="blackhole")
        else:
            assert Route(written, type="blackhole").dst == expected
