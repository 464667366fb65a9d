"""Packets a second through a hook whose client is on a flooded daemon's socket.

.venv/bin/python tests/bench/hooks.py
"""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.flood import flooded_daemon

SECONDS = 1
RULE = '[[rules]]\npriority = 50\nipproto = "udp"\ndport = 53\nhook = "dns"\nfallback = "drop"'


def each(verdict):
    def client(batch):
        for packet in batch:
            verdict(packet)

    return client


CLIENTS = {
    "drop the batch": lambda batch: batch.drop(),
    "drop each packet": each(lambda packet: packet.drop()),
    "search each payload, and drop": each(lambda packet: b"tracker" in packet.payload and packet.drop()),
    "resume each packet": each(lambda packet: packet.resume()),
    "rewrite each packet": each(lambda packet: packet.rewrite(dport=5353)),
    "answer each packet": each(lambda packet: packet.reply(b"no")),
}


def decided(router):
    """As the router counts them, so a verdict that came too late is not among them."""
    hook = router.stats().hooks["dns"]
    return hook.dropped + hook.resumed + hook.replied


def rate(router, client):
    # The deadline lets a slow client work through a full queue.
    with router.hooks.attach("dns", timeout=5, deadline=60) as hook:
        start, before = time.perf_counter(), decided(router)
        for batch in hook:
            client(batch)
            if time.perf_counter() - start > SECONDS:
                break
        return (decided(router) - before) / (time.perf_counter() - start)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, flooded_daemon(Path(directory), RULE) as (router, flood):
        flood()
        for name, client in CLIENTS.items():
            print(f"{name}: {rate(router, client):,.0f} packets a second")
