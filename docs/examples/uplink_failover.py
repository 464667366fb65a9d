"""Move the default route to the first uplink whose probes get through.

    uplink_failover.py                           shows it in a lab
    uplink_failover.py SOCKET TARGET GATEWAY...  watches a running daemon's uplinks, the best first

The router follows a lost carrier by itself. This is for an uplink that stays up and leads nowhere.
"""

import sys
import time

from routelet import Route, Router
from routelet.lab import Lab

OWNER = "failover"


def choose_uplink(r, target, gateways):
    """Probes through each gateway in turn. If none works, the route stays as it is."""
    for gateway in gateways:
        if r.ping(target, via=gateway, count=5, interval=0.05, timeout=0.5).loss < 0.5:
            r.routes.sync([Route("default", via=gateway)], export=True)
            return gateway
    return None


def watch(r, target, gateways, sleep):
    """Yields the gateway in use whenever that changes."""
    current = None
    while True:
        if (chosen := choose_uplink(r, target, gateways)) not in (current, None):
            current = chosen
            print("the default route is via", current, flush=True)
            yield current
        sleep(1)


def show_in_a_lab():
    with Lab() as lab:
        r, internet, pc = lab.router("r1"), lab.router("internet"), lab.host("pc")
        lab.link(r.at("lan", "10.0.0.1/24"), pc.at("eth0", "10.0.0.2/24"))
        fibre = lab.link(r.at("wan1", "192.0.2.1/30"), internet.at("fibre", "192.0.2.2/30"))
        lab.link(r.at("wan2", "192.0.2.5/30"), internet.at("mobile", "192.0.2.6/30"))
        internet.interfaces.add("service", addresses=["203.0.113.1/32"])
        internet.routes.add("10.0.0.0/24", via="192.0.2.5")
        r.owner = OWNER
        changes = watch(r, "203.0.113.1", ["192.0.2.2", "192.0.2.6"], lab.advance)
        assert next(changes) == "192.0.2.2"

        fibre.set(loss=1)  # it keeps its carrier
        assert not pc.ping("203.0.113.1")
        assert next(changes) == "192.0.2.6"
        assert pc.ping("203.0.113.1")

        fibre.set(loss=0)
        assert next(changes) == "192.0.2.2"


if __name__ == "__main__":
    if len(sys.argv) == 1:
        show_in_a_lab()
    else:
        socket, target, *gateways = sys.argv[1:]
        with Router.connect(socket, owner=OWNER) as router:
            for _ in watch(router, target, gateways, time.sleep):
                pass
