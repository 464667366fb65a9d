"""A lab's link is as strict as a real one."""

import pytest
from scapy.layers.l2 import Dot1Q

from support.families import V4
from support.line import Line, far_packet
from support.rig import Rig


@pytest.mark.parametrize("tagged", [False, True])
def test_a_frame_above_the_receivers_mtu_is_dropped_but_a_tag_is_allowed_for(tagged):
    with Rig() as rig:
        lan = rig.plug("lan", V4.lan_interface, mtu=1400)
        wan = rig.plug("wan", V4.wan_interface, known=[V4.gateway])
        rig.router.interfaces.add("guest", parent="lan", vlan=20)
        packets = [V4.udp(V4.gateway, size=size) for size in (1401, 1400)]
        lan.send(*(Dot1Q(vlan=20) / packet if tagged else packet for packet in packets))
        assert (wan.one().len, rig.drops()) == (1400, {"rx_over_mtu": 1})
        rig.router.interfaces.set("lan", mtu=1401)
        lan.send(packets[0])
        assert wan.one().len == 1401


def test_a_journey_ends_where_a_frame_is_too_long(lab):
    line = Line(lab)
    fits, long = (far_packet(payload=bytes(size - 28)) for size in (1500, 1501))
    assert lab.trace(line.a, fits).verdict == "received"
    journey = lab.trace(line.a, long)
    assert (journey.path, journey.reason) == (["a", "r1"], "rx_over_mtu")
    line.a.send(long)
    line.b.expect_none(ipproto="udp")
    assert line.r.stats().drops == {"rx_over_mtu": 1}
