"""Each drop is counted for one interface: where the packet came in, or where it could not leave."""

import subprocess
import sys

from scapy.layers.l2 import Dot1Q, Ether

from support.families import V4
from support.line import Line
from support.rig import Rig


def drops(router):
    return {name: each.drops for name, each in router.stats().interfaces.items() if each.drops}


def test_they_are_counted_where_packets_came_in_and_start_at_zero():
    with Rig() as rig:
        lan = rig.plug("lan", V4.lan_interface)
        rig.router.interfaces.add("v", parent="lan", vlan=7)
        header = Ether(src=lan.mac, dst=lan.router_mac)
        lan.send(*(header / Dot1Q(vlan=vlan) / V4.udp("198.18.0.1") for vlan in (7, 7, 8)))
        lan.send(Ether(src=lan.mac, dst="02:00:00:00:09:09") / V4.udp("198.18.0.1"))
        assert drops(rig.router)["v"]["no_route"] == 2
        assert drops(rig.router)["lan"] == {"no_interface": 1, "other_host": 1}

        rig.router.interfaces.delete("v")
        rig.router.interfaces.add("v", parent="lan", vlan=7)
        assert "v" not in drops(rig.router)


def test_a_frame_that_the_port_refuses_is_a_drop_there_and_is_not_captured_as_sent(lab):
    line = Line(lab).warm()
    line.last.set(bandwidth=1e6)
    with (
        line.r.capture("out", direction="out", filter="udp") as sent,
        line.r.capture("out", direction="drop") as dropped,
    ):
        result = line.run(count=400, rate=100_000, drain=5)
        assert 0 < result.lost == len(dropped.read(0)) == 400 - len(sent.read(0))
    assert drops(line.r) == {"out": {"tx_full": result.lost}}


def test_the_jumbo_pool_is_made_when_an_mtu_is_set_and_never_for_a_frame():
    script = """if True:
        from routelet.lab import Lab
        with Lab() as lab:
            router = lab.router("r")
            lab.link(router.at("lan"), lab.host("a").at("eth0"))
            assert "jumbo" not in router.stats().pools
            router.interfaces.set("lan", mtu=9000)
            assert "jumbo" in router.stats().pools
    """
    subprocess.run([sys.executable, "-c", script], check=True)
