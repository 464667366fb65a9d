"""Ports on kernel interfaces, between real hosts."""

import random
import socket
import sys
from pathlib import Path

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Dot1Q, Ether

from routelet import InUseError, InvalidError, MachineError
from routelet._testbed import wait_until
from support.families import FAMILIES, V4, V6
from support.processes import paused, tasks_named
from support.tcp import transfer
from support.twins import becomes

pytestmark = pytest.mark.root

DATA = random.Random(0).randbytes(4 << 20)
UDP_SEGMENT = 103


class Network:
    """Hosts a and b, on networks 1 and 2, with the router between them."""

    def __init__(self, testbed, kind, *, dataplane="", mtu=1500):
        self.box, self.a, self.b = (testbed.namespace(label) for label in ("r", "a", "b"))
        config = f"version = 1\n[dataplane]\n{dataplane}\n"
        hosts = {1: self.a, 2: self.b}
        for n, host in hosts.items():
            addresses = [ip.interface(n) for ip in FAMILIES]
            config += f'[interfaces.net{n}]\nport = "{kind}:dev{n}"\nmtu = {mtu}\naddresses = {addresses}\n'
            if kind != "tap":
                testbed.link(self.box.at(f"dev{n}"), host.at("eth0"))
                self.box.ip(f"link set dev{n} mtu {mtu}")
        self.daemon = testbed.routelet(self.box, config)
        self.router = self.daemon.router
        for n, host in hosts.items():
            if kind == "tap":
                self.box.ip(f"link set dev{n} down", f"link set dev{n} netns {host.name} name eth0")
            host.ip(f"link set eth0 up mtu {mtu}")
            for ip in FAMILIES:
                host.ip(
                    f"address add {ip.address(n, 2)}/{ip.length} dev eth0",
                    f"route add default via {ip.address(n, 1)}",
                )
        for ip in FAMILIES:
            wait_until(lambda ip=ip: self.a.ping(ip.gateway), "a ping across the router")


@pytest.mark.parametrize("kind", ["af_packet", "af_xdp", "tap"])
def test_tcp_arrives_whole_between_hosts_with_their_default_offloads(testbed, kind):
    net = Network(testbed, kind)
    for ip in FAMILIES:
        assert transfer(net.a, net.b, ip.gateway, DATA) == DATA
        assert net.a.traceroute(ip.gateway) == [ip.router, ip.gateway]
    assert net.router.stats().forwarded > 2 * len(DATA) / 1500
    assert net.box.forwarded() == 0


def test_a_linux_peer_that_solicits_the_router_marks_it_a_reachable_router(testbed):
    net = Network(testbed, "af_packet")
    net.a.ip("neighbour flush all")
    with net.a.socket(socket.AF_INET6, socket.SOCK_DGRAM) as sender:  # which confirms nothing by itself
        sender.sendto(b"", (V6.gateway, 9))

    def entry():
        found = net.a.ip_json(f"neighbour show {V6.router}")
        return found and found[0]["state"] == ["REACHABLE"] and found[0]

    assert "router" in wait_until(entry, "the router to be reachable")


def test_two_workers_both_carry_tcp_from_one_packet_socket(testbed):
    net = Network(testbed, "af_packet", dataplane="workers = 2\nhandoff = true")
    before = net.router.stats().worker_packets
    for _ in range(24):  # each is a new flow, so that all fall to one worker once in 2^23 runs
        assert transfer(net.a, net.b, V4.gateway, DATA[:300_000]) == DATA[:300_000]
    assert all(now - then >= 200 for now, then in zip(net.router.stats().worker_packets, before, strict=True))


@pytest.mark.parametrize("kind", ["af_packet", "tap"])
def test_jumbo_frames_pass(testbed, kind):
    net = Network(testbed, kind, mtu=9500)
    assert net.a.ping(V4.gateway, "-s", "9472", "-M", "do", "-W30")


def test_fragments_pass_unassembled_and_udp_super_frames_are_segmented(testbed):
    net = Network(testbed, "af_packet")
    before = net.router.stats().forwarded
    with net.a.socket(kind=socket.SOCK_DGRAM) as sender, net.b.socket(kind=socket.SOCK_DGRAM) as receiver:
        receiver.bind((V4.gateway, 0))
        receiver.settimeout(30)
        sender.sendto(DATA[:4000], receiver.getsockname())
        sender.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 1000)
        sender.sendto(DATA[:2500], receiver.getsockname())
        assert [receiver.recv(9000) for _ in range(4)] == [
            DATA[:4000],
            DATA[:1000],
            DATA[1000:2000],
            DATA[2000:2500],
        ]
    assert net.router.stats().forwarded - before == 3 + 3


