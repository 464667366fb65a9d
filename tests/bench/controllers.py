"""Flow-mods a second through a daemon's OpenFlow channel, and what a flood of them costs a route's change.

Run it with PYTHONPATH=tests. It needs no root.
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from routelet import Router
from support import controllers as c

FLOWS = 50_000


def flow_mods(command):
    """Each for one UDP conversation."""

    def match(n):
        fields = (5, b"\x08\0"), (10, b"\x11"), (11, (0x0A00_0000 + n).to_bytes(4)), (16, b"\0\x35")
        return c.match(c.oxm(0, c.pack("I", 1)), *(c.oxm(*each) for each in fields))

    return b"".join(c.flow_mod(match(n), c.apply(c.output(2)), command=command) for n in range(FLOWS))


def rate(caller, messages):
    start = time.perf_counter()
    replies = caller.ask(messages)
    assert all(each.type == c.MULTIPART_REPLY for each in replies)
    return f"{FLOWS / (time.perf_counter() - start):,.0f} a second"


def route_changes(router):
    times = []
    for n in range(200):
        time.sleep(0.005)
        start = time.perf_counter()
        router.routes.replace(f"192.0.2.{n}/32", type="blackhole")
        times.append(1000 * (time.perf_counter() - start))
    return f"median {statistics.median(times):.1f} ms, worst {max(times):.1f} ms"


def under_flood(router, caller, messages):
    with ThreadPoolExecutor() as pool:
        measuring = pool.submit(route_changes, router)
        while not measuring.done():
            caller.ask(messages)
        return measuring.result()


def main():
    with ExitStack() as stack:
        site = c.Site(stack)
        (file := site.folder / "router.toml").write_text(
            f'version = 1\n[openflow]\nlisten = "{site.address}"'
        )
        router = stack.enter_context(Router.start(file))
        caller, additions = site.call(), flow_mods(0)
        print(f"{FLOWS:,} flows added: {rate(caller, additions)}")
        assert router.flows.count() == FLOWS
        print(f"dumped: {rate(caller, c.ALL_FLOWS)}")
        print(f"a route's change: {route_changes(router)}")
        print(f"under a flood of flow-mods: {under_flood(router, caller, additions)}")
        print(f"under a flood of dumps: {under_flood(router, caller, c.ALL_FLOWS)}")
        print(f"deleted one by one: {rate(caller, flow_mods(4))}")


if __name__ == "__main__":
    main()
