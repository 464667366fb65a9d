"""The listener on a real loopback socket, with the test playing zebra."""

import contextlib
import socket
from types import SimpleNamespace

import pytest

from routelet import MachineError
from routelet._daemon.fpm import listener, resync
from routelet._daemon.fpm.listener import Listener
from routelet._testbed import wait_until
from routelet.config import Fpm
from routelet.config._sections import split_listen
from support.zebra import (
    RTA_ENCAP,
    RTA_ENCAP_TYPE,
    RTA_SRC,
    NumberedSite,
    add,
    answer,
    attribute,
    frame,
    frames,
)

KEPT, LOST = "198.51.100.0/24", "2001:db8:99::/48"
BOTH = frames(add(KEPT, ("10.0.1.2", 2)), add(LOST, ("2001:db8:1::2", 2)))


class Server:
    def __init__(self, network, stack, site=None, **settings):
        site = site or NumberedSite(network.engine, network.interfaces)
        self.listener = Listener(network.engine, Fpm(**{"listen": "127.0.0.1:0"} | settings), site)
        self.address = Fpm(listen=self.listener.status().listen)
        self.stack = stack
        stack.callback(self.listener.close)

    def dial(self):
        return self.stack.enter_context(socket.create_connection(split_listen(self.address.listen), 30))

    def connect(self, data):
        return self.send(self.dial(), data)

    def send(self, zebra, data):
        before = self.listener.status().messages
        zebra.sendall(data)
        wait_until(lambda: self.listener.status().messages > before, "the messages")
        return zebra

    def hang_up(self, zebra):
        zebra.close()
        wait_until(lambda: not self.listener.status().connected, "the disconnection")


@pytest.fixture
def serve(network, monkeypatch):
    monkeypatch.setattr(resync, "QUIET_SECONDS", 0.1)
    with contextlib.ExitStack() as stack:
        yield lambda **settings: Server(network, stack, **settings)


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "[::1]:0"])
def test_status_counts_messages_and_refusals(network, serve, listen):
    server = serve(listen=listen)
    assert not server.listener.status().connected
    server.connect(BOTH + frames(add("198.18.0.0/24", (None, 77)), add("198.18.1.0/24", (None, 77))))

    status = server.listener.status()
    assert (status.connected, status.messages, status.refused) == (True, 4, {"unknown_interface": 2})
    assert network.routes(type="unicast").keys() == {KEPT, LOST}


def test_routes_whose_next_hops_never_come_are_named_with_the_lines_that_cause_it(network, serve):
    server = serve()
    server.connect(frames(add("198.18.0.0/24", id=7), add("198.18.1.0/24", id=8)))
    (warning,) = server.listener.warnings()
    assert "2 routes, such as 198.18.0.0/24" in warning
    assert "`no zebra nexthop kernel enable` and `zebra nexthop proto only`" in warning


def test_routes_outlive_the_connection_with_a_warning(network, serve):
    server = serve(hold_time=0)
    server.hang_up(server.connect(BOTH))
    assert network.exits("198.51.100.9") == {"wan1"}
    assert "zebra has gone" in server.listener.warnings()[0]


def test_a_reconnect_sweeps_what_was_deleted_meanwhile_and_the_kernel_lacks(network, serve):
    network.router.vrfs.add("red", table=10)
    site = NumberedSite(network.engine, network.interfaces)
    server = serve(site=site)
    others = frames(*(add(LOST, ("2001:db8:1::2", 2), table=table) for table in (10, 1001)))
    server.hang_up(server.connect(BOTH + others))

    site.in_kernel = frame(add(LOST, ("2001:db8:1::2", 2), table=1001))
    server.connect(frame(add(KEPT, ("10.0.1.2", 2))))
    wait_until(lambda: LOST not in network.routes(), "the sweep")
    routes = network.router.routes.list(table="all", owner="fpm")
    assert {(route.table, str(route.dst)) for route in routes} == {("main", KEPT), (1001, LOST)}
    assert server.listener.warnings() == []


def test_a_new_zebra_sweeps_after_the_hold_time(network, serve):
    server = serve(hold_time=0.5)
    server.hang_up(server.connect(BOTH))
    server.connect(frame(add(KEPT, ("10.0.2.2", 3), pid=2)))
    wait_until(lambda: LOST not in network.routes(), "the sweep")
    assert network.routes()[KEPT].dev == "wan2"


