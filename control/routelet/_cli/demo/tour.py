"""The steps of the demo. Each one checks its outcome."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from typing import Any

from routelet._cli.demo.network import CLIENT, ISP2, NODE_AT, OFFERED, ROUTER, SERVER, SERVER6
from routelet._cli.demo.screen import Screen
from routelet.model._text import nexthop_text

_DIRECT = [ROUTER, "isp1", "server"]
_DETOUR = [ROUTER, "isp2", "isp1", "server"]


class Tour:
    def __init__(self, screen: Screen, nodes: dict[str, Any]) -> None:
        self._screen, self._nodes, self._router = screen, nodes, nodes[ROUTER]

    def show_routes(self) -> None:
        for prefix in OFFERED:
            route = self._router.routes.find(prefix)
            outcome = f"{nexthop_text(route.nexthops[0])} proto {route.protocol}" if route else "missing"
            self._screen.check(route is not None and route.dev == "wan1", prefix, outcome)

    def cross(self) -> None:
        self._screen.heading("Traffic crosses the router")
        self._ping("client", SERVER, answered=True)
        self._ping("client", SERVER6, answered=True)
        self._traceroute("client", _DIRECT)

    def transfer(self) -> None:
        data = os.urandom(4_000_000)
        for family, address in ((socket.AF_INET, SERVER), (socket.AF_INET6, SERVER6)):
            server, client = (self._nodes[name].socket(family) for name in ("server", "client"))
            with server, client, ThreadPoolExecutor() as pool:
                server.bind((address, 0))
                server.listen()
                client.settimeout(20)
                client.connect(server.getsockname())
                pool.submit(client.sendall, data)
                with server.accept()[0] as connection, connection.makefile("rb") as stream:
                    connection.settimeout(20)
                    whole = stream.read(len(data)) == data
            self._screen.check(
                whole, f"client: TCP to {address}", f"4 MB arrived {'intact' if whole else 'damaged'}"
            )
        stats = self._router.stats()
        outcome = f"{stats.forwarded:,} by DPDK, {stats.slow_path} by the kernel"
        self._screen.check(stats.forwarded > 0 == stats.slow_path, "packets forwarded", outcome)

    def steer_by_rule(self) -> None:
        self._screen.heading("A rule sends the client, and nobody else, by isp2")
        self._call("routes.add", "default", via=ISP2, table=200)
        self._call("rules.add", priority=2000, src=CLIENT, table=200)
        self._traceroute("client", _DETOUR)
        self._traceroute("guest", _DIRECT)
        self._call("rules.delete", priority=2000)
        self._traceroute("client", _DIRECT)

    def separate_by_vrf(self) -> None:
        self._screen.heading("A VRF gives the guest its own uplink, and cuts it off from the client")
        self._ping("guest", CLIENT, answered=True)
        self._call("vrfs.add", "visitors", table=10)
        self._call("interfaces.set", "guest", vrf="visitors")
        self._call("interfaces.set", "wan2", vrf="visitors")
        self._call("routes.add", "198.51.100.0/24", via=ISP2, vrf="visitors")
        self._traceroute("guest", _DETOUR)
        self._ping("guest", CLIENT, answered=False)
        self._traceroute("client", _DIRECT)

    def _call(self, method: str, *arguments: object, **keywords: object) -> None:
        """Calls the router's API, and shows the line of Python that does the same."""
        words = [
            *map(json.dumps, arguments),
            *(f"{key}={json.dumps(value)}" for key, value in keywords.items()),
        ]
        self._screen.code(f"router.{method}({', '.join(words)})")
        attrgetter(method)(self._router)(*arguments, **keywords)

    def _ping(self, host: str, destination: str, *, answered: bool) -> None:
        # A first echo can be lost while the neighbours along its way are resolved.
        heard = any(self._nodes[host].ping(destination, timeout=2) for _ in range(3 if answered else 1))
        outcome = f"{NODE_AT[destination]} {'answers' if heard else 'is unreachable'}"
        self._screen.check(heard == answered, f"{host}: ping {destination}", outcome)

    def _traceroute(self, host: str, expected: list[str]) -> None:
        path = [NODE_AT.get(str(hop), str(hop or "*")) for hop in self._nodes[host].traceroute(SERVER)]
        self._screen.check(path == expected, f"{host}: traceroute {SERVER}", " > ".join(path))
