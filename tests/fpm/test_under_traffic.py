"""A daemon forwarding between namespaces, while the test plays a zebra that will not sit still."""

import socket
from ipaddress import IPv4Network

import pytest

from routelet._protocol import wire
from routelet._testbed import wait_until
from support.uplinks import FPM_PORT, PREFIXES, SERVICE, VIA_B, VIA_C, Uplinks, steady_traffic
from support.zebra import add, delete, delete_nexthop, frame, frames, nexthop

pytestmark = pytest.mark.root


class Zebra:
    def __init__(self, network, connection):
        self.router, self.connection = network.router, connection
        connection.connect(("127.0.0.1", FPM_PORT))
        index = {link["ifname"]: link["ifindex"] for link in network.box.ip_json("link")}
        self.hops = [[(b, index["wan1"]), (c, index["wan2"])] for b, c in zip(VIA_B, VIA_C, strict=True)]

    def send(self, data, messages):
        """Returns once the router has committed them."""
        wanted = self.router.status().fpm[0].messages + messages
        self.connection.sendall(data)
        wait_until(lambda: self.router.status().fpm[0].messages == wanted, "the messages", 120)


@pytest.fixture
def network(testbed):
    return Uplinks(testbed)


@pytest.fixture
def zebra(network):
    with network.box.socket() as connection:
        yield Zebra(network, connection)


def table(size):
    """Prefixes from the benchmarking range, to which no traffic is sent."""
    return [IPv4Network((0xC612_0000 + n, 32)) for n in range(size)]


@pytest.mark.parametrize("encoding", ["inline", "groups"])
def test_a_prefix_of_each_family_flips_a_thousand_times_and_no_packet_is_lost(network, zebra, encoding):
    for default in ("0.0.0.0/0", "::/0"):
        network.router.routes.add(default, type="blackhole")

    def change(prefix, hop, id):
        if encoding == "inline":
            return frame(delete(prefix), add(prefix, hop))
        move = frame(delete(prefix), add(prefix, id=id))
        return frame(nexthop(id, *hop)) + move + frame(delete_nexthop(id - 2))

    def flip(n):
        changes = (change(PREFIXES[family], zebra.hops[family][n % 2], 2 * n + family) for family in (0, 1))
        zebra.send(b"".join(changes), 4 if encoding == "inline" else 8)

    for n, label in ((2, "b"), (3, "c")):
        flip(n)
        network.await_exits(label)
    with steady_traffic(network, SERVICE[0]) as four, steady_traffic(network, SERVICE[1]) as six:
        for n in range(4, 1004):
            flip(n)
    assert four.keys() == six.keys() == {"b", "c"}


def test_each_packet_takes_its_old_or_new_next_hop_while_100_000_routes_churn(network, zebra):
    hops, others = zebra.hops[0], table(100_000)
    zebra.send(frames(nexthop(1, *hops[0]), nexthop(2, *hops[1])), 2)
    for id, label in ((1, "b"), (2, "c")):
        zebra.send(frame(add(PREFIXES[0], id=id)), 1)
        network.await_exits(label, addresses=SERVICE[:1])
    prefixes = [*others[:50_000], PREFIXES[0], *others[50_000:]]
    moves = [frames(*(add(prefix, id=id) for prefix in prefixes)) for id in (1, 2)]
    withdrawal = frames(*map(delete, others))

    with steady_traffic(network, SERVICE[0]) as arrived:
        for move, label in zip(moves * 2, "bcbc", strict=True):
            before = arrived[label]
            zebra.send(move, len(prefixes))
            wait_until(lambda at=label, n=before: arrived[at] > n or arrived["lost"], "traffic to follow")
            if label == "c":
                assert network.router.routes.count(owner="fpm", dev="wan2") == len(prefixes)
                zebra.send(withdrawal, len(others))
    assert arrived.keys() == {"b", "c"}
    assert network.router.routes.count(owner="fpm") == 1


def test_a_script_that_blocks_throughout_a_download_does_not_hold_it_up(network, zebra):
    routes = [frame(add(prefix, zebra.hops[0][0])) for prefix in table(100_000)]
    zebra.send(b"".join(routes[:50_000]), 50_000)
    with socket.socket(socket.AF_UNIX) as script:
        script.connect(str(network.daemon.socket))
        script.sendall(wire.encode([wire.VERSION, "select", ["routes", {}]]))
        assert script.recv(1)
        zebra.send(b"".join(routes[50_000:]), 50_000)
    assert network.connected()
    assert network.router.routes.count(owner="fpm") == 100_000


def test_an_ordinary_user_may_not_connect(network):
    nobody = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
    network.box.run(*nobody, "bash", "-c", f"cat </dev/tcp/127.0.0.1/{FPM_PORT}")
    assert "refused a connection from user 65534" in network.daemon.log()
    assert "zebra connected" not in network.daemon.log()
