"""How many workers and huge pages suit a machine."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from routelet_guest.nics import Nic
from routelet_guest.system import read

_MOST_WORKERS = 8
_PORTS_PER_POOL = 8

# In MiB, with room for jumbo frames: the router's own buffers, and each pool's fixed and per-worker parts.
_BASE, _POOL, _POOL_PER_WORKER = 128, 104, 208
_JUMBO_SHARE = 5  # a pool of ordinary frames takes a fifth of that


class Size(NamedTuple):
    cpus: list[int]  # none, for one worker that shares the only core
    hugepages: int  # in MiB


def memory(root: Path) -> int:
    """In MiB."""
    found = re.search(r"MemTotal: *(\d+) kB", read(root / "proc/meminfo"))
    return int(found[1] if found else 0) // 1024


def size(root: Path, nics: Sequence[Nic]) -> Size:
    """Huge pages take at most a quarter of the memory, and FRR keeps a quarter of the cores."""
    budget = memory(root) // 4
    nodes = max(1, len([*root.glob("sys/devices/system/node/node[0-9]*")]))
    pools = max(1, -(-len(nics) // _PORTS_PER_POOL))

    def wanted(workers: int, share: int = 1) -> int:
        # The kernel spreads the pages evenly, and any one node may hold all the NICs.
        return nodes * (_BASE + pools * (_POOL + _POOL_PER_WORKER * max(1, workers)) // share)

    cpus = _spare_cores(root, nics[0].node if nics else 0)[:_MOST_WORKERS]
    while len(cpus) > 1 and wanted(len(cpus), _JUMBO_SHARE) > budget:
        cpus.pop()
    return Size(sorted(cpus), max(min(wanted(len(cpus)), budget), wanted(len(cpus), _JUMBO_SHARE)))


def _spare_cores(root: Path, node: int) -> list[int]:
    """One thread of each, from the last on that node. The first cores are left to everything else."""
    lists = root.glob("sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings_list")
    cores = sorted({int(re.split(r"\D", read(path))[0]) for path in lists})
    spare = cores[-(-len(cores) // 4) :]
    near = [cpu for cpu in spare if (root / f"sys/devices/system/cpu/cpu{cpu}/node{node}").exists()]
    return (near or spare)[::-1]
