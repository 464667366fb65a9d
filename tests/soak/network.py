"""What the soak runs on, all in sealed namespaces.

generator --- lan [routelet and FRR] wan1 --- generator       feed --- a BIRD with the table
                                     wan2 --- generator       churn --- a BIRD that changes its mind

The traffic is for TARGETS, which only ever lead to the generator's own ports.
"""

import threading
from ipaddress import ip_network

from support.bird import LOCAL_AS, Bird, frr_peering
from support.uplinks import FPM_PORT

LINKS = ("lan", "wan1", "wan2", "feed", "churn")
TARGETS = (ip_network("198.18.0.0/16"), ip_network("2001:2::/48"))
SIDE_TABLE = 100


def ips(link, host):
    """The address of each family that host 1, the router, or host 2, its peer, has on a link."""
    return f"10.0.{LINKS.index(link)}.{host}", f"2001:db8:{LINKS.index(link)}::{host}"


def addresses(link, host):
    return [f"{ip}/{length}" for ip, length in zip(ips(link, host), (24, 64), strict=True)]


def device(link):
    return f"eth{LINKS.index(link)}"


def _config():
    # Few ICMP errors, since the host that gets them is written in Python.
    text = "version = 1\n[dataplane]\nworkers = 2\nhandoff = true\nicmp_errors_per_second = 10\n"
    text += "[kernel]\ntwins = true\n[fpm]\n"
    for link in LINKS:
        text += f'[interfaces.{link}]\nport = "af_packet:{device(link)}"\naddresses = {addresses(link, 1)}\n'
    for target, via in zip(TARGETS, ips("wan1", 2), strict=True):
        text += f'[[routes]]\ndst = "{target}"\nvia = "{via}"\ntable = {SIDE_TABLE}\n'
    return text


def _frr_config():
    """Static routes share half of each target between the uplinks. The churning peer's routes take wan2."""
    four, six = ips("wan2", 2)
    lines = [
        *("route-map nothing deny 1", "exit"),
        *("route-map churn permit 1", " set weight 100", f" set ip next-hop {four}"),
        *(f" set ipv6 next-hop global {six}", " set ipv6 next-hop prefer-global", "exit"),
    ]
    for link in ("wan1", "wan2"):
        for word, target, via in zip(("ip", "ipv6"), TARGETS, ips(link, 2), strict=True):
            lines.append(f"{word} route {next(target.subnets())} {via} {link}")
    lines += [frr_peering(*ips("feed", 2), *ips("churn", 2)), f"router bgp {LOCAL_AS}"]
    for family, feed, churn in zip(("ipv4", "ipv6"), ips("feed", 2), ips("churn", 2), strict=True):
        lines.append(f" address-family {family} unicast")
        lines += [f"  neighbor {peer} route-map nothing out" for peer in (feed, churn)]
        lines += [f"  neighbor {churn} route-map churn in", " exit-address-family"]
    return "\n".join([*lines, "exit"])


class Network:
    def __init__(self, bed, traffic, table):
        self.table = table
        self.box, self.hosts = bed.namespace("r"), bed.namespace("hosts")
        self.far = {link: self.hosts if link in LINKS[:3] else bed.namespace(link) for link in LINKS}
        for link, far in self.far.items():
            bed.link(self.box.at(device(link)), far.at(link, *addresses(link, 2) * (far is not self.hosts)))
        self.daemon = bed.routelet(self.box, _config())
        self.router = self.daemon.router
        self.not_restarting = threading.Lock()
        self.sender, *_ = (
            traffic.port(
                f"af_packet:{link}", *addresses(link, 2), gateway=ips(link, 1), netns=self.hosts.name
            )
            for link in LINKS[:3]
        )
        self.frr = bed.frr(self.box, _frr_config(), fpm=FPM_PORT)
        self._peer("feed", table)
        self.churner = self._peer("churn", ())

    def _peer(self, link, prefixes):
        return Bird(self.far[link], [*zip(ips(link, 2), ips(link, 1), strict=True)], prefixes)

    def fpm(self):
        return self.router.status().fpm[0]

    def routes(self):
        """How many the router has from FRR."""
        return sum(table.owners["fpm"] for table in self.router.status().tables)
