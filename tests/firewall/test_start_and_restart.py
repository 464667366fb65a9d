"""The firewall of a daemon that starts, restarts or is flooded, between real hosts."""

import contextlib
import itertools
import os
import select
import socket
import threading

import pytest

from routelet import Router
from routelet._testbed import wait_until
from routelet.packet import udp
from support.twins import Net, becomes

pytestmark = pytest.mark.root

SERVERS = ("192.0.2.2", "2001:db8:1::2")
RULES = """table inet own {
    chain input { type filter hook input priority 0; ct state established accept; meta l4proto tcp drop; }
    chain forward {
        type filter hook forward priority 0; policy drop
        udp dport 9 drop
        ct state established accept
        iifname lan tcp flags syn accept
        iifname lan meta l4proto udp accept
    }
    chain nat { type nat hook postrouting priority 100; oifname wan masquerade; }
}
"""


@pytest.fixture
def net(testbed):
    return Net(testbed)


@pytest.fixture
def held():
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


def section(text=RULES, more=""):
    return f"[firewall]\n{more}\ntext = '''{text}'''"


def fate(router, **fields):
    trace = router.trace(udp(src="10.0.0.2", dst=SERVERS[0], **fields), iif="lan")
    return trace.reason or trace.verdict


def connect(held, client, server, address):
    """Both ends of a TCP connection."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener, near = held(server.socket(family)), held(client.socket(family))
    listener.bind((address, 0))
    listener.listen()
    near.settimeout(20)
    near.connect(listener.getsockname())
    far = held(listener.accept()[0])
    far.settimeout(20)
    return near, far


def talks(near, far):
    """The far end speaks first, since nothing lets it in but the connection's entry."""
    far.send(b"a")
    near.send(near.recv(1))
    return far.recv(1) == b"a"


@pytest.mark.parametrize("source", ["file", "kernel"])
def test_nothing_passes_before_the_ruleset_at_a_start_or_a_restart(net, held, source):
    sender = held(net.a.socket(kind=socket.SOCK_DGRAM))
    barred, allowed = (held(net.b.socket(kind=socket.SOCK_DGRAM)) for _ in range(2))
    for receiver, port in ((barred, 9), (allowed, 10)):
        receiver.bind(("", port))
        receiver.settimeout(20)
    net.box.sysctl("ipv4/ip_forward", 1)
    mac, done = "02:00:00:00:00:01", threading.Event()
    net.box.ip(f"link set eth0 address {mac}")
    net.a.ip(f"neighbour add 10.0.0.1 dev eth0 lladdr {mac}")

    def send():
        while not done.wait(0.001):
            sender.sendto(b"", (SERVERS[0], 9))

    def passes():
        sender.sendto(b"", (SERVERS[0], 10))
        return allowed.recvfrom(1)[1][0] == "192.0.2.1"

    if source == "kernel":
        net.box.run("nft", "-f", "-", stdin=RULES)
    (thread := threading.Thread(target=send)).start()
    try:
        router = net.start(section() * (source == "file"))
        for again in (False, True):
            if again:
                router.restart()
            wait_until(lambda: router.stats().drops["firewall_drop"], "the probes")
            assert passes()
    finally:
        done.set()
        thread.join()
    barred.setblocking(False)
    with pytest.raises(BlockingIOError):
        barred.recv(1)


def test_a_restart_keeps_connections_and_knows_its_own_tables(net, held):
    net.start(section())
    net.box.run("nft", "table inet f2b")
    pairs = [connect(held, client, net.b, address) for client in (net.a, net.box) for address in SERVERS]
    assert [far.getpeername()[0] for _, far in pairs] == ["192.0.2.1", "2001:db8:1::1"] * 2
    config = net.daemon.config.read_text().replace("inet own", "inet renamed")
    net.daemon.config.write_text(config.replace("[interfaces.lan]", "[interfaces.first]\n[interfaces.lan]"))
    net.daemon.cli("restart")
    assert all(talks(*pair) for pair in pairs)
    assert net.box.run("nft", "list tables").stdout == "table inet f2b\ntable inet renamed\n"
    with Router.connect(net.daemon.socket) as router:
        assert router.connections.count(snat=True) == 2

        # `systemctl restart nftables` leaves the kernel with no ruleset for a moment.
        net.box.run("nft", "flush ruleset")
        becomes(lambda: router.status().firewall, None)
        net.box.run("nft", "-f", "-", stdin=RULES)
        becomes(lambda: fate(router), "firewall_drop")
        assert all(talks(*pair) for pair in pairs)


