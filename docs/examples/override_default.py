"""A second table takes over the Internet traffic, without a copy of main's other routes.

`suppress_prefixlength=0` uses all of main except its default route.
"""

from routelet.lab import Lab
from routelet.packet import udp

with Lab() as lab:
    r, pc, isp, vpn = lab.router("r"), lab.host("pc"), lab.host("isp"), lab.host("vpn")
    lab.link(r.at("lan", "10.0.0.1/24"), pc.at("eth0", "10.0.0.2/24"))
    lab.link(r.at("wan", "192.0.2.1/30"), isp.at("eth0", "192.0.2.2/30"))
    lab.link(r.at("vpn", "10.9.0.1/30"), vpn.at("eth0", "10.9.0.2/30"))

    with r.transaction() as tx:
        tx.routes.add("default", via="192.0.2.2")
        tx.routes.add("198.51.100.0/24", via="192.0.2.2")
        tx.routes.add("default", via="10.9.0.2", table=200)
        tx.rules.add(priority=2000, table="main", suppress_prefixlength=0)
        tx.rules.add(priority=2010, iif="lan", table=200)

    pc.send(udp(dst="198.51.100.9"))
    isp.expect(dst="198.51.100.9")
    pc.send(udp(dst="203.0.113.9"))
    vpn.expect(dst="203.0.113.9")
