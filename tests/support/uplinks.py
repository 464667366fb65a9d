"""A daemon with twins between a host and two uplinks, all in sealed namespaces.

a --- lan [router] wan1 --- b      b and c both answer at the SERVICE addresses,
                   wan2 --- c      which the router reaches only by the routes that a test gives it.
"""

import contextlib
import select
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from routelet._testbed import wait_until

FPM_PORT = 2620
PREFIXES = ("198.51.100.0/24", "2001:db8:99::/48")
SERVICE = ("198.51.100.1", "2001:db8:99::1")
VIA_B = ("10.0.1.2", "2001:db8:1::2")
VIA_C = ("10.0.2.2", "2001:db8:2::2")

_PORT = 7000


def family_of(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


class Uplinks:
    def __init__(self, testbed, fpm="", more=""):
        self.testbed = testbed
        self.box = testbed.namespace("r")
        self.a, self.b, self.c = hosts = [testbed.namespace(name) for name in "abc"]
        self.config = f"version = 1\n[kernel]\ntwins = true\n[fpm]\n{fpm}\n"
        for n, (name, host) in enumerate(zip(("lan", "wan1", "wan2"), hosts, strict=True)):
            testbed.link(self.box.at(f"eth{n}"), host.at("eth0", f"10.0.{n}.2/24", f"2001:db8:{n}::2/64"))
            host.ip(f"route add default via 10.0.{n}.1", f"route add default via 2001:db8:{n}::1")
            self.config += f"""
                [interfaces.{name}]
                port = "af_packet:eth{n}"
                addresses = ["10.0.{n}.1/24", "2001:db8:{n}::1/64"]
            """
        for peer in (self.b, self.c):
            peer.ip(*(f"address add {address} dev lo" for address in SERVICE))
        self.config += more
        self.start()

    def start(self):
        self.daemon = self.testbed.routelet(self.box, self.config)
        self.router = self.daemon.router

    def connected(self):
        return self.router.status().fpm[0].connected

    @contextlib.contextmanager
    def traffic(self, address, flows):
        """Yields a function that sends a datagram on each flow, and counts them by where they arrive."""
        with contextlib.ExitStack() as sockets:

            def opened(namespace):
                return sockets.enter_context(namespace.socket(family_of(address), socket.SOCK_DGRAM))

            senders = [opened(self.a) for _ in range(flows)]
            sinks = {opened(peer): peer.label for peer in (self.b, self.c)}
            for sink in sinks:
                sink.bind((address, _PORT))

            def exchange(patience):
                arrived = Counter()
                for sender in senders:
                    sender.sendto(b"probe", (address, _PORT))
                while arrived.total() < flows and (ready := select.select(sinks, [], [], patience)[0]):
                    arrived.update(sinks[sink] for sink in ready if sink.recv(16))
                return arrived + Counter(lost=flows - arrived.total())

            yield exchange

    def await_exits(self, *labels, addresses=SERVICE):
        """Waits until 32 flows to each address all arrive, at these hosts and at each of them."""

        def exits(address):
            with self.traffic(address, 32) as exchange:
                return exchange(0.2).keys()

        for address in addresses:
            wait_until(lambda at=address: exits(at) == {*labels}, f"{address} to be reached at {labels}", 60)


@contextlib.contextmanager
def steady_traffic(network, address, pause=0):
    """Counts arrivals. A burst follows only when the last has arrived, so that no queue can overflow."""
    arrived, done = Counter(), threading.Event()

    def pump():
        with network.traffic(address, 8) as exchange:
            while not done.wait(pause) and not arrived["lost"]:
                arrived.update(exchange(20))

    with ThreadPoolExecutor(1) as pool:
        pumping = pool.submit(pump)
        try:
            yield arrived
        finally:
            done.set()
        pumping.result()
