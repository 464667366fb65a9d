"""The branch's own files, under traffic, through the loss of an ISP and a restart. It needs no root."""

from pathlib import Path

import pytest

from routelet.packet import udp


def test_an_isp_fails_and_then_the_router_restarts(lab, traffic):
    r, pc = lab.router("r", config=Path(__file__).with_name("router.toml")), lab.host("pc")
    lab.link(r.at("trunk"), pc.at("eth0", "10.7.10.20/24", vlan=10))
    lines = []
    for n, network in ((1, "192.0.2"), (2, "203.0.113")):  # these stand in for dhcpcd
        lines.append(lab.link(r.at(f"wan{n}"), lab.host(f"isp{n}").at("eth0", f"{network}.1/24"), delay=0.01))
        r.addresses.add(f"{network}.100/24", dev=f"wan{n}")
        r.routes.add("default", via=f"{network}.1", metric=100 * n)
    assert lab.ping_all(sources=pc)

    run = traffic.start(pc, udp(dst="198.51.100.2", dport=443), rate=1000, duration=10)
    lab.advance(2)
    lines[0].down()
    lab.advance(2)
    lab.restart(r, downtime=3)

    result = run.wait()
    assert result.outage == pytest.approx(3, abs=0.05)  # the longer of the two
    assert result.lost == pytest.approx(3000, abs=50)
    assert set(result.received_by) == {"isp1", "isp2"}
    pc.send(udp(dst="198.51.100.2", dport=80))
    lab.nodes["isp2"].expect(src="203.0.113.100", dport=80)  # it still translates
    assert lab.ping_all(sources="isp2", targets=pc).failed  # and still filters
