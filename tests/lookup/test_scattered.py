"""IPv6 host routes, which take a chain of 256-way nodes each unless they are close together."""

import random
import re
from ipaddress import IPv6Network
from pathlib import Path

from routelet import Route

BASE = 0x2001_0DB8 << 96


def hosts(count, bits):
    rng = random.Random(0)
    return [Route(IPv6Network(BASE | rng.getrandbits(bits)), type="blackhole") for _ in range(count)]


def main_table(router):
    return next(each for each in router.status().tables if (each.table, each.family) == ("main", "inet6"))


def test_auto_takes_lpc_for_scattered_hosts_and_leaves_it_when_they_go(lab):
    router, near = lab.router("r"), [*dict.fromkeys(hosts(3000, 16))]
    router.routes.sync(near)
    assert main_table(router).engine == "trie256"

    router.routes.sync([*near, *hosts(20_000, 96)])
    assert main_table(router).engine == "lpc"
    assert main_table(router).bytes < 256 * main_table(router).routes

    router.routes.sync(near)
    assert main_table(router).engine == "trie256"
    assert not router._engine.audit()


def test_the_nodes_of_deleted_routes_go_back_to_the_system_and_can_be_used_again(lab):
    def resident_nodes():
        """In MiB, of the mappings that have asked for huge pages."""
        mappings = re.findall(
            r"\nRss: +(\d+).*?\nVmFlags:([^\n]*)", Path("/proc/self/smaps").read_text(), re.S
        )
        return sum(int(size) for size, flags in mappings if " hg" in flags) >> 10

    router, routes = lab.router("r"), hosts(8000, 96)
    router.tables.replace(id=254, name="main", engine="trie256")
    router.routes.sync(routes)
    full = resident_nodes()
    router.routes.sync(routes[:10])
    assert full - resident_nodes() > 60

    router.routes.sync(routes)
    assert not router._engine.audit()
