"""BGP in a lab: a site with two providers prefers one, and falls back to the other.

Needs root and FRR.
"""

from routelet.lab import Lab

SITE = """
bgp route-map delay-timer 1
route-map preferred permit 10
 set local-preference 200
router bgp 65000
 no bgp ebgp-requires-policy
 neighbor 192.0.2.2 remote-as 65001
 neighbor 192.0.2.6 remote-as 65002
 address-family ipv4 unicast
  network 10.0.0.0/24
  neighbor 192.0.2.2 route-map preferred in
"""
PROVIDER = """
router bgp {asn}
 no bgp ebgp-requires-policy
 neighbor {site} remote-as 65000
 address-family ipv4 unicast
  network 203.0.113.0/24
"""

with Lab(clock="real") as lab:
    site = lab.router("site", frr=SITE)  # or the path of an frr.conf
    isp1 = lab.router("isp1", frr=PROVIDER.format(asn=65001, site="192.0.2.1"))
    isp2 = lab.router("isp2", frr=PROVIDER.format(asn=65002, site="192.0.2.5"))
    laptop = lab.host("laptop", namespace=True)
    lab.link(site.at("lan", "10.0.0.1/24"), laptop.at("eth0", "10.0.0.2/24"))
    wan1 = lab.link(site.at("wan1", "192.0.2.1/30"), isp1.at("customer", "192.0.2.2/30"))
    lab.link(site.at("wan2", "192.0.2.5/30"), isp2.at("customer", "192.0.2.6/30"))
    for isp in (isp1, isp2):  # each has a copy of one anycast service
        lab.link(isp.at("dc", "203.0.113.1/24"), lab.host(f"{isp.name}-dns").at("eth0", "203.0.113.53/24"))

    lab.converge()
    print(site.vtysh("show bgp ipv4 unicast"))
    paths = site.vtysh("show bgp ipv4 unicast 203.0.113.0/24", json=True)["paths"]
    assert {path["aspath"]["string"] for path in paths} == {"65001", "65002"}
    route = site.routes.lookup("203.0.113.53")
    assert route is not None
    assert route.dev == "wan1"
    print(laptop.run("ping -c1 203.0.113.53").stdout)

    wan1.down()
    lab.converge()
    hops = [str(hop) for hop in laptop.traceroute("203.0.113.53")]
    print("With wan1 down:", " -> ".join(hops))
    assert hops == ["10.0.0.1", "192.0.2.6", "203.0.113.53"]
