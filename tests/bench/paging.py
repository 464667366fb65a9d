"""What listing a million routes by pages costs: the writer's lock for each page, and memory.

.venv/bin/python tests/bench/paging.py
"""

import ctypes
import random
import re
import statistics
import time
from pathlib import Path

from routelet import Dataplane, Route, Router
from routelet._engine import Engine
from routelet._protocol import Change, RouteBatch
from routelet._protocol.backend import PAGE_ROUTES
from routelet._protocol.batch import RECORD

ROUTES = 1_000_000


def mebibytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def load(engine):
    networks = random.Random(0).sample(range(1 << 16, 223 << 16), ROUTES)
    records = b"".join(RECORD.pack((n << 8).to_bytes(4), 4, 24, 0) for n in networks)
    routes = RouteBatch((Route("0.0.0.0/0", type="blackhole"),), records)
    engine.commit([Change("add", "routes", routes)], "api")


def page_times(engine):
    after = None
    while True:
        start = time.perf_counter()
        _, after = engine.page({}, PAGE_ROUTES, after)
        yield time.perf_counter() - start
        if not after:
            return


with Router(engine := Engine(Dataplane())) as r:
    load(engine)
    ctypes.CDLL(None).malloc_trim(0)  # or the listing would hide in what loading freed
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = mebibytes("VmRSS"), time.perf_counter()
    count = sum(1 for _ in r.routes.iterate())
    seconds, growth = time.perf_counter() - start, mebibytes("VmHWM") - before
    print(f"{count:,} routes in {seconds:.1f} s and {growth:.1f} MiB")
    times = [1000 * seconds for seconds in page_times(engine)]
    print(f"{len(times)} pages of {statistics.median(times):.0f} ms, and {max(times):.0f} ms at most")
