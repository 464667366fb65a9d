"""What is done to the router, each kind in a thread of its own."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from routelet import Router, Rule
from routelet._daemon.fpm.resync import QUIET_SECONDS
from routelet._testbed import wait_until
from routelet.config import Fpm
from soak.network import SIDE_TABLE, TARGETS, device
from support.uplinks import FPM_PORT

PATIENCE = 900  # seconds for a table to arrive
FIRST_PORT, FLOWS = 20_000, 1024  # the traffic's source ports

_CHURN_SECONDS, _FLAP_SECONDS, _RULE_SECONDS = 3, 15, 2
_RESTART_SECONDS, _ROUTER_SECONDS, _OVERLOAD_SECONDS = 200, 20, 15
_SHAPER = "tbf rate 500kbit burst 3000 limit 20000"  # a fraction of an uplink's traffic
_CONTESTED = 600  # prefixes of the table that the churning peer takes over and gives back
_ACTIONS = [{"table": SIDE_TABLE}, {"type": "blackhole"}, {"type": "prohibit"}]


class Troubles:
    """`done` counts them. `warm` is set once the router has been through a restart of FRR.

    By `swept_at`, the routes that the last restart left stale should have gone.
    """

    def __init__(self, network, end, *, restart_router):
        """Either routelet restarts or FRR does, since each would lose count of the other's messages."""
        self._network, self._end = network, end
        self.done, self.swept_at = Counter(), 0
        self.warm, self._over = threading.Event(), threading.Event()
        kinds = (
            self._churn,
            self._flap,
            self._change_rules,
            self._overload,
            self._restart_router if restart_router else self._restart,
        )
        self._threads = ThreadPoolExecutor(len(kinds))
        self._running = [self._threads.submit(kind, random.Random(kind.__name__)) for kind in kinds]

    def check(self):
        """Raises what any of them has raised."""
        for each in self._running:
            if each.done():
                each.result()

    def close(self):
        """Returns when every link is up, and FRR has sent its table."""
        self._over.set()
        self._threads.shutdown()
        self.check()

    def _churn(self, rng):
        table = self._network.table
        pool = [str(each) for target in TARGETS for each in target.subnets(8)]
        pool += rng.sample(table, min(_CONTESTED, len(table)))
        announced = set()
        while not self._over.wait(_CHURN_SECONDS):
            changed = set(rng.sample(pool, len(pool) // 4))
            announced ^= changed
            self._network.churner.announce(*announced)
            self.done["route changes"] += len(changed)

    def _flap(self, rng):
        while not self._over.wait(rng.uniform(0, 2 * _FLAP_SECONDS)):
            cut = [device(link) for link in rng.sample(("wan1", "wan2"), rng.choice((1, 1, 1, 2)))]
            self._network.box.ip(*(f"link set {name} down" for name in cut))
            self._over.wait(rng.uniform(0, 3))
            self._network.box.ip(*(f"link set {name} up" for name in cut))
            self.done["link flaps"] += len(cut)

    def _change_rules(self, rng):
        def rule(priority):
            port = FIRST_PORT + rng.randrange(FLOWS)
            ports = f"{port}-{port + rng.randrange(1, 16)}"
            return Rule(priority=priority, iif="lan", ipproto="udp", sport=ports, **rng.choice(_ACTIONS))

        while not self._over.wait(_RULE_SECONDS):
            # A connection for each change, as scripts make, so that the daemon's clients come and go too.
            with (
                self._network.not_restarting,
                Router.connect(self._network.daemon.socket, owner="soak", timeout=PATIENCE) as router,
            ):
                router.rules.sync([rule(2000 + n) for n in range(rng.randrange(30))])
            self.done["rule changes"] += 1

    def _overload(self, rng):
        while not self._over.wait(rng.uniform(0, 2 * _OVERLOAD_SECONDS)):
            name = device(rng.choice(("wan1", "wan2")))
            self._network.box.run("tc", "qdisc", "replace", "dev", name, "root", *_SHAPER.split())
            self._over.wait(rng.uniform(0, 10))
            self._network.box.run("tc", "qdisc", "delete", "dev", name, "root")
            self.done["overloads"] += 1

    def _restart_router(self, rng):
        while not self._over.wait(rng.uniform(0, 2 * _ROUTER_SECONDS)):
            with self._network.not_restarting:
                self._network.router.restart()
            self.done["routelet restarts"] += 1

    def _restart(self, _):
        """At once, and then by turns with a lost connection, for as long as there is time to recover."""
        took = 0
        while not self._over.is_set() and time.monotonic() + took < self._end:
            started = time.monotonic()
            if self.done["zebra restarts"] > self.done["FPM reconnections"]:
                self._reconnect()
            else:
                self._restart_frr()
                took = time.monotonic() - started
            self.warm.set()
            self._over.wait(min(_RESTART_SECONDS, len(self._network.table) / 5000 + 10))

    def _restart_frr(self):
        """zebra goes first, so that nothing withdraws its routes. The others follow, as under watchfrr."""
        frr = self._network.frr
        frr.processes["zebra"].terminate()
        frr.processes["zebra"].wait(PATIENCE)  # it has a table to take out of the kernel
        frr.stop()
        self._replay(frr.start)
        self.done["zebra restarts"] += 1

    def _reconnect(self):
        frr = self._network.frr
        frr.configure("no fpm address")
        self._replay(lambda: frr.configure(f"fpm address 127.0.0.1 port {FPM_PORT}"))
        self.done["FPM reconnections"] += 1

    def _replay(self, bring_back):
        fpm = self._network.fpm
        wait_until(lambda: not fpm().connected, "zebra to disconnect", PATIENCE)
        whole = fpm().messages + len(self._network.table)
        bring_back()
        wait_until(lambda: fpm().connected, "zebra to connect", PATIENCE)
        connected = time.monotonic()
        wait_until(lambda: fpm().messages >= whole, "zebra to send the table again", PATIENCE)
        self.swept_at = max(connected + Fpm().hold_time, time.monotonic()) + 4 * QUIET_SECONDS
