"""The demo's network inside this process."""

from routelet._cli.demo.network import HOSTS, LINKS, OFFERED, PROVIDER_ROUTES, PROVIDERS, ROUTER
from routelet.api import Router
from routelet.lab import Lab


class InLab:
    def __init__(self, lab: Lab) -> None:
        routers = {name: lab.router(name) for name in (ROUTER, *PROVIDERS)}
        self._hosts = {name: lab.host(name) for name in HOSTS}
        self.router: Router = routers[ROUTER]
        for link in LINKS:
            lab.link(
                *(
                    (routers.get(node) or self._hosts[node]).at(name, *addresses)
                    for node, name, addresses in link
                )
            )
        for name, routes in (PROVIDER_ROUTES | {ROUTER: OFFERED}).items():
            for prefix, gateway in routes.items():
                routers[name].routes.add(prefix, via=gateway)

    def ping(self, host: str, destination: str) -> bool:
        return bool(self._hosts[host].ping(destination))

    def traceroute(self, host: str, destination: str) -> list[str | None]:
        return [str(hop) if hop else None for hop in self._hosts[host].traceroute(destination)]
