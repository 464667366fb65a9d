"""A lab in which DNS takes a second uplink, until that link goes down."""

from routelet import NextHop
from routelet.lab import Lab
from routelet.packet import udp

with Lab() as lab:  # no root, no huge pages, no NIC
    r = lab.router("r1")
    a, b, c = lab.host("a"), lab.host("b"), lab.host("c")
    lab.link(r.at("lan", "10.0.0.1/24"), a.at("eth0", "10.0.0.2/24"))
    lab.link(r.at("wan1", "192.0.2.1/30"), b.at("eth0", "192.0.2.2/30"))
    wan2 = lab.link(r.at("wan2", "192.0.2.5/30"), c.at("eth0", "192.0.2.6/30"))

    with r.transaction() as tx:  # all or nothing
        tx.tables.add("isp2", id=200, engine="auto")
        tx.vrfs.add("red", table=10)
        tx.routes.add("0.0.0.0/0", via="192.0.2.2")
        tx.routes.add("0.0.0.0/0", via="192.0.2.6", table="isp2")
        tx.rules.add(priority=2000, table="main", suppress_prefixlength=0)  # VRFs come first, at 1000
        tx.rules.add(priority=2100, iif="lan", ipproto="udp", dport=53, table="isp2")
    r.routes.add("198.18.0.0/15", nexthops=[NextHop(via="192.0.2.2", weight=3), NextHop(via="192.0.2.6")])
    assert r.routes.lookup("198.18.0.1") == r.routes.find("198.18.0.0/15")  # lookup_many() takes a sequence

    query = udp(src="10.0.0.2", dst="203.0.113.9", dport=53)
    trace = r.trace(query, iif="lan")  # the real stages, with no side effect; print() explains each step
    assert (trace.verdict, trace.rule, trace.oif) == ("forward", r.rules.find(2100), "wan2")
    a.send(query)
    assert c.expect(dport=53).ttl == 63  # a failure shows where the packet went instead
    b.expect_none(dport=53)

    with r.events("interface") as events:
        wan2.down()
        events.wait(name="wan2", carrier=False, timeout=1)
    assert r.trace(query, iif="lan").oif == "wan1"
    lab.advance(seconds=60)  # virtual time