def test_a_rollback_restores_the_ruleset_and_leaves_other_tables(net):
    def state():
        return sorted(net.box.run("nft", "list tables").stdout.split()[2::3]), fate(router)

    router = net.start(section("flush ruleset\n" + RULES))
    net.box.run("nft", "table inet f2b")
    router.config.apply(text=net.daemon.config.read_text().replace(RULES, "table inet open"))
    becomes(state, (["f2b", "open"], "forward"))
    router.config.rollback()
    becomes(state, (["f2b", "own"], "firewall_drop"))


def test_a_flood_of_new_connections_starves_neither_established_ones_nor_the_routers_own(net, held):
    def flood():
        before = router.status().firewall.evicted
        while router.status().firewall.evicted < before + 200:
            for _ in range(50):
                sender.sendto(b"", (SERVERS[0], next(ports)))

    router, ports = net.start(section(more="max_connections = 20")), itertools.cycle(range(1000, 30_000))
    sender = held(net.a.socket(kind=socket.SOCK_DGRAM))
    pairs = [connect(held, client, net.b, SERVERS[0]) for client in (net.a, net.box)]
    assert all(talks(*pair) for pair in pairs)
    flood()
    pairs.append(connect(held, net.box, net.b, SERVERS[0]))
    flood()

    # Established transit now takes all the room.
    def is_full():
        return router.stats().drops["connections_full"]

    while not is_full():
        listener, near = held(net.b.socket()), held(net.a.socket())
        listener.listen()
        near.setblocking(False)
        near.connect_ex((SERVERS[0], listener.getsockname()[1]))
        wait_until(lambda at=listener: select.select([at], [], [], 0)[0] or is_full(), "a handshake")
    pairs.append(connect(held, net.box, net.b, SERVERS[0]))
    assert all(talks(*pair) for pair in pairs)


def test_transit_is_dropped_while_nftables_service_has_failed(net, testbed, held, tmp_path, monkeypatch):
    # The daemon gets a /run of its own that says that systemd runs, and a systemctl that reads a file.
    run, failed, asked = tmp_path / "run", tmp_path / "failed", tmp_path / "asked"
    home = testbed.directory.relative_to("/run")
    for folder in ("systemd/system", home):
        (run / folder).mkdir(parents=True)
    mock = f'[ "$*" = "is-failed --quiet nftables.service" -a -e {failed} ]; was=$?; : >{asked}; exit $was'
    (tmp_path / "systemctl").write_text(f"#!/bin/sh\n{mock}\n")
    (tmp_path / "systemctl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    script = f'mount -n --bind /run/{home} {run / home} && mount -n --rbind {run} /run && exec "$@"'
    spawn = net.box.spawn
    monkeypatch.setattr(net.box, "spawn", lambda *words, label: spawn("sh", "-c", script, "sh", *words))

    failed.touch()
    router = net.start()
    assert not net.a.ping(SERVERS[0], "-W0.1")
    wait_until(lambda: router.stats().drops["starting"], "the drop")
    assert talks(*connect(held, net.a, net.box, "10.0.0.1"))  # so the operator can log in to mend it
    net.warning("all transit is dropped, because nftables.service has failed")

    failed.unlink()
    net.box.run("nft", "-f", "-", stdin=RULES)
    becomes(lambda: (fate(router, dport=10), net.warnings()), ("forward", ()))

    # A restart of the service flushes the ruleset, and only then finds that its file is wrong.
    asked.unlink()
    net.box.run("nft", "flush ruleset")
    becomes(lambda: (router.status().firewall, asked.exists()), (None, True))
    failed.touch()
    net.warning("nftables.service has failed")
    router.firewall.load(text=RULES)
    becomes(lambda: (fate(router, dport=10), net.warnings()), ("forward", ()))
