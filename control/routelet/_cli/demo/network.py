"""The demo's network as data, and what the tour needs from either way of building it."""

from typing import NamedTuple, Protocol

from routelet.api import Router

PICTURE = """
   client --- lan +----------+ wan1 --- isp1 --- server
                  | routelet |           |
   guest -- guest +----------+ wan2 --- isp2
"""

ROUTER = "routelet"
PROVIDERS = ("isp1", "isp2")
HOSTS = ("client", "guest", "server")
CLIENT, SERVER, SERVER6, ISP2 = "10.0.0.2", "198.51.100.10", "2001:db8:100::10", "192.0.2.6"


class End(NamedTuple):
    node: str
    interface: str
    addresses: tuple[str, ...]


def _end(words: str) -> End:
    node, interface, *addresses = words.split()
    return End(node, interface, tuple(addresses))


LINKS = [
    (_end(one), _end(other))
    for one, other in (
        ("routelet lan 10.0.0.1/24 2001:db8::1/64", "client eth0 10.0.0.2/24 2001:db8::2/64"),
        ("routelet guest 10.0.1.1/24", "guest eth0 10.0.1.2/24"),
        ("routelet wan1 192.0.2.1/30 2001:db8:1::1/64", "isp1 eth0 192.0.2.2/30 2001:db8:1::2/64"),
        ("routelet wan2 192.0.2.5/30", "isp2 eth0 192.0.2.6/30"),
        ("isp1 eth1 192.0.2.9/30", "isp2 eth1 192.0.2.10/30"),
        ("isp1 eth2 198.51.100.1/24 2001:db8:100::1/64", "server eth0 198.51.100.10/24 2001:db8:100::10/64"),
    )
]

# Prefixes and their gateways: what isp1 offers the router, and the providers' own routes.
OFFERED = {"198.51.100.0/24": "192.0.2.2", "2001:db8:100::/64": "2001:db8:1::2"}
PROVIDER_ROUTES = {
    "isp1": {"10.0.0.0/24": "192.0.2.1", "10.0.1.0/24": "192.0.2.10", "2001:db8::/64": "2001:db8:1::1"},
    "isp2": {"10.0.0.0/23": "192.0.2.5", "198.51.100.0/24": "192.0.2.9"},
}

NODE_AT = {address.partition("/")[0]: end.node for link in LINKS for end in link for address in end.addresses}


class Network(Protocol):
    router: Router

    def ping(self, host: str, destination: str) -> bool: ...

    def traceroute(self, host: str, destination: str) -> list[str | None]: ...
