"""A daemon on a test device that has real drivers' habits; nic.c beside this file says how."""

import contextlib
import os
import re
import select
import socket
from pathlib import Path

import pytest
from scapy.layers.inet import IP
from scapy.layers.inet6 import ICMPv6ND_NA, ICMPv6ND_NS, IPv6
from scapy.layers.l2 import ARP, Dot1Q, Ether

from routelet import InvalidError, MachineError, Router, config
from routelet._cli.doctor import memory
from routelet._testbed import wait_until
from support.lacp import GROUP, lacpdu
from support.programs import BUILD

PEER = "02:00:00:00:00:02"
CONFIG = """version = 1
[interfaces.wan]
port = "vdev:net_null0,no-rx=1"
addresses = ["192.0.2.1/24", "2001:db8::1/64"]
"""


class Nic:
    def __init__(self, wire, router):
        self.wire, self.router = wire, router
        self.said, self.frames = [], []

    def _listen(self):
        with contextlib.suppress(BlockingIOError):
            while data := self.wire.recv(4096, socket.MSG_DONTWAIT):
                self.said.append(data[1:].decode()) if data[:1] == b"#" else self.frames.append(Ether(data))

    def hears(self, text):
        wait_until(lambda: self._listen() or text in self.said, f"the NIC to be told {text!r}")
        self.said.remove(text)

    def answer(self, question, wanted):
        def find():
            self.wire.send(bytes(question))
            self._listen()
            return [frame for frame in self.frames if frame.dst == PEER and wanted in frame]

        self.frames.clear()
        return wait_until(find, "an answer")[0]

    def resolves(self, address, to="ff:ff:ff:ff:ff:ff", vlan=None):
        header = Ether(src=PEER, dst=to) / Dot1Q(vlan=vlan) if vlan else Ether(src=PEER, dst=to)
        return self.answer(header / ARP(hwsrc=PEER, psrc=address[:-1] + "2", pdst=address), ARP).hwsrc


@pytest.fixture
def plug(tmp_path, monkeypatch):
    def start(driver, more="", start=None):
        listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        listener.bind(str(tmp_path / "wire"))
        listener.listen()
        monkeypatch.setenv("NIC_SOCKET", listener.getsockname())
        monkeypatch.setenv("NIC_DRIVER", driver)
        monkeypatch.setenv("LD_PRELOAD", f"{os.getenv('LD_PRELOAD', '')} {BUILD}/tests/ports/libnic.so")
        (file := tmp_path / "router.toml").write_text(CONFIG + more)
        router = start(file.read_text()) if start else stack.enter_context(Router.start(file))
        return Nic(stack.enter_context(listener.accept()[0]), router)

    with contextlib.ExitStack() as stack:
        yield start


def test_a_driver_that_gives_32_at_a_time_still_fills_a_burst(plug):
    nic = plug("net_ixgbe")
    nic.wire.send(b"#burst")
    nic.hears("gave 32 of room for 64")
    nic.hears("gave 32 of room for 32")


