"""Hosts that are namespaces run real programs across the lab."""

import random
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address

import pytest

from routelet import ExistsError, InvalidError, NotFoundError
from routelet.lab import CommandError
from routelet.packet import udp

pytestmark = [pytest.mark.root, pytest.mark.lab(clock="real")]

B = ["10.0.1.2", "2001:db8:1::2"]
SERVER = """
import socket
listener = socket.create_server(("", 80))
print("up")
while True:
    listener.accept()[0].sendall(b"hello")
"""


@pytest.fixture
def pair(lab):
    a, r, b = lab.host("a", namespace=True), lab.router("r"), lab.host("b", namespace=True)
    lab.link(a.at("eth0", "10.0.0.2/24", "2001:db8::2/64"), r.at("lan", "10.0.0.1/24", "2001:db8::1/64"))
    lab.link(r.at("wan", "10.0.1.1/24", "2001:db8:1::1/64"), b.at("eth0", f"{B[0]}/24", f"{B[1]}/64"))
    return a, b


def test_ping_traceroute_and_tcp_cross_the_router(lab, pair):
    a, b = pair
    data = random.Random(0).randbytes(1_000_000)
    for address, gateway, family in zip(
        B, ("10.0.0.1", "2001:db8::1"), (socket.AF_INET, socket.AF_INET6), strict=True
    ):
        assert "ttl=63" in a.run(f"ping -c1 -W20 {address}").stdout
        assert a.traceroute(address) == [ip_address(gateway), ip_address(address)]
        with b.socket(family) as listener, a.socket(family) as client, ThreadPoolExecutor() as pool:
            listener.bind((address, 0))
            listener.listen()
            client.connect(listener.getsockname())
            pool.submit(client.sendall, data)
            with listener.accept()[0] as server, server.makefile("rb") as stream:
                assert stream.read(len(data)) == data
    assert lab.nodes["r"].stats().forwarded > 2 * len(data) // 1500


def test_a_program_serves_in_the_background_until_it_is_stopped(pair):
    a, b = pair
    server = b.start(sys.executable, "-uc", SERVER)
    server.expect("up")
    assert a.run("bash", "-c", f"cat < /dev/tcp/{B[0]}/80").stdout == "hello"
    assert server.returncode is None
    assert server.stop() == -15


def test_a_link_that_goes_down_takes_the_hosts_carrier(lab, pair):
    a, _ = pair
    lab.links[0].down()
    assert a.run("cat /sys/class/net/eth0/carrier").stdout == "0\n"
    assert not a.ping(B[0], timeout=0.1)
    lab.links[0].up()
    assert "ttl=63" in a.run(f"ping -c1 -i0.2 -w20 {B[0]}", check=False).stdout


def test_a_gateway_that_is_given_replaces_the_first_links_peer(lab):
    a, b = lab.host("a", namespace=True), lab.host("b")
    lab.link(a.at("eth0", "10.0.0.2/24"), b.at("eth0", "10.0.0.1/24"))
    assert a.ping("10.0.0.1")
    assert b.ping("10.0.0.2")
    lab.link(a.at("eth1", "10.0.1.2/24", gateway="10.0.1.9", mtu=1400), b.at("eth1", "10.0.1.1/24"))
    assert a.run("ip route show default").stdout.split() == ["default", "via", "10.0.1.9", "dev", "eth1"]
    assert a.run("cat /sys/class/net/eth1/mtu").stdout == "1400\n"


def test_mistakes_and_failed_programs_are_named(lab):
    a, b = lab.host("a", namespace=True), lab.host("b")
    with pytest.raises(CommandError, match=r"a: `sh -c 'echo oops >&2; exit 3'` ended with status 3: oops"):
        a.run("sh -c 'echo oops >&2; exit 3'")
    assert a.run("sh", "-c", "cat; exit 3", input="in", check=False).stdout == "in"
    with pytest.raises(CommandError, match=r"`sleep 60` did not end within 0\.1 s"):
        a.run("sleep", 60, timeout=0.1)
    with pytest.raises(CommandError, match="did not write 'ready' and ended with status 0: no"):
        a.start("echo no").expect("ready")
    with pytest.raises(NotFoundError, match="there is no program no-such-program"):
        a.start("no-such-program")
    with pytest.raises(InvalidError, match=r"gateway: 10\.9\.9\.9 is on none of the networks of a\.eth0"):
        a.at("eth0", "10.0.0.2/24", gateway="10.9.9.9")
    with pytest.raises(ExistsError, match=r"a\.lo exists"):
        lab.link(b.at("eth0"), a.at("lo"))


def test_a_router_that_joins_the_switch_later_becomes_the_gateway(lab):
    a, switch, r = lab.host("a", namespace=True), lab.switch("s"), lab.router("r")
    lab.link(a.at("eth0", "10.0.0.2/24"), switch.at())
    lab.link(r.at("lan", "10.0.0.1/24"), switch.at())
    r.addresses.add("203.0.113.1/32", dev="lo")
    assert a.ping("203.0.113.1")


def test_ping_gives_what_any_hosts_does(lab, pair):
    a, _ = pair
    lab.nodes["r"].rules.add(priority=5, dst="203.0.113.0/24", type="prohibit")
    for address in B:
        (echo,) = a.ping(address, size=1000, timeout=20).echoes
        assert (echo.outcome, str(echo.sender), echo.ttl) == ("reply", address, 63)
        assert a.ping(address, size=2000, timeout=0.1).reason == "too_big"
    assert str(a.ping("203.0.113.1", timeout=20).errors[0].sender) == "10.0.0.1"
    assert a.run(["echo", "a b", 1]).stdout == "a b 1\n"
    assert lab.trace(a, udp(dst="203.0.113.1")).reason == "prohibit_rule"


def test_the_generator_counts_what_reaches_a_namespace_whose_programs_get_it_too(lab, traffic, pair):
    _, b = pair
    c = lab.host("c")
    lab.link(c.at("eth0", "10.0.2.2/24"), lab.nodes["r"].at("dmz", "10.0.2.1/24"))
    with b.socket(type=socket.SOCK_DGRAM) as sink:
        sink.bind(("", 9))
        sink.settimeout(30)
        result = traffic.run(c, udp(dst=B[0]), count=50, drain=30)
        assert (result.received_by, result.duplicated) == ({"b": 50}, 0)
        assert [sink.recvfrom(100)[1][0] for _ in range(50)] == ["10.0.2.2"] * 50
    assert c.ping(B[0], timeout=30)


def test_the_generators_packets_pass_a_namespace_that_forwards_and_cannot_end_there(lab, traffic):
    a, linux, b = lab.host("a"), lab.host("linux", namespace=True), lab.host("b")
    lab.link(a.at("eth0", "10.0.0.2/24"), linux.at("lan", "10.0.0.1/24"))
    lab.link(linux.at("wan", "10.0.1.1/24"), b.at("eth0", "10.0.1.2/24"))
    linux.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
    result = traffic.run(a, udp(dst="10.0.1.2"), count=50, drain=30)
    assert (result.received_by, result.duplicated) == ({"b": 50}, 0)
    with pytest.raises(InvalidError, match="dst: linux forwards packets"):
        traffic.run(a, udp(dst="10.0.0.1"), count=1)
