"""A daemon forwarding between namespaces, while the test plays a zebra that will not sit still."""

import socket
import time
from ipaddress import IPv4Network

import pytest

from routelet._cli.bench.table import FULL_SIZE, synthetic_table
from routelet._protocol import wire
from routelet._protocol.batch import RECORD
from routelet._testbed import wait_until
from support.uplinks import FPM_PORT, PREFIXES, SERVICE, VIA_B, VIA_C, Uplinks, family_of, steady_traffic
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
        # A few messages take less time than `wait_until` would sleep.
        wait_until(
            lambda: any(self.router.status().fpm[0].messages == wanted for _ in range(5)), "the messages", 120
        )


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


def whole_table(version, hop):
    """A frame for each prefix of a full synthetic table, to which no traffic is sent."""
    model, size = frame(add("0.0.0.0/0" if version == 4 else "::/0", hop)), 4 if version == 4 else 16
    head, middle, tail = model[:21], model[22:36], model[36 + size :]  # around the length and the address
    records = RECORD.iter_unpack(synthetic_table(version, FULL_SIZE[version]))
    return [b"%b%c%b%b%b" % (head, length, middle, address[:size], tail) for address, _, length, _ in records]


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


@pytest.mark.slow
def test_a_script_that_blocks_for_20_seconds_does_not_hold_up_a_full_table(network, zebra):
    four, six = (whole_table(version, hops[0]) for version, hops in zip(FULL_SIZE, zebra.hops, strict=True))
    zebra.connection.settimeout(15)  # after which a real zebra gives up on a reader
    zebra.send(b"".join(six), len(six))
    with socket.socket(socket.AF_UNIX) as script:
        script.connect(str(network.daemon.socket))
        script.sendall(wire.encode([wire.VERSION, "select", ["routes", {}]]))
        assert script.recv(1)
        for start in range(0, len(four), len(four) // 20):
            second_ends = time.monotonic() + 1
            zebra.send(b"".join(four[start : start + len(four) // 20]), len(four) // 20)
            time.sleep(max(0, second_ends - time.monotonic()))
    assert network.daemon.log().count("zebra connected") == network.connected() == 1
    assert network.router.routes.count(owner="fpm", type="unicast") == sum(FULL_SIZE.values())
    assert network.daemon.router._backend.audit() == ()


def dial_as(network, user):
    """Connects, and gives whether the router kept the connection."""
    identity = ("setpriv", f"--reuid={user}", "--regid=65534", "--clear-groups")
    before = network.daemon.log().count("zebra connected")
    dial = f"exec </dev/tcp/127.0.0.1/{FPM_PORT}; printf 'not FPM' >&0; cat"
    network.box.run(*identity, "bash", "-c", dial, check=False)
    return network.daemon.log().count("zebra connected") > before


@pytest.mark.frr
def test_only_root_and_frr_may_connect_and_only_on_loopback(network):
    assert [dial_as(network, user) for user in ("nobody", "root", "frr")] == [False, True, True]
    assert "refused a connection from user 65534" in network.daemon.log()

    for address in ("10.0.0.1", "2001:db8::1"):
        with network.a.socket(family_of(address)) as stranger, pytest.raises(ConnectionRefusedError):
            stranger.connect((address, FPM_PORT))
