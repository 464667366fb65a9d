"""DPDK's own devices, which need no privilege."""

import json
import subprocess
import sys

import pytest
from scapy.data import DLT_EN10MB
from scapy.utils import wrpcap

from routelet import InUseError, InvalidError, MachineError, Router
from routelet._engine import identity
from routelet._engine.engine import Engine
from routelet._testbed import wait_until
from routelet.config import Dataplane
from support.families import V4
from support.rig import Rig


def test_a_ping_crosses_memif_to_another_process(tmp_path):
    config = tmp_path / "far.toml"
    config.write_text(
        f"""version = 1
        routes = [{{dst = "default", via = "{V4.address(2, 1)}"}}]
        interfaces.memif = {{port = "memif:{tmp_path}/m", addresses = ["{V4.gateway}/24"]}}"""
    )
    with Router.start(config), Rig(virtual=False) as rig:
        lan = rig.plug("lan", V4.lan_interface, known=[V4.host])
        rig.router.interfaces.add(
            "memif", port=f"memif:{tmp_path}/m,role=client", addresses=[V4.wan_interface]
        )
        wait_until(lambda: rig.router.routes.lookup(V4.gateway), "the link")

        def answer():
            lan.send(V4.echo(V4.gateway))
            return [frame for frame in lan.frames() if frame.payload.src == V4.gateway]

        assert V4.icmp(wait_until(answer, "the far router's answer")[0]) == (0, 0)
    assert not (tmp_path / "m").exists()


def test_a_virtual_device_can_be_closed_and_opened_again_but_not_shared():
    port = "vdev:net_null7,no-rx=1"
    with Router(Engine(Dataplane())) as one, Router(Engine(Dataplane())) as other:
        one.interfaces.add("a", port=port, mtu=9000)
        with pytest.raises(InUseError, match="a is using"):
            one.interfaces.add("b", port=port)
        with pytest.raises(MachineError, match="another port in this process"):
            other.interfaces.add("a", port=port)
        one.interfaces.delete("a")
        other.interfaces.add("a", port=port)
        assert other.interfaces.find("a").carrier


def test_a_device_that_restarts_with_neither_mtu_is_down_and_says_why(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # DPDK 24.11 takes at most 128 characters of arguments
    wrpcap(str(source := tmp_path / "in.pcap"), [], linktype=DLT_EN10MB)
    port = "vdev:net_pcap7,rx_pcap=in.pcap,tx_pcap=out.pcap"
    with Rig() as rig:
        lan = rig.plug("lan", V4.lan_interface)
        rig.router.interfaces.add("wan", port=port, addresses=[V4.wan_interface])
        assert rig.router.interfaces.find("wan").carrier
        source.rename(aside := tmp_path / "aside")  # the driver opens it again at each start
        with pytest.raises(MachineError, match="did not restart as it was either"):
            rig.router.interfaces.set("wan", mtu=9000)
        lan.send(V4.udp(V4.gateway))
        wan = rig.router.interfaces.find("wan")
        assert (wan.carrier, wan.mtu, rig.drops()["no_route"]) == (False, 1500, 1)
        (warning,) = rig.router.status().warnings
        assert warning.startswith(f"wan is down, because {port} has failed: DPDK cannot start net_pcap7")

        aside.rename(source)
        rig.router.interfaces.delete("wan")
        rig.router.interfaces.add("wan", port=port)
        assert rig.router.interfaces.find("wan").carrier


def test_a_port_with_no_mac_address_of_its_own_gets_the_same_one_at_each_start(tmp_path):
    ports = ["vdev:net_null7,no-rx=1", "vdev:net_null8,no-rx=1", f"memif:{tmp_path}/m"]

    def macs():
        with Router(Engine(Dataplane())) as router:
            for number, port in enumerate(ports):
                router.interfaces.add(f"p{number}", port=port)
            return [each.mac for each in router.interfaces.list() if each.port]

    assert len(set(first := macs())) == len(ports)
    assert macs() == first


def test_such_an_address_differs_between_machines(tmp_path):
    (tmp_path / "proc").symlink_to("/proc")
    (tmp_path / "etc").mkdir()
    macs = set()
    for machine in ("one", "other"):
        (tmp_path / "etc/machine-id").write_text(machine)
        macs.add(identity.lasting_mac("tap:t0", tmp_path))
    assert len(macs) == 2


def test_bench_forwards_all_its_traffic_over_a_table_from_a_file(tmp_path):
    table = tmp_path / "table.txt"
    table.write_text("203.0.113.0/24\n192.0.2.0/25\n2001:db8::/32\n")
    command = [sys.executable, "-m", "routelet", "--json", "bench", table, "--seconds", "0.3"]
    results = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [(each["family"], each["routes"]) for each in results] == [("inet", 2), ("inet6", 1)]
    assert all(each["forwarded_share"] > 0.99 for each in results)


@pytest.mark.parametrize("port", ["af_packet:absent0", "af_xdp:absent0", "vdev:net_af_packet0,iface=absent0"])
def test_the_management_interface_cannot_be_a_port(lab, monkeypatch, port):
    monkeypatch.setenv("ROUTELET_MANAGEMENT", "absent0")
    with pytest.raises(InvalidError, match="absent0 is for management"):
        lab.router("r").interfaces.add("x", port=port)