@pytest.mark.parametrize(
    ("driver", "naps"), [("net_ixgbe", False), ("net_e1000_em", True), ("net_virtio", True)]
)
def test_a_worker_naps_only_if_the_ring_would_outlast_that(plug, driver, naps):
    router = plug(driver).router
    threads = Path(f"/proc/{router.status().pid}/task").iterdir()
    (worker,) = (each for each in threads if "rl-worker" in (each / "comm").read_text())

    def count():
        return int(re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", (worker / "status").read_text())[1])

    before, until = count(), router.status().uptime + 0.3
    wait_until(
        lambda: router.status().uptime > until and (not naps or count() > before + 20), "some idle time"
    )
    assert (count() > before + 20) == naps


def test_an_untrusted_vf_in_a_bond_hears_lacp_and_the_bonds_addresses_and_vlans(plug):
    nic = plug("net_iavf")
    links = nic.router.interfaces
    links.add("bond0", type="bond", mode="802.3ad")
    links.set("wan", addresses=[], master="bond0")
    heard = wait_until(lambda: nic._listen() or [each for each in nic.frames if each.dst == GROUP], "LACP")
    nic.wire.send(bytes(lacpdu(heard[0])))
    wait_until(lambda: links.find("bond0").carrier, "carrier")
    links.add("v", parent="bond0", vlan=7, addresses=["10.7.0.1/24"])
    assert nic.resolves("10.7.0.1", to=links.find("bond0").mac, vlan=7) == links.find("bond0").mac
    links.set("bond0", addresses=["2001:db8::1/64"])
    asking = IPv6(src="2001:db8::2", dst="ff02::1:ff00:1") / ICMPv6ND_NS(tgt="2001:db8::1")
    assert nic.answer(Ether(src=PEER, dst="33:33:ff:00:00:01") / asking, ICMPv6ND_NA)


@pytest.mark.parametrize("driver", ["net_ixgbe_vf", "net_iavf"])
def test_an_untrusted_vf_is_given_its_mac_multicast_and_vlan_filters(plug, driver):
    nic = plug(driver)
    nic.router.interfaces.add("v", parent="wan", vlan=7, mac="02:00:00:00:07:07", addresses=["10.7.0.1/24"])
    assert nic.resolves("10.7.0.1", to="02:00:00:00:07:07", vlan=7) == "02:00:00:00:07:07"
    asking = IPv6(src="2001:db8::2", dst="ff02::1:ff00:1") / ICMPv6ND_NS(tgt="2001:db8::1")
    assert nic.answer(Ether(src=PEER, dst="33:33:ff:00:00:01") / asking, ICMPv6ND_NA)
    assert nic.router.status().warnings == ()

    nic.router.interfaces.set("v", addresses=[f"2001:db8:7::{n}/64" for n in range(1, 20)])
    (warning,) = nic.router.status().warnings
    assert "multicast addresses" in warning
    assert "trust on" in warning
    nic.router.interfaces.delete("v")
    assert nic.router.status().warnings == ()


def test_an_untrusted_vf_is_given_a_macvlans_address(plug):
    nic, mac = plug("net_iavf"), "00:00:5e:00:01:07"
    nic.router.interfaces.add("v", type="macvlan", parent="wan", mac=mac, addresses=["10.7.0.1/24"])
    assert nic.resolves("10.7.0.1", to=mac) == mac


@pytest.mark.root
def test_a_vf_receives_the_groups_that_a_program_joins_on_its_twin(plug, testbed):
    box = testbed.namespace("r")
    nic = plug("net_iavf", "[kernel]\ntwins = true\n", lambda text: testbed.routelet(box, text).router)
    with box.socket(socket.AF_INET, socket.SOCK_RAW, 89) as ospf:
        membership = socket.inet_aton("224.0.0.5") + socket.inet_aton("192.0.2.1")
        ospf.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
        hello = (
            Ether(src=PEER, dst="01:00:5e:00:00:05")
            / IP(src="192.0.2.2", dst="224.0.0.5", proto=89)
            / b"hello"
        )
        assert wait_until(
            lambda: nic.wire.send(bytes(hello)) and select.select([ospf], [], [], 0.1)[0], "OSPF"
        )


def test_a_device_that_is_reset_is_opened_again_with_its_filters(plug):
    nic = plug("net_iavf", '[interfaces.v]\nparent = "wan"\nvlan = 7\naddresses = ["10.7.0.1/24"]\n')
    nic.hears("queues 1/2")
    assert nic.resolves("10.7.0.1", vlan=7)
    nic.wire.send(b"#reset")
    nic.hears("queues 1/2")
    assert nic.resolves("10.7.0.1", vlan=7)
    assert nic.router.status().warnings == ()


def test_a_device_that_is_removed_goes_down_and_says_why(plug):
    nic = plug("net_ixgbe")
    nic.wire.send(b"#remove")
    wait_until(lambda: not nic.router.interfaces.find("wan").carrier, "the link to go down")
    (warning,) = nic.router.status().warnings
    assert re.match(r"wan is down, because .* has failed: it was removed", warning)


@pytest.mark.parametrize(
    ("driver", "queues"),
    [
        ("net_ixgbe", "3/4"),
        ("net_ixgbe_vf", "2/4"),
        ("net_vmxnet3", "2/2"),
        ("net_virtio", "3/3"),
        ("net_e1000_em", "1/1"),
    ],
)
def test_three_workers_start_on_whatever_queues_there_are_and_arp_takes_the_spare_one(plug, driver, queues):
    nic = plug(driver, "[dataplane]\nworkers = 3\n")
    nic.hears(f"queues {queues}")
    assert nic.resolves("192.0.2.1")
    assert {text for text in nic.said if "sent" in text} == {f"sent on {3 if queues.endswith('4') else 0}"}


def test_an_mtu_beyond_the_model_is_refused_with_its_limit(plug):
    nic = plug("net_e1000_em")
    with pytest.raises(InvalidError, match="mtu: net_null0 carries an MTU of at most 4078"):
        nic.router.interfaces.set("wan", mtu=9000)
    nic.router.interfaces.set("wan", mtu=4078)
    assert nic.resolves("192.0.2.1")


def test_a_devices_own_figures_are_reported(plug):
    wan = plug("net_ixgbe").router.stats().interfaces["wan"]
    assert (wan.device.speed, wan.device.duplex, wan.device.rx_errors, wan.device.tx_errors) == (
        10_000,
        "full",
        7,
        9,
    )
    assert "rx_good_packets" in wan.device.extended
    assert wan.drops == {"rx_overrun": 5}


def test_speed_autonegotiation_and_fec_can_be_set(plug):
    nic = plug("net_ixgbe", 'speed = 1000\nfec = "rs"\n')
    nic.hears("speeds 0x20")
    nic.hears("fec 0x8")
    nic.router.interfaces.set("wan", autoneg=False, fec=None)
    nic.hears("speeds 0x21")
    nic.hears("fec 0x2")
    with pytest.raises(InvalidError, match=r"speed: .* does not offer a speed of 25000"):
        nic.router.interfaces.set("wan", speed=25_000)
    assert nic.router.interfaces.find("wan").speed == 1000
    assert nic.resolves("192.0.2.1")


def test_a_setting_that_a_port_lacks_is_refused(plug):
    router = plug("net_iavf").router
    with pytest.raises(MachineError, match="fec: DPDK cannot set the FEC"):
        router.interfaces.set("wan", fec="rs")
    with pytest.raises(InvalidError, match="speed: is only for a pci or vdev port"):
        router.interfaces.add("x", port="tap:x", speed=1000)
    with pytest.raises(InvalidError, match="speed: is required"):
        router.interfaces.set("wan", autoneg=False)


def test_setting_a_link_down_turns_its_laser_off_and_a_new_mtu_leaves_it_so(plug):
    nic = plug("net_ixgbe")
    nic.router.interfaces.set("wan", up=False)
    nic.hears("laser off")
    nic.router.interfaces.set("wan", mtu=9000)
    nic.hears("laser off")
    nic.router.interfaces.set("wan", up=True)
    nic.hears("laser on")
    assert nic.resolves("192.0.2.1")


def test_the_doctor_counts_the_buffers_that_a_start_makes(plug, monkeypatch):
    monkeypatch.setattr(memory, "_SHARERS", 4)  # as without huge pages
    more = "mtu = 9000\n[dataplane]\nworkers = 2\nbuffers_mib = 1024\n"
    made = plug("net_ixgbe", more).router.stats().pools.values()
    assert sorted(pool.size for pool in made) == sorted(
        n for n, _ in memory.pools(config.loads(CONFIG + more), {})
    )