def test_a_frame_that_the_device_no_longer_takes_costs_its_burst_nothing(testbed):
    net = Network(testbed, "af_packet")
    net.box.ip("link set dev2 mtu 1400")
    with net.a.socket(kind=socket.SOCK_DGRAM) as sender, net.b.socket(kind=socket.SOCK_DGRAM) as receiver:
        receiver.bind((V4.gateway, 0))
        receiver.settimeout(30)
        with paused(net.daemon.process.pid):  # so that they are one burst
            for size in (1, 1450, 3):
                sender.sendto(DATA[:size], receiver.getsockname())
        assert [receiver.recv(9000) for _ in range(2)] == [DATA[:1], DATA[:3]]
    becomes(lambda: net.router.stats().drops["too_big"], 1)


def test_a_checksum_that_we_cannot_finish_is_named_with_its_cure(testbed):
    net = Network(testbed, "af_packet")
    frame = Ether(src="02:00:00:00:00:09", dst=net.router.interfaces.find("net1").mac) / V4.header(
        V4.gateway, proto=132
    )
    needs_sctp_checksum = bytes([1, 0, 0, 0, 0, 0, 34, 0, 8, 0])
    with net.a.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        raw.setsockopt(263, 15, 1)  # SOL_PACKET, PACKET_VNET_HDR
        raw.sendto(needs_sctp_checksum + bytes(frame / bytes(32)), ("eth0", 0))
    wait_until(lambda: net.router.stats().drops["rx_offload"] == 1, "the drop")
    assert "ethtool -K" in net.router.status().warnings[0]


def test_vlan_tags_survive_the_kernels_stripping(testbed):
    net = Network(testbed, "af_packet")
    net.router.interfaces.add("guest", parent="net1", vlan=20, addresses=[V4.interface(20)])
    ether = Ether(src="02:00:00:00:00:09", dst=net.router.interfaces.find("guest").mac)
    with (
        net.a.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw,
        net.b.socket(kind=socket.SOCK_DGRAM) as receiver,
    ):
        receiver.bind((V4.gateway, 9))
        receiver.settimeout(30)
        raw.sendto(
            bytes(
                ether / Dot1Q(vlan=20) / IP(src=V4.address(20, 2), dst=V4.gateway) / UDP(dport=9) / b"tagged"
            ),
            ("eth0", 0),
        )
        assert receiver.recv(100) == b"tagged"
    becomes(lambda: net.router.stats().interfaces["guest"].rx_packets, 1)


@pytest.mark.parametrize("kind", ["af_packet", "af_xdp"])
def test_the_ports_own_kernel_stack_is_silent_until_the_router_lets_go(testbed, kind):
    net = Network(testbed, kind)
    net.box.ip(f"address add {V4.address(1, 99)}/24 dev dev1")
    assert not net.a.ping(V4.address(1, 99))
    assert not net.box.ping(V4.host)
    assert net.daemon.stop() == 0
    wait_until(lambda: net.a.ping(V4.address(1, 99)), "the kernel's answer")
    assert "clsact" not in net.box.run("tc", "qdisc").stdout
    (link,) = net.box.ip_json("-details link show dev1")
    assert (link["promiscuity"], link.get("xdp")) == (0, None)


def test_carrier_follows_the_kernels_and_traffic_resumes(testbed):
    net = Network(testbed, "af_packet")
    for namespace, device in ((net.b, "eth0"), (net.box, "dev2")):
        namespace.ip(f"link set {device} down")
        wait_until(lambda: net.router.routes.lookup(V4.gateway) is None, "the connected route to give way")
        assert net.router.interfaces.find("net2").carrier is False
        namespace.ip(f"link set {device} up")
        wait_until(lambda: net.router.interfaces.find("net2").carrier, "carrier")
        net.b.ip(f"route replace default via {V4.address(2, 1)}")
        wait_until(lambda: net.a.ping(V4.gateway), "a ping")


@pytest.mark.parametrize("kind", ["af_packet", "tap"])
def test_an_idle_worker_waits_on_its_ports_with_no_timeout(testbed, kind):
    net = Network(testbed, kind)
    (worker,) = tasks_named("rl-worker", net.router.status().pid)

    def ppoll():
        """The number of descriptors and the timeout, if the worker is in that call."""
        call = (worker / "syscall").read_text().split()
        return call[0] == "271" and call[2:4]

    becomes(ppoll, ["0x3", "0x0"])


