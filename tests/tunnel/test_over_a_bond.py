"""A tunnel over stacked VLANs on a bond, with bursts long enough to wait between the stages."""

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import GRE, Dot1AD, Dot1Q, Ether

from support.lacp import NEIGHBOUR, Bonded

LOCAL, REMOTE, PC, FAR = "192.0.2.1", "192.0.2.2", "10.0.0.2", "10.2.0.9"
FLOWS = range(1000, 1150)
STATEFUL = """table inet f {
    chain input { type filter hook input priority 0; policy drop; ct state established accept; }
    chain forward {
        type filter hook forward priority 0; policy drop
        ct state established accept
        iifname "lan" oifname "tun" accept
    }
}"""


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("ruleset", [None, STATEFUL], ids=["plain", "firewall"])
def test_every_flow_goes_and_is_answered(workers, ruleset):
    with Bonded(workers=workers) as net:
        net.answer()
        r = net.router
        r.interfaces.add("outer", parent="bond0", vlan=5, protocol="802.1ad")
        r.interfaces.add("inner", parent="outer", vlan=6, addresses=[f"{LOCAL}/24"])
        r.neighbours.add(REMOTE, dev="inner", lladdr=NEIGHBOUR)
        r.interfaces.add("tun", type="gre", local=LOCAL, remote=REMOTE, dev="inner")
        r.routes.add(FAR, dev="tun")
        if ruleset:
            r.firewall.load(text=ruleset)

        net.lan.send(*(IP(src=PC, dst=FAR) / UDP(sport=flow, dport=7) for flow in FLOWS))
        sent = [frame for member in net.members for frame in member.frames() if GRE in frame]
        assert sorted(frame[UDP].sport for frame in sent) == [*FLOWS]
        assert {(frame.vlan, frame.payload.payload.vlan) for frame in sent} == {(5, 6)}

        header = Ether(src=NEIGHBOUR, dst=net.mac) / Dot1AD(vlan=5) / Dot1Q(vlan=6)
        wrapped = header / IP(src=REMOTE, dst=LOCAL) / GRE() / IP(src=FAR, dst=PC)
        net.members[1].send(*(wrapped / UDP(sport=7, dport=flow) for flow in FLOWS))
        assert ([frame.dport for frame in net.lan.frames()], net.drops()) == ([*FLOWS], {})

        for member in net.members:
            member.set_up(False)
        assert not net.carrier("tun")
