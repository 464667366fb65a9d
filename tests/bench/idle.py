"""The share of one core that a whole idle daemon uses, with twins and FPM on. It needs root.

.venv/bin/python tests/bench/idle.py
"""

import time
from pathlib import Path

from support.testbed import Testbed

SETTLING, SECONDS = 6, 10  # a new twin's addresses are announced again in its first seconds


def cpu_seconds(pid):
    return (
        sum(int((task / "schedstat").read_text().split()[0]) for task in Path(f"/proc/{pid}/task").iterdir())
        / 1e9
    )


def idle_share(kind):
    with Testbed() as bed:
        box, host = bed.namespace("r"), bed.namespace("a")
        config = "version = 1\n[dataplane]\nworkers = 2\n[kernel]\ntwins = true\n[fpm]\n"
        for n in (1, 2):
            config += f'[interfaces.net{n}]\nport = "{kind}:dev{n}"\naddresses = ["10.0.{n}.1/24"]\n'
            if kind != "tap":
                bed.link(box.at(f"dev{n}"), host.at(f"eth{n}"))
        pid = bed.routelet(box, config).router.status().pid
        time.sleep(SETTLING)
        before = cpu_seconds(pid)
        time.sleep(SECONDS)
        return (cpu_seconds(pid) - before) / SECONDS


if __name__ == "__main__":
    for kind in ("af_packet", "tap", "af_xdp"):
        print(f"{kind}: {idle_share(kind):.2%} of a core")