def test_a_port_that_cannot_be_used_is_refused_and_leaves_nothing(testbed):
    net = Network(testbed, "af_packet")
    descriptors = Path(f"/proc/{net.router.status().pid}/fd")
    before = sorted(descriptors.iterdir())
    for port, message in [
        ("af_packet:eth9", "there is no interface eth9"),
        ("af_packet:lo", "lo is not an Ethernet interface"),
        ("tap:dev1", "another interface has that name"),
        ("vdev:net_nothing0", "DPDK cannot open net_nothing0"),
    ]:
        with pytest.raises(MachineError, match=message):
            net.router.interfaces.add("new", port=port)
    with pytest.raises(InvalidError, match="first run `ip link set dev1 mtu 9000`"):
        net.router.interfaces.set("net1", mtu=9000)
    with pytest.raises(InvalidError, match="never leaves the machine"):
        net.router.interfaces.add("new", port="tap:t0", addresses=["127.0.0.2/8"])
    assert [link["ifname"] for link in net.box.ip_json("link")] == ["lo", "dev1", "dev2"]
    assert sorted(descriptors.iterdir()) == before
    assert net.a.ping(V4.gateway, "-W30")


def test_a_second_router_cannot_take_a_port_or_disturb_the_first(testbed):
    net = Network(testbed, "af_packet")
    other = testbed.routelet(net.box, "version = 1").router
    with pytest.raises(InUseError, match="another port or router is using dev1"):
        other.interfaces.add("net1", port="af_packet:dev1")
    assert "bpf" in net.box.run("tc", "filter", "show", "dev", "dev1", "ingress").stdout


@pytest.mark.parametrize("kind", ["af_packet", "af_xdp"])
def test_a_device_that_is_deleted_is_named_and_its_successor_is_picked_up(testbed, kind):
    net = Network(testbed, kind)
    net.box.ip("link del dev2")
    (warning,) = wait_until(lambda: net.router.status().warnings, "a warning")
    assert warning.startswith(f"net2 is down, because {kind}:dev2 has failed: its device was deleted")
    testbed.link(net.box.at("dev2"), net.b.at("eth0", f"{V4.gateway}/24"))
    net.b.ip(f"route add default via {V4.address(2, 1)}")
    mac = net.box.ip_json("link show dev2")[0]["address"]
    wait_until(lambda: net.router.interfaces.find("net2").mac == mac, "the new device's MAC address")
    wait_until(lambda: net.a.ping(V4.gateway), "a ping across the new device")
    becomes(lambda: net.router.status().warnings, ())
    assert "bpf" in net.box.run("tc", "filter", "show", "dev", "dev2", "ingress").stdout


def test_a_successor_that_cannot_carry_the_mtu_is_picked_up_once_it_can(testbed):
    net = Network(testbed, "af_packet", mtu=9000)
    net.box.ip("link del dev2")
    testbed.link(net.box.at("dev2"), net.b.at("eth0", f"{V4.gateway}/24"))
    wait_until(lambda: "ip link set dev2 mtu 9000" in str(net.router.status().warnings), "the cure")
    net.box.ip("link set dev2 mtu 9000")
    wait_until(lambda: net.b.ping(V4.address(2, 1)), "a ping")


@pytest.mark.parametrize("ip", FAMILIES, ids=lambda family: family.name)
def test_status_and_doctor_name_an_address_that_is_left_on_a_ports_device(testbed, tmp_path, ip):
    net = Network(testbed, "af_packet")
    assert net.router.status().warnings == ()
    net.box.ip(f"address add {ip.interface(7)} dev dev1")
    trouble = f"dev1 still has the address {ip.address(7, 1)}"
    (warning,) = net.router.status().warnings
    assert trouble in warning
    assert "ip address flush dev dev1" in warning
    (config := tmp_path / "r.toml").write_text('version = 1\ninterfaces.lan.port = "af_packet:dev1"')
    assert trouble in net.box.run(sys.executable, "-m", "routelet", "doctor", config, check=False).stdout


def test_a_taps_mac_address_outlasts_a_restart_and_differs_between_namespaces(testbed):
    def mac_in(box):
        daemon = testbed.routelet(box, 'version = 1\ninterfaces.lan.port = "tap:t0"')
        mac = daemon.router.interfaces.find("lan").mac
        assert daemon.stop() == 0
        return mac

    one, other = testbed.namespace("r"), testbed.namespace("s")
    assert mac_in(one) == mac_in(one) != mac_in(other)


def test_an_address_that_a_linux_host_has_stays_that_hosts(testbed):
    net = Network(testbed, "af_packet")
    net.router.addresses.add(f"{V6.host}/64", dev="net1")
    (found,) = wait_until(lambda: net.router.addresses.list(duplicate=True), "the duplicate")
    assert str(found.address.ip) == V6.host
    net.a.ip(f"address del {V6.host}/64 dev eth0")
    wait_until(lambda: not net.router.addresses.list(duplicate=True), "the address to come free")
