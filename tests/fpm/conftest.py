import pytest

from routelet.lab import Lab
from routelet.packet import udp


class Network:
    """A router between host `a` and the hosts `b` and `c`, on interfaces that zebra numbers 2 and 3."""

    interfaces = {1: "lo", 2: "wan1", 3: "wan2"}  # noqa: RUF012

    def __init__(self, lab):
        self.router = router = lab.router("r")
        self.engine = router._backend
        self.a, self.b, self.c = lab.host("a"), lab.host("b"), lab.host("c")
        self.links = {
            name: lab.link(
                router.at(name, f"10.0.{n}.1/24", f"2001:db8:{n}::1/64"),
                host.at("eth0", f"10.0.{n}.2/24", f"2001:db8:{n}::2/64"),
            )
            for n, (name, host) in enumerate({"lan": self.a, "wan1": self.b, "wan2": self.c}.items())
        }

    def exits(self, dst):
        """The interfaces that 64 flows to `dst` leave by."""
        src = "2001:db8::2" if ":" in dst else "10.0.0.2"
        return {self.router.trace(udp(src=src, dst=dst, sport=n), iif="lan").oif for n in range(1, 65)} - {
            None
        }

    def routes(self, **where):
        return {str(route.dst): route for route in self.router.routes.list(owner="fpm", **where)}


@pytest.fixture
def network():
    with Lab() as lab:
        yield Network(lab)
