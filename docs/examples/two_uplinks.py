"""Chooses the uplink by source address, after main has had its say on your own networks.

The data plane has no NAT, so each provider routes a prefix to you, and expects only that prefix as a source.
If a provider filters the other's prefix, fail at once instead: add an `unreachable` default with a high
metric to each table.
"""

from routelet.lab import Lab
from routelet.packet import udp

with Lab() as lab:
    r, pc, isp1, isp2 = lab.router("r"), lab.host("pc"), lab.host("isp1"), lab.host("isp2")
    lab.link(r.at("lan", "198.51.100.1/24", "203.0.113.1/24"), pc.at("eth0", "198.51.100.2/24"))
    lab.link(r.at("wan1", "192.0.2.1/30"), isp1.at("eth0", "192.0.2.2/30"))
    wan2 = lab.link(r.at("wan2", "192.0.2.5/30"), isp2.at("eth0", "192.0.2.6/30"))

    with r.transaction() as tx:
        tx.tables.add("isp1", id=101)
        tx.tables.add("isp2", id=102)
        tx.routes.add("default", via="192.0.2.2", table="isp1")
        tx.routes.add("default", via="192.0.2.6", table="isp2")
        tx.routes.add("default", via="192.0.2.2", metric=10)  # for other sources, and when a link is down
        tx.routes.add("default", via="192.0.2.6", metric=20)
        tx.rules.add(priority=2000, table="main", suppress_prefixlength=0)
        tx.rules.add(priority=2010, src="198.51.100.0/24", table="isp1")
        tx.rules.add(priority=2020, src="203.0.113.0/24", table="isp2")

    pc.send(udp(src="198.51.100.2", dst="198.18.0.1"))
    isp1.expect(src="198.51.100.2")
    pc.send(udp(src="203.0.113.2", dst="198.18.0.1"))
    isp2.expect(src="203.0.113.2")

    wan2.down()
    pc.send(udp(src="203.0.113.2", dst="198.18.0.1"))
    isp1.expect(src="203.0.113.2")
