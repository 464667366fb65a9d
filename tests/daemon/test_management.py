"""No port takes the management interface, by any of its names."""

import pytest

from routelet import InvalidError
from routelet._engine.machine import check_not_management

REFUSAL = "port: mgmt is for management"


@pytest.fixture(params=["mgmt", "under a bond"])
def machine(request, tmp_path, monkeypatch):
    """A made-up /sys, in which management is by the NIC 0000:03:00.0, behind a PCI bridge."""
    monkeypatch.setenv("ROUTELET_MANAGEMENT", "mgmt")
    (net := tmp_path / "sys/class/net").mkdir(parents=True)
    card = tmp_path / "sys/devices/pci0000:00/0000:00:01.0/0000:03:00.0/net"
    (nic := card / ("mgmt" if request.param == "mgmt" else "nic0")).mkdir(parents=True)
    (nic / "address").write_text("02:00:00:00:00:0a\n")
    (net / nic.name).symlink_to(nic)
    if nic.name != "mgmt":
        (net / "mgmt").mkdir()
        (net / "mgmt/lower_nic0").symlink_to(nic)
    return tmp_path, nic.name


@pytest.mark.parametrize(
    "port",
    [
        "pci:0000:03:00.0",
        "pci:03:00.0,mprq_en=1",
        "af_packet:NIC",
        "af_xdp:NIC",
        "tap:mgmt",
        "vdev:net_pcap0,rx_iface=NIC,tx_pcap=out",
        "vdev:net_pcap0,rx_iface_in=any",
        "vdev:net_bonding0,mode=1,slave=3:0.0",
        "vdev:net_failsafe0,dev(net_tap0,remote=NIC),dev(net_null0)",
        "vdev:net_vdev_netvsc0,mac=02:00:00:00:00:0A",
    ],
)
def test_a_port_that_reaches_management_is_refused(machine, port):
    root, nic = machine
    with pytest.raises(InvalidError, match=REFUSAL):
        check_not_management(port.replace("NIC", nic), root)


def test_its_neighbours_and_namesakes_are_not(machine):
    for port in (
        "pci:03:00.1",
        "pci:00:01.0",
        "af_packet:mgmt2",
        "memif:mgmt",
        "vdev:net_pcap0,tx_pcap=/mgmt",
    ):
        assert check_not_management(port, machine[0]) is None


@pytest.mark.root
def test_the_kernel_is_asked_for_its_other_names_and_what_is_under_it(testbed, monkeypatch):
    monkeypatch.setenv("ROUTELET_MANAGEMENT", "mgmt")
    box = testbed.namespace("box")
    box.ip("link add nic0 type veth peer name spare", "link property add dev nic0 altname enp3s0")
    box.ip("link add mgmt type bridge", "link set nic0 master mgmt")
    r = testbed.routelet(box, "version = 1").router
    for port in ("af_packet:nic0", "vdev:net_af_packet0,iface=enp3s0"):
        with pytest.raises(InvalidError, match=REFUSAL):
            r.interfaces.add("x", port=port)
    r.interfaces.add("x", port="af_packet:spare")
