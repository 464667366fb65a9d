"""The demo's network."""

from typing import Any

from routelet.lab import Lab

PICTURE = """
   client --- lan +----------+ wan1 --- isp1 --- server
                  | routelet |           |
   guest -- guest +----------+ wan2 --- isp2
"""

ROUTER = "routelet"
PROVIDERS = ("isp1", "isp2")
HOSTS = ("client", "guest", "server")
CLIENT, SERVER, SERVER6, ISP2 = "10.0.0.2", "198.51.100.10", "2001:db8:100::10", "192.0.2.6"


# Each end is a node, its interface and their addresses.
LINKS = [
    ("routelet lan 10.0.0.1/24 2001:db8::1/64", "client eth0 10.0.0.2/24 2001:db8::2/64"),
    ("routelet guest 10.0.1.1/24", "guest eth0 10.0.1.2/24"),
    ("routelet wan1 192.0.2.1/30 2001:db8:1::1/64", "isp1 eth0 192.0.2.2/30 2001:db8:1::2/64"),
    ("routelet wan2 192.0.2.5/30", "isp2 eth0 192.0.2.6/30"),
    ("isp1 eth1 192.0.2.9/30", "isp2 eth1 192.0.2.10/30"),
    ("isp1 eth2 198.51.100.1/24 2001:db8:100::1/64", "server eth0 198.51.100.10/24 2001:db8:100::10/64"),
]
_ENDS = [end.split() for link in LINKS for end in link]
NODE_AT = {address.partition("/")[0]: node for node, _, *addresses in _ENDS for address in addresses}

# Prefixes and their gateways: what isp1 offers the router, and the providers' own routes.
OFFERED = {"198.51.100.0/24": "192.0.2.2", "2001:db8:100::/64": "2001:db8:1::2"}
PROVIDER_ROUTES = {
    "isp1": {"10.0.0.0/24": "192.0.2.1", "10.0.1.0/24": "192.0.2.10", "2001:db8::/64": "2001:db8:1::1"},
    "isp2": {"10.0.0.0/23": "192.0.2.5", "198.51.100.0/24": "192.0.2.9"},
}

_BGP = """
router bgp {asn}
 no bgp ebgp-requires-policy
 neighbor 192.0.2.{peer} remote-as external
 neighbor 2001:db8:1::{peer} remote-as external
 address-family ipv4 unicast
  no neighbor 2001:db8:1::{peer} activate
  {0}
 address-family ipv6 unicast
  neighbor 2001:db8:1::{peer} activate
  {1}
"""
_FRR = {
    ROUTER: _BGP.format("", "", asn=64500, peer=2),
    "isp1": _BGP.format(*(f"network {prefix}" for prefix in OFFERED), asn=64501, peer=1),
}


def build(lab: Lab, *, real: bool) -> dict[str, Any]:
    """Returns the nodes. With `real`, the hosts are Linux's namespaces, and FRR brings the offered routes."""
    nodes: dict[str, Any] = {
        name: lab.host(name, namespace=True) if real else lab.host(name) for name in HOSTS
    }
    for name in (ROUTER, *PROVIDERS):
        nodes[name] = lab.router(name, frr=_FRR[name]) if real and name in _FRR else lab.router(name)
    for link in LINKS:
        lab.link(*(nodes[node].at(*words) for node, *words in map(str.split, link)))
    for name, routes in (PROVIDER_ROUTES | ({} if real else {ROUTER: OFFERED})).items():
        for prefix, gateway in routes.items():
            nodes[name].routes.add(prefix, via=gateway)
    if real:
        lab.converge()
    return nodes
