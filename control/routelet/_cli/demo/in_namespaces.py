"""The demo's network in namespaces: `routelet run` and FRR in one, and plain Linux in the others."""

import os

from routelet._cli.demo.network import (
    HOSTS,
    LINKS,
    OFFERED,
    PROVIDER_ROUTES,
    PROVIDERS,
    ROUTER,
    SERVER,
    SERVER6,
)
from routelet._cli.demo.screen import Screen
from routelet._testbed import Testbed, transfer, wait_until
from routelet.config import Config, Fpm, Kernel
from routelet.model import Interface

_TCP_MEGABYTES = 4

_BGP = """
router bgp {asn}
 bgp router-id {router_id}
 no bgp ebgp-requires-policy
 neighbor {peer} remote-as external
 neighbor {peer} timers connect 1
 neighbor {peer6} remote-as external
 neighbor {peer6} timers connect 1
 address-family ipv4 unicast
  no neighbor {peer6} activate
  {networks}
 address-family ipv6 unicast
  neighbor {peer6} activate
  {networks6}
"""
_ROUTER_BGP = _BGP.format(
    asn=64500, router_id="192.0.2.1", peer="192.0.2.2", peer6="2001:db8:1::2", networks="", networks6=""
)
_ISP1_BGP = _BGP.format(
    asn=64501,
    router_id="192.0.2.2",
    peer="192.0.2.1",
    peer6="2001:db8:1::1",
    networks="network 198.51.100.0/24",
    networks6="network 2001:db8:100::/64",
)


class InNamespaces:
    """Once made, the router has BGP's routes."""

    def __init__(self, testbed: Testbed) -> None:
        self._nodes = {name: testbed.namespace(name) for name in (ROUTER, *PROVIDERS, *HOSTS)}
        interfaces = self._wire(testbed)
        self._route_the_others()
        fpm = Fpm()
        config = Config(kernel=Kernel(twins=True), fpm=fpm, interfaces=tuple(interfaces))
        self.router = testbed.routelet(self._nodes[ROUTER], config.to_toml()).router
        testbed.frr(self._nodes[ROUTER], _ROUTER_BGP, fpm=fpm._port)
        testbed.frr(self._nodes["isp1"], _ISP1_BGP)
        wait_until(lambda: all(self.router.routes.find(prefix) for prefix in OFFERED), "BGP's routes", 60)

    def _wire(self, testbed: Testbed) -> list[Interface]:
        """Gives the router's interfaces, whose ports are veths with no addresses of their own."""
        interfaces = []
        for (node, name, addresses), far in LINKS:
            if node == ROUTER:
                near = self._nodes[node].at(f"{name}-port")
                interfaces.append(Interface(name=name, port=f"af_packet:{near.device}", addresses=addresses))
            else:
                near = self._nodes[node].at(name, *addresses)
            testbed.link(near, self._nodes[far.node].at(far.interface, *far.addresses))
            if far.node in HOSTS:
                self._nodes[far.node].ip(
                    *(f"route add default via {own.partition('/')[0]}" for own in addresses)
                )
        return interfaces

    def _route_the_others(self) -> None:
        for name in (*PROVIDERS, "server"):
            self._nodes[name].sysctl("ipv4/icmp_ratelimit", 0)  # or traceroutes in a row would show gaps
        for name, routes in PROVIDER_ROUTES.items():
            self._nodes[name].sysctl("ipv4/ip_forward", 1)
            self._nodes[name].sysctl("ipv6/conf/all/forwarding", 1)
            self._nodes[name].ip(*(f"route add {prefix} via {gateway}" for prefix, gateway in routes.items()))

    def ping(self, host: str, destination: str) -> bool:
        return self._nodes[host].ping(destination, "-W2")

    def traceroute(self, host: str, destination: str) -> list[str | None]:
        return self._nodes[host].traceroute(destination, "-w3")

    def show_tcp_and_counters(self, screen: Screen) -> None:
        data = os.urandom(_TCP_MEGABYTES * 1_000_000)
        for address in (SERVER, SERVER6):
            whole = transfer(self._nodes["client"], self._nodes["server"], address, data) == data
            outcome = f"{_TCP_MEGABYTES} MB arrived {'intact' if whole else 'damaged'}"
            screen.check(whole, f"client: TCP to {address}", outcome)
        ours, kernels = self.router.stats().forwarded, self._nodes[ROUTER].forwarded()
        screen.check(
            ours > 0 and not kernels, "packets forwarded", f"{ours:,} by DPDK, {kernels} by the kernel"
        )
