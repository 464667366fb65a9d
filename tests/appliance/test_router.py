"""The appliance at work, on virtio NICs behind an IOMMU. These tests share one boot."""

import pytest

from routelet._testbed import wait_until
from support.appliance import PATIENCE
from support.edge import RIGHT, bgp, edge_network


@pytest.fixture(scope="module")
def edge():
    with edge_network("virtio", more=("trunk", "customer"), iommu=True) as edge:
        edge.await_forwarding()
        yield edge


def test_it_peers_by_bgp_and_forwards_under_vfio(edge):
    assert "Kernel driver in use: vfio-pci" in edge.run("lspci -ks 00:11.0")
    assert {route["dst"] for route in edge.json("route show table all proto bgp")} >= {
        "198.19.0.0/24",
        "2001:2:0:2::/64",
    }

    for address in RIGHT:
        assert edge.deliveries(edge.left, address, size="imix") == {"right": 1000}
    for address in ("198.18.0.2", "2001:2:0:1::2"):
        assert edge.deliveries(edge.right, address) == {"left": 1000}


def test_the_seed_named_it_and_its_user_has_the_tools(edge):
    edge.await_success("/usr/lib/routelet/health")
    banner = edge.run("bash --login -i", stdin="exit\n")
    script = "from routelet import Router; print(Router.connect().status().workers)"

    assert "edge1: healthy" in banner
    assert "eth1, eth2, eth3" in banner
    assert edge.run(f"python3 -c '{script}'") == "1\n"
    assert "Established" in edge.run("vtysh -c 'show bgp neighbors 10.0.0.2'")


def test_management_and_the_router_know_nothing_of_each_other(edge):
    edge.run("routelet route add blackhole 10.0.2.0/24")  # which is management's network
    edge.await_success("sudo ip -n router route show 10.0.2.0/24 | grep blackhole")

    assert "blackhole" not in edge.run("ip route")
    assert "10.0.2.15" in edge.run("ip address show mgmt")
    assert "mgmt" not in edge.run("vtysh -c 'show interface brief' -c 'show ip route'")
    assert "use sudo" in edge.run("! routelet link add x port tap:x 2>&1")
    address = "$(ethtool -i mgmt | sed -n 's/^bus-info: //p')"
    for port in ("af_packet:mgmt", f"pci:{address}"):
        assert "is for management" in edge.guest.run(f"! routelet link add x port {port} 2>&1").stdout
    assert "routelet_" in edge.run("curl --silent http://10.0.2.15:9820/metrics")
    for port in (22, 9820):
        with edge.peer.socket() as client, pytest.raises(ConnectionRefusedError):
            client.connect(("10.0.0.1", port))
    edge.run("routelet route del blackhole 10.0.2.0/24")


def test_killing_routelet_leaves_the_peering_up_and_forwarding_returns(edge):
    def sessions():
        peers = edge.frr.json("show bgp neighbors").values()
        return [(peer["bgpState"], peer["connectionsEstablished"]) for peer in peers]

    before, pid = sessions(), edge.json("status")["pid"]

    edge.run(f"sudo kill -KILL {pid}")
    edge.await_success("routelet status")
    edge.await_forwarding()

    assert edge.json("status")["pid"] != pid
    assert all(edge.deliveries(edge.left, address) == {"right": 1000} for address in RIGHT)
    assert sessions() == before
    assert {state for state, _ in before} == {"Established"}


def test_a_routing_daemon_that_cannot_run_is_a_fault(edge):
    edge.run("sudo chmod -x /usr/lib/frr/pbrd && sudo kill -KILL $(cat /run/frr/pbrd.pid)")
    edge.await_success("/usr/lib/routelet/health | grep 'pbrd is'")
    edge.run(
        "sudo chmod +x /usr/lib/frr/pbrd && sudo ip netns exec router /usr/lib/frr/watchfrr.sh restart pbrd"
    )
    edge.await_success("/usr/lib/routelet/health")


def test_jumbo_frames_cross(edge):
    assert edge.carries_jumbo_frames()
    edge.await_forwarding()


VRFS = """\
link add red type vrf table 10
link add blue type vrf table 20
link set eth4 master red
addr add 10.9.0.1/30 dev eth4
"""
VLANS = {11: "red", 12: "red", 21: "blue", 22: "blue"}  # each VRF has 10.1.0.0/24 and 10.2.0.0/24
VRF_ROUTES = """\
vrf red
 ip route 198.51.100.0/24 10.2.0.2
 ip route 203.0.113.0/24 10.2.0.2 eth3.22 nexthop-vrf blue
exit-vrf
vrf blue
 ip route 198.51.100.0/24 10.2.0.2
exit-vrf
"""
IMPORT = "router bgp 65001 vrf blue\n address-family ipv4 unicast\n import vrf red\n"


