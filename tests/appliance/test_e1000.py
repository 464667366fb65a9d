"""One boot on the least that a lab tool gives: one CPU, an IDE disk, e1000 NICs and no IOMMU."""

import pytest

from support.edge import RIGHT, edge_network

NETWORK = """\
version: 2
ethernets:
  eth0:
    addresses: [10.0.2.15/24, "2001:db8:f::15/64"]
    gateway4: 10.0.2.2
    nameservers: {addresses: [10.0.2.53]}
"""


@pytest.fixture(scope="module")
def edge():
    with edge_network("e1000", seed={"network-config": NETWORK}, bus="ide", cpus=1) as edge:
        edge.await_forwarding()
        yield edge


def test_it_peers_by_bgp_and_forwards_under_uio(edge):
    assert "Kernel driver in use: uio_pci_generic" in edge.run("lspci -ks 00:11.0")

    for address in RIGHT:
        assert edge.deliveries(edge.left, address, size="imix") == {"right": 1000}


def test_the_seed_gave_management_its_addresses_and_its_default_route_stays_there(edge):
    assert "dynamic" not in edge.run("ip address show mgmt")
    assert "10.0.2.53" in edge.run("resolvectl dns mgmt")
    assert "via 10.0.2.2 dev mgmt" in edge.run("ip route show default")
    assert "0.0.0.0/0" not in edge.run("vtysh -c 'show ip route'")


def test_a_pulled_cable_reaches_frr(edge):
    edge.guest.monitor("set_link", name="nic2", up=False)
    edge.await_success("vtysh -c 'show interface eth2' | grep 'line protocol is down'")

    assert edge.json("route show table all proto bgp") == []
    edge.guest.monitor("set_link", name="nic2", up=True)
    edge.await_forwarding()


def test_jumbo_frames_cross(edge):
    assert edge.carries_jumbo_frames()
    edge.await_forwarding()


def test_the_nic_reports_its_link_and_a_restart_keeps_bgp_up(edge):
    assert "speed 1000 duplex full" in edge.run("routelet link show eth2")

    def flaps():
        return [peer["connectionsDropped"] for peer in edge.frr.json("show bgp neighbors").values()]

    before = flaps()
    for command in ("sudo routelet restart", "sudo systemctl restart routelet"):
        edge.run(command)
        assert edge.json("route show table all proto bgp")
        edge.await_forwarding()
    assert flaps() == before


def test_a_broken_configuration_boots_to_the_last_good_one_and_says_why(edge):
    edge.run("routelet route add blackhole 192.0.2.0/24 && routelet config save")
    edge.run("vtysh -c configure -c 'ip route 203.0.113.0/24 blackhole' -c end -c 'write memory'")
    edge.await_success("sudo grep 203.0.113.0 /data/state/last-good/frr.conf")
    edge.guest.run("""
        printf '[interfaces.wan]\\nport = "pci:0000:00:1e.0"\\n' >>/etc/routelet/routelet.toml
        echo 'rooter bgp 1' >>/etc/frr/frr.conf
        echo 'adresses = []' >>/data/appliance.toml
    """)

    edge.guest.reboot()
    edge.await_forwarding()
    edge.succeeds("systemctl is-system-running --wait")

    banner = edge.run("bash --login -i", stdin="exit\n")
    assert "edge1: NOT HEALTHY" in banner
    for reason in ("there is no PCI device 0000:00:1e.0", "rooter bgp 1", "unknown field `adresses`"):
        assert reason in banner
    assert {"192.0.2.0/24", "203.0.113.0/24"} < {route["dst"] for route in edge.json("route show")}
    assert "dynamic" not in edge.run("ip address show mgmt")

    edge.run("routelet config save && vtysh -c 'write memory'")
    edge.await_success("/usr/lib/routelet/health")
