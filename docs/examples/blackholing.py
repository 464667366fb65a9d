"""Remote-triggered blackholing, by destination and by source.

A blackhole route drops what is sent to its prefix. With a loose reverse-path check on the uplink, it also
drops what comes from there. FRR's blackhole routes act in the same way.
"""

from routelet import Route
from routelet.lab import Lab
from routelet.packet import udp

with Lab() as lab:
    r, servers, isp = lab.router("r"), lab.host("servers"), lab.host("isp")
    lab.link(r.at("lan", "198.51.100.1/24"), servers.at("eth0", "198.51.100.2/24", "198.51.100.3/24"))
    lab.link(r.at("wan", "192.0.2.1/30"), isp.at("eth0", "192.0.2.2/30"))
    r.routes.add("default", via="192.0.2.2", owner="uplink")
    r.interfaces.set("wan", urpf="loose", urpf_allow_default=True)

    victim, attackers = "198.51.100.3/32", "203.0.113.0/24"
    r.routes.sync([Route(victim, type="blackhole"), Route(attackers, type="blackhole")])

    isp.send(udp(src="198.18.0.1", dst="198.51.100.3"))
    isp.send(udp(src="203.0.113.7", dst="198.51.100.2"))
    servers.expect_none(ipproto="udp")
    assert r.stats().drops == {"blackhole_route": 1, "urpf": 1}

    r.routes.sync([])  # lifts them all, and leaves other owners' routes alone
    isp.send(udp(src="203.0.113.7", dst="198.51.100.3"))
    servers.expect(src="203.0.113.7")