def vlan_hosts(edge):
    """One on each VLAN of the trunk, through a bridge that pays no heed to tags."""
    trunk, hosts = edge.more["trunk"], {}
    trunk.ip("link add bridge0 up type bridge", "link set eth0 master bridge0")
    for vlan, vrf in VLANS.items():
        trunk.ip(f"link add host{vlan} up type veth peer name port{vlan}")
        trunk.ip(f"link set port{vlan} up master bridge0")
        network, name = f"10.{vlan % 10}.0", f"{vrf}{vlan % 10}"
        hosts[name] = edge.traffic.port(
            *(f"af_packet:host{vlan}", f"{network}.2/24"),
            **{"gateway": f"{network}.1", "vlan": vlan, "name": name, "netns": trunk.name},
        )
    return hosts


def test_two_kernel_vrfs_under_one_frr_keep_apart_but_for_what_is_leaked(edge):
    hosts, customer = vlan_hosts(edge), edge.more["customer"]
    customer.ip("address add 10.9.0.2/30 dev eth0", "address add 10.99.0.1/24 dev lo")
    edge.testbed.frr(customer, bgp(65003, 65001, ["10.9.0.1"], ["10.99.0.0/24"]))
    vlans = "".join(
        f"link add link eth3 name eth3.{vlan} type vlan id {vlan}\n"
        f"link set eth3.{vlan} master {vrf}\n"
        f"addr add 10.{vlan % 10}.0.1/24 dev eth3.{vlan}\n"
        for vlan, vrf in VLANS.items()
    )

    edge.run("routelet batch -", stdin=VRFS + vlans)
    edge.await_success("vtysh -c 'show ip route vrf blue' | grep eth3.22")
    in_red = bgp(65001, 65003, ["10.9.0.2"], ["10.1.0.0/24"], vrf="red")
    edge.run("vtysh -f /dev/stdin", stdin=VRF_ROUTES + in_red + IMPORT)
    edge.await_success("routelet route show vrf blue | grep 10.99.0.0/24")
    wait_until(lambda: customer.ip("route show 10.1.0.0/24"), "red's route at the customer", PATIENCE)

    assert edge.deliveries(hosts["red1"], "10.2.0.2") == {"red2": 1000}
    assert edge.deliveries(hosts["blue1"], "10.2.0.2") == {"blue2": 1000}
    assert edge.deliveries(hosts["red1"], "198.51.100.1") == {"red2": 1000}
    assert edge.deliveries(hosts["blue1"], "198.51.100.1") == {"blue2": 1000}
    assert edge.deliveries(hosts["red1"], "203.0.113.1") == {"blue2": 1000}
    assert hosts["red1"].ping("10.99.0.1", timeout=60)
    assert edge.json("trace 10.99.0.1 from 10.1.0.2 iif eth3.21")["oif"] == "eth4"
    assert edge.json("trace 203.0.113.1 from 10.1.0.2 iif eth3.21")["verdict"] == "drop"
    assert edge.json("trace 198.19.0.2 from 10.1.0.2 iif eth3.11")["verdict"] == "drop"
    audit = edge.json("audit")
    assert (audit["differences"], audit["complete"], edge.json("status")["warnings"]) == ([], True, [])


SCRIPT = """\
import os, pathlib
from routelet import Route, Router

runs = pathlib.Path("runs")
runs.open("a").write(f"{os.getuid()} {os.access('/data/routelet', os.W_OK)}\\n")
assert len(runs.read_text().splitlines()) > 1, "the first run fails"
Router.connect(owner="blocklist").routes.sync([Route(dst="192.0.2.0/24", type="blackhole")])
"""


def test_a_script_runs_without_privilege_until_it_succeeds_and_again_for_a_new_router(edge):
    blocked = "routelet route show owner blocklist | grep 192.0.2.0/24"

    edge.run("cat >/data/scripts/blocklist.py", stdin=SCRIPT)
    edge.await_success(blocked)

    assert edge.run("cat /data/state/scripts/blocklist.py/runs") == "1001 False\n" * 2
    assert "the first run fails" in edge.run("journalctl -u routelet-script@blocklist.py")
    edge.run("sudo systemctl restart routelet")
    edge.await_success(blocked)
    edge.run("rm /data/scripts/blocklist.py")
    edge.await_success("! systemctl is-active routelet-script@blocklist.py")
    edge.await_forwarding()
