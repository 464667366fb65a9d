"""The forwarding rate while another core feeds route changes over FPM."""

import contextlib
import os
import random
import socket
import threading
import time
from pathlib import Path

from contenders import CPUS, SLICE, Routelet, compare
from figures import Figure
from rates import DESTINATIONS
from routes import FPM_PORT, index_of
from workloads import destinations

from routelet._cli.bench.frames import frames_to
from routelet._cli.bench.load import pack
from routelet._cli.bench.rig import NEXTHOPS, gateway
from routelet._protocol.batch import RECORD
from routelet._testbed import wait_until
from support import zebra

RATE, TICK = 100_000, 0.002
CHANGES = 400_000  # and then round again
FLAPPING = 20  # one prefix in this many is withdrawn and announced, and so carries no traffic


class Feeder:
    """Half of its changes flap a prefix. The others move one with traffic to an equally right gateway."""

    def __init__(self, contender, table):
        self.router, self.sent = contender.router, 0
        contender.box.ip("tuntap add null mode tap")  # which gives the interface its number
        ifindex = index_of(contender.box, "null")
        messages = zebra.Models(ifindex, [gateway(4, number) for number in range(4 * NEXTHOPS)])
        records, rng = [*RECORD.iter_unpack(table)], random.Random(0)
        self.connection = contender.box.socket()
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection.connect(("127.0.0.1", FPM_PORT))
        self.send([zebra.frame(messages.add(address, length, hop)) for address, _, length, hop in records])
        self.wait()
        changes, withdrawn = [], set()
        for number in range(CHANGES):
            place = rng.randrange(len(records) // FLAPPING) * FLAPPING
            place += rng.randrange(1, FLAPPING) * (number % 2)
            address, _, length, hop = records[place]
            if place % FLAPPING == 0:
                withdrawn ^= {place}
            if place in withdrawn:
                changes.append(zebra.frame(messages.delete(address, length)))
            else:
                changes.append(
                    zebra.frame(messages.add(address, length, hop + NEXTHOPS * rng.randrange(1, 4)))
                )
        size = round(RATE * TICK)
        self.ticks = [changes[at : at + size] for at in range(0, CHANGES, size)]
        self.next_tick, self.rates = 0, []

    def send(self, frames):
        self.connection.sendall(b"".join(frames))
        self.sent += len(frames)

    def wait(self):
        wait_until(
            lambda: self.router.status().fpm[0].messages == self.sent, "the changes to be in force", 120
        )

    def pace(self, stop):
        due = time.perf_counter()
        while not stop.wait(max(0, due - time.perf_counter())):
            self.send(self.ticks[self.next_tick])
            self.next_tick = (self.next_tick + 1) % len(self.ticks)
            due += TICK

    @contextlib.contextmanager
    def feeding(self):
        stop, start, before = threading.Event(), time.perf_counter(), self.sent
        thread = threading.Thread(target=self.pace, args=[stop])
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
        self.rates.append((self.router.status().fpm[0].messages - before) / (time.perf_counter() - start))
        self.wait()


@contextlib.contextmanager
def off_the_workers_core(pid):
    """As `isolcpus` would keep this process and the daemon's Python."""
    mine = os.sched_getaffinity(0)
    for task in [0, *(int(each.name) for each in Path(f"/proc/{pid}/task").iterdir())]:
        if os.sched_getaffinity(task) != {CPUS[0]}:
            os.sched_setaffinity(task, CPUS[1:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, mine)


def churn(bed, load):
    flapping = range(0, len(load.table) // RECORD.size, FLAPPING)
    block = pack(frames_to(destinations(load.table, DESTINATIONS, avoid=flapping)))
    with contextlib.closing(Routelet(bed, block, lambda _: None, more="[fpm]\n")) as ours:
        with ours.running():
            feeder = Feeder(ours, load.table)

        def fed():
            with ours.running(), feeder.feeding():
                return ours.load.measure(SLICE)

        with feeder.connection, off_the_workers_core(ours.process.pid):
            ratio = compare(fed, ours.rate)
            checked = ours.verify(feeder.feeding, seconds=3)
    more = f"; at least {min(feeder.rates):,.0f} changes a second; {checked:,} frames checked, none dropped"
    yield Figure.of_rates("IPv4 under FPM changes over plain", ratio, 0.9, 0.97, more)
