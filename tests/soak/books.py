"""Accounts for every packet of the traffic, from the router's counters and the kernel's."""

import re
from collections import Counter
from typing import NamedTuple

from routelet._testbed import wait_until

PORT = 9  # the traffic's destination port


class Reading(NamedTuple):
    drops: Counter  # the router's, by name
    forwarded: int  # packets of the traffic that the router gave to its ports
    transmitted: int  # the same with its own frames
    arrived: int  # frames that the kernel has seen at the far ends of the links
    overflowed: int  # frames for which the generator's sockets had no room


class Books:
    """They are opened before the traffic starts, and closed after it has ended.

    The router also drops frames that are not the traffic's, such as ARP on a cut link. A capture tells
    which, so that none of them can stand in for a packet that vanished.
    """

    def __init__(self, network):
        self._network = network
        self._capture = network.router.capture(
            direction="drop", filter=f"not udp dst port {PORT}", snaplen=64
        )
        self._others = Counter()
        self._opening = self._steady_reading()
        self._others.clear()

    def keep_up(self, timeout=0):
        while frames := self._capture.read(timeout):
            self._others.update(frame.reason for frame in frames)

    def _read(self):
        network = self._network
        stats = network.router.stats()
        links = (far.ip_json(f"-stats link show dev {link}")[0] for link, far in network.far.items())
        sockets = network.hosts.run("ss", "--packet", "--memory").stdout
        return Reading(
            stats.drops,
            stats.forwarded,
            sum(interface.tx_packets for interface in stats.interfaces.values()),
            sum(link["stats64"]["rx"]["packets"] for link in links),
            sum(map(int, re.findall(r",d(\d+)\)", sockets))),
        )

    def _steady_reading(self):
        """The counters cannot be read at one instant, so this waits for a moment when none moves."""

        def steady():
            reading = self._read()
            self.keep_up(0.2)
            return reading == self._read() and reading

        return wait_until(steady, "the counters to stand still", 300)

    def close(self, result):
        """Where the packets that were sent went. `unaccounted` is what that leaves."""
        before, after = self._opening, self._steady_reading()
        self._capture.close()
        assert not self._capture.lost, "the capture of other drops overflowed"
        drops = after.drops - before.drops
        accepted = after.transmitted - before.transmitted - drops["tx_full"]
        drops.subtract(self._others)
        overflowed = after.overflowed - before.overflowed
        missing = after.forwarded - before.forwarded - drops["tx_full"] - result.received - overflowed
        fates = {
            "received": result.received,
            **{f"dropped: {name}": count for name, count in drops.most_common() if count},
            # A shaper's queue may also have the router's own ARP or ND in it when it is emptied.
            "lost on the links": min(missing, accepted - (after.arrived - before.arrived)),
            "lost in the receivers' queues": overflowed,
        }
        return fates | {"unaccounted": result.sent - sum(fates.values())}
