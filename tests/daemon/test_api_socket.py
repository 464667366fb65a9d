"""The API socket of a running daemon, with clients that behave and clients that do not."""

import contextlib
import grp
import os
import pickle
import socket
import stat
import struct
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_network

import msgspec
import pytest

from routelet import ExistsError, InvalidError, LimitError, Route, Router, UnreachableError
from routelet._daemon.api_server import MAX_CLIENTS
from routelet._protocol import wire
from routelet._testbed import wait_until
from routelet.packet import udp


@pytest.fixture
def router(daemons):
    daemons.start()
    with daemons.connect() as router:
        yield router


def dial(daemons):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(60)
    client.connect(str(daemons.socket))
    return client


def framed(body):
    return struct.pack("!I", len(body)) + body


def test_every_call_crosses_the_socket(daemons, router):
    with router.transaction() as tx:
        tx.tables.add("isp2", id=200)
        tx.routes.add("198.18.0.0/15", via="10.0.0.2", table="isp2")
        tx.rules.add(priority=100, iif="lan", table="isp2")

    assert router.routes.list(table="isp2")[0].owner == "api"
    assert router.routes.count(table="isp2") == 1
    assert router.routes.lookup("198.18.0.1", table="isp2").dev == "lan"
    assert router.trace(udp(src="10.0.0.9", dst="198.18.0.1"), iif="lan").rule.priority == 100
    assert router.stats().forwarded == 0
    status = router.status()
    assert (status.pid, status.twins, status.fpm) == (daemons.processes[0].pid, (), ())


def test_any_collection_crosses_as_a_list_but_a_network_as_itself(router):
    for n, collect in enumerate([set, frozenset, iter, lambda items: dict.fromkeys(items).keys()]):
        router.interfaces.set("lan", addresses=collect([f"10.{n}.0.1/24"]))
        assert router.routes.find(ip_network(f"10.{n}.0.0/24")).dev == "lan"


def test_an_error_keeps_its_class_field_and_index(router):
    router.routes.add("198.18.0.0/15", via="10.0.0.2")
    with pytest.raises(ExistsError) as refusal, router.transaction() as tx:  # noqa: PT012
        tx.routes.add("198.51.100.0/24", via="10.0.0.2")
        tx.routes.add("198.18.0.0/15", via="10.0.0.2")
    assert refusal.value.index == 1
    assert router.routes.find("198.51.100.0/24") is None
    with pytest.raises(InvalidError) as invalid:
        router.routes.list(colour="red")
    assert invalid.value.field == "colour"


def test_clients_commit_side_by_side(daemons, router):
    def work(n):
        with Router.connect(daemons.socket, owner=f"script{n}") as own:
            for host in range(25):
                own.routes.add(f"198.18.{n}.{host}/32", type="blackhole")

    with ThreadPoolExecutor(8) as pool:
        [*pool.map(work, range(8))]
    assert [router.routes.count(owner=f"script{n}") for n in range(8)] == [25] * 8


def test_a_malformed_request_is_refused_and_the_connection_goes_on(daemons, router):
    requests = [
        None,
        [wire.VERSION, "close", []],
        [wire.VERSION, "__init__", []],
        [wire.VERSION, ["status"], []],
        [wire.VERSION, "status", [1, 2]],
        [wire.VERSION, "commit", [[7], "api"]],
        [wire.VERSION, "select", ["nothing", {}]],
        [wire.VERSION, "select", ["routes", {"": "NoSuchClass"}]],
        [wire.VERSION + 1, "status", []],
    ]
    with dial(daemons) as client:
        for body in [b"", b"\xc1", b"\x91" * 100_000, *map(msgspec.msgpack.encode, requests)]:
            client.sendall(framed(body))
            failure, (message, *_) = wire.decode(wire.receive(client))
            assert failure in wire.ERRORS
    assert "API version" in message
    assert router.interfaces.find("lan").carrier
    assert "Traceback" not in daemons.processes[0].log()


def test_nothing_that_a_client_sends_is_unpickled_or_evaluated(daemons, router, tmp_path):
    class Bait:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "proof"),)

    bait, code = pickle.dumps(Bait()), f"__import__('os').mkdir('{tmp_path}/proof')"
    wheres = [bait, {"dst": bait}, {"dst": msgspec.msgpack.Ext(0, bait)}, {"dst": code}, {"": code}]
    requests = [msgspec.msgpack.encode([wire.VERSION, "select", ["routes", where]]) for where in wheres]
    with dial(daemons) as client:
        for body in [bait, *requests]:
            client.sendall(framed(body))
            assert wire.decode(wire.receive(client))[0] in wire.ERRORS
    assert not (tmp_path / "proof").exists()


def test_an_oversized_request_ends_only_its_own_connection(daemons, router):
    with dial(daemons) as client:
        client.sendall(struct.pack("!I", wire.MAX_MESSAGE + 1))
        assert client.recv(1) == b""
    assert router.interfaces.find("lan")


def test_clients_that_stall_or_die_in_mid_message_hold_up_nobody(daemons, router):
    router.routes.sync(Route(f"2001:db8:{n:x}::/48", type="blackhole") for n in range(50_000))
    listing = wire.encode([wire.VERSION, "select", ["routes", {}]])
    with dial(daemons) as mute, dial(daemons) as deaf:
        mute.sendall(listing[:-1])
        with dial(daemons) as dying:
            for client in (deaf, dying):
                client.sendall(listing)
                assert client.recv(1)

        router.routes.sync([])
        assert router.routes.count(owner="api") == 0
        assert daemons.processes[0].stop() == 0


def test_a_client_beyond_the_limit_is_told_so_until_another_leaves(daemons, router):
    def served():
        with contextlib.suppress(LimitError), daemons.connect() as late:
            return late.status()

    with contextlib.ExitStack() as crowd:
        for _ in range(MAX_CLIENTS - 1):
            crowd.enter_context(daemons.connect()).stats()
        with pytest.raises(LimitError, match="at most 128 clients"), daemons.connect() as late:
            late.status()
        assert router.status()
    wait_until(served, "a free place")


def test_only_the_owner_and_the_group_may_use_the_socket(daemons):
    group = grp.getgrgid(os.getegid() or 1)
    daemons.start(f'[api]\ngroup = "{group.gr_name}"')
    found = daemons.socket.stat()
    assert (stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid) == (0o660, os.geteuid(), group.gr_gid)


def test_a_live_daemons_socket_is_not_stolen(daemons, router):
    assert "already running" in daemons.refusal("")
    with daemons.connect() as again:
        assert again.status().pid == router.status().pid


def test_a_dead_daemons_socket_is_replaced(daemons, router):
    daemons.processes[0].kill()
    daemons.processes[0].wait()
    with pytest.raises(UnreachableError):
        router.status()
    assert daemons.socket.is_socket()

    successor = daemons.start()
    with daemons.connect() as again:
        assert again.status().pid == successor.pid


def test_a_file_in_the_sockets_place_is_left_alone(daemons):
    daemons.socket.parent.mkdir(parents=True)
    daemons.socket.write_text("precious")
    assert "is not a socket" in daemons.refusal("")
    assert daemons.socket.read_text() == "precious"