def test_tables_that_are_not_replayed_are_read_on_connecting(network, serve):
    site = NumberedSite(network.engine, network.interfaces)
    server = serve(site=site)
    site.in_kernel = frame(add(KEPT, ("10.0.2.2", 3), table=10_000, protocol=195))
    server.connect(BOTH)
    route = network.routes(table=10_000)[KEPT]
    assert (route.dev, route.protocol) == ("wan2", "pbr")


@pytest.mark.parametrize("acknowledge", [False, True])
def test_zebra_is_answered_only_on_request(serve, acknowledge):
    route = add(KEPT, ("10.0.1.2", 2))
    zebra = serve(**{"acknowledge": True} if acknowledge else {}).connect(frame(route))
    zebra.shutdown(socket.SHUT_WR)
    assert zebra.recv(4096, socket.MSG_WAITALL) == (answer(route, True) if acknowledge else b"")


def test_each_reason_for_refusing_is_logged_once(serve, caplog):
    labelled = attribute(RTA_ENCAP_TYPE, b"\1\0") + attribute(RTA_ENCAP, 100)
    source = {"src_len": 64, "extra": attribute(RTA_SRC, bytes(16))}
    routes = [add(KEPT, ("10.0.1.2", 2), extra=labelled), add(LOST, ("2001:db8:1::2", 2), **source)]
    server = serve()
    server.hang_up(server.connect(frames(*routes)))
    server.hang_up(server.connect(frames(*routes)))
    assert server.listener.status().refused == {"mpls": 2, "source_specific": 2}
    assert [caplog.text.count(f"refused a route: {reason};") for reason in ("mpls", "source_specific")] == [
        1,
        1,
    ]


def test_a_slow_replay_outlasts_the_hold_time_and_none_of_its_routes_stops(network, serve, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(listener, "time", clock)
    hosts = [f"198.18.0.{n}" for n in range(1, 40)]
    server = serve(hold_time=0.5)
    server.hang_up(server.connect(BOTH + frames(*(add(host, ("10.0.1.2", 2)) for host in hosts))))

    zebra = server.connect(frame(add(KEPT, ("10.0.1.2", 2), pid=2)))
    for host in hosts:
        assert all(network.router.routes.lookup_many(hosts))
        server.send(zebra, frame(add(host, ("10.0.1.2", 2), pid=2)))
        clock.now += 0.4 * resync.QUIET_SECONDS

    def swept():
        clock.now += resync.QUIET_SECONDS
        return LOST not in network.routes()

    wait_until(swept, "the sweep")
    assert all(network.router.routes.lookup_many(hosts))


def test_a_second_zebra_is_turned_away(network, serve):
    server = serve()
    first = server.connect(BOTH)
    assert server.dial().recv(1) == b""
    first.sendall(frame(add(KEPT, ("10.0.2.2", 3))))
    wait_until(lambda: network.routes()[KEPT].dev == "wan2", "the first zebra's route")


def test_garbage_ends_the_connection_but_not_the_listener(network, serve, caplog):
    server = serve()
    assert server.connect(BOTH + b"GET / HTTP/1.1\r\n").recv(1) == b""
    assert "not FPM version 1" in caplog.text
    server.connect(frame(add(KEPT, ("10.0.2.2", 3))))
    assert network.routes()[KEPT].dev == "wan2"


def test_the_stand_in_for_an_ipv6_gateway_is_explained_until_it_has_a_neighbour(network, serve):
    server = serve()
    server.connect(frame(add(KEPT, ("169.254.0.1", 2), onlink=True)))
    assert "fpm use-next-hop-groups" in server.listener.warnings()[0]

    network.router.neighbours.add("169.254.0.1", dev="wan1", lladdr="02:00:00:00:00:02")
    assert server.listener.warnings() == []
    assert network.exits("198.51.100.9") == {"wan1"}

    network.router.interfaces.delete("wan1")
    assert server.listener.warnings() == []


def test_a_port_that_is_taken_is_named(serve):
    taken = serve().address.listen
    with pytest.raises(MachineError, match=f"fpm.listen: cannot listen on {taken}: Address already in use; "):
        serve(listen=taken)
