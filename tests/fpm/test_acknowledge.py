"""With `acknowledge`, zebra hears of each route whether it forwards."""

import struct

import pytest

from routelet._daemon.fpm.session import Session
from support.zebra import KERNEL, NumberedSite, add, answer, delete, frame, frames, message, nexthop

FOUR, SIX, HOP = "198.51.100.0/24", "2001:db8:99::/48", ("10.0.1.2", 2)


@pytest.fixture
def exchange(network):
    """Gives what the router replies to some data."""
    replies = []
    session = Session(network.engine.feed(), NumberedSite(network.engine, network.interfaces), replies.append)
    return lambda data: session.receive(data) and replies.pop()


def test_each_add_is_echoed_in_a_frame_of_its_own_and_nothing_else_is(exchange):
    adds = add(FOUR, HOP, onlink=True), add(SIX, ("2001:db8:1::2", 2), table=1001)
    malformed = frame(add("198.18.0.0/24", HOP), message(24, struct.pack("=I", 0)))
    data = (
        frames(nexthop(1, *HOP), add(SIX, (None, 2), protocol=KERNEL))
        + malformed
        + frame(delete(FOUR), *adds)
    )

    assert exchange(data[:-9]) == b""
    assert exchange(data[-9:]) == b"".join(answer(each, True) for each in adds)


@pytest.mark.parametrize("route", [add(FOUR, (None, 77)), add(FOUR, HOP, table=255)], ids=["device", "table"])
def test_a_refused_route_has_failed(exchange, route):
    assert exchange(frame(route)) == answer(route, False)


def test_a_route_succeeds_once_its_next_hop_arrives_unless_it_has_gone(exchange):
    kept, gone = add(FOUR, id=7), add("198.18.0.0/24", id=7)
    assert exchange(frames(kept, gone)) == answer(kept, False) + answer(gone, False)
    assert exchange(frames(delete("198.18.0.0/24"), nexthop(7, *HOP))) == answer(kept, True)
    assert exchange(frame(nexthop(7, "10.0.2.2", 3))) == b""
