"""A router's FRR in a few lines, for someone who wonders why it has no route."""

import re
from collections.abc import Iterator
from contextlib import suppress

from routelet._testbed import TestbedError
from routelet.lab._frr_router import FrrRouter
from routelet.lab._protocols import read_protocols

_ROUTE = re.compile(r"^.*(?:/\d+ | via | is directly connected).*", re.M)  # or a further next hop


def sessions(router: FrrRouter) -> Iterator[str]:
    instances = router._own_frr().settled()
    for frr in instances.values():
        for name, process in frr.processes.items():
            if not frr.running(name):
                yield (
                    f"{name} is stopped"
                    if name in frr.killed
                    else f"{name} ended with status {process.poll()}"
                )
    with suppress(TestbedError):  # a daemon has ended
        for name, protocol in read_protocols(instances).items():
            for peer in protocol.peers:
                place = f" on {peer.dev}" if peer.dev not in (None, peer.name) else ""
                yield f"{name} neighbour {peer.name}{place} is {peer.state}"
            alone = protocol.speaks_on - {peer.dev for peer in protocol.peers}
            yield from (f"{name} has no neighbour on {dev}" for dev in sorted(alone))


def routes(router: FrrRouter) -> Iterator[str]:
    """zebra's, with those that it has not selected."""
    for vrf, frr in router._own_frr().settled().items():
        for family in ("ip", "ipv6") if frr.running("zebra") else ():
            lines = _ROUTE.findall(frr.ask("zebra", f"show {family} route vrf all"))
            yield from (f"{line} (vrf {vrf})" if vrf else line for line in lines if " fe80::/64 " not in line)
