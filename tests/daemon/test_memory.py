"""A process that really has no more memory."""

import re
import resource
from ipaddress import ip_address
from pathlib import Path

import pytest

from routelet import LimitError, Neighbour, Route
from routelet._protocol import Change, RouteBatch
from routelet._protocol.batch import RECORD
from routelet.packet import udp

CONFIG = """
[tables.main]
engine = "trie256"

[interfaces.lan]
port = "vdev:net_null0,no-rx=1"
addresses = ["10.0.0.1/24", "2001:db8::1/64"]
"""
SPARE = 24 << 20


def confine(pid, spare):
    used = int(re.search(r"VmData:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10
    resource.prlimit(pid, resource.RLIMIT_DATA, (used + spare, resource.RLIM_INFINITY))


def scattered_hosts(count):
    """Each needs table nodes of its own, so a small message asks for much memory."""
    records = (
        RECORD.pack(b"\x3f\xff" + number.to_bytes(2) + bytes(12), 6, 128, 0) for number in range(count)
    )
    return RouteBatch((Route(dst="3fff::/128", type="blackhole"),), b"".join(records))


def test_a_transaction_that_does_not_fit_is_refused_whole_and_the_router_goes_on(daemons):
    daemon = daemons.start(CONFIG)
    with daemons.connect() as router:
        router.neighbours.add("10.0.0.2", dev="lan", lladdr="02:00:00:00:00:02")
        router.routes.add("198.18.0.0/15", via="10.0.0.2")
        before = router.routes.list(table="all")
        confine(daemon.pid, SPARE)

        changes = [Change("flush", "routes"), Change("add", "routes", scattered_hosts(20_000))]
        with pytest.raises(LimitError, match="memory"):
            router._backend.commit(changes, "api")

        assert set(router.routes.list(table="all")) == set(before)
        assert router.trace(udp(src="10.0.0.3", dst="198.18.0.1"), iif="lan").frames
        router._backend.commit([Change("add", "routes", scattered_hosts(100))], "api")
        assert router.routes.lookup("3fff:63::").type == "blackhole"


def test_a_client_for_which_no_thread_can_start_is_told_so_and_later_ones_are_served(daemons):
    daemon = daemons.start(CONFIG)
    confine(daemon.pid, 1 << 20)
    with pytest.raises(LimitError, match="no memory or thread"), daemons.connect() as router:
        router.status()
    confine(daemon.pid, 1 << 30)
    with daemons.connect() as router:
        assert router.status().pid == daemon.pid


def test_neighbours_that_do_not_fit_are_refused_with_the_rest_of_their_transaction(daemons):
    daemon = daemons.start(CONFIG)
    hosts = (ip_address("2001:db8::1:0") + number for number in range(20_000))
    neighbours = [Neighbour(dst=host, dev="lan", lladdr="02:00:00:00:00:02") for host in hosts]
    changes = [Change("add", "neighbours", neighbours), Change("add", "routes", scattered_hosts(20_000))]
    with daemons.connect() as router:
        confine(daemon.pid, 2 * SPARE)
        with pytest.raises(LimitError, match="memory"):
            router._backend.commit(changes, "api")
        assert (router.neighbours.count(), router.routes.count(owner="api")) == (0, 0)
