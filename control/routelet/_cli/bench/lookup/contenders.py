"""Who takes part: our engines, DPDK's libraries and the kernel, each as a table to fill and to look in."""

import ctypes
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from routelet._cli.bench.lookup.linux import LinuxTable
from routelet._cli.bench.lookup.results import Shape
from routelet._cli.bench.lookup.workloads import Workload
from routelet._engine._native import Contender
from routelet.model._route import ENGINES

# The values of `enum rte_fib_lookup_type` and `enum rte_fib6_lookup_type`.
_FIB_VARIANTS = {4: {"scalar": 1, "inline": 2, "uni": 3, "avx512": 4}, 6: {"scalar": 1, "avx512": 2}}
BATCHES_OVERLAPPED = 16  # to a call
_ONLY_IPV4 = ("dir24_8",)
_libc = ctypes.CDLL(None)


class Table(Protocol):
    """Times are nanoseconds of this thread's CPU time. Each method raises OSError if it cannot be done."""

    def insert(self, records: bytes, /) -> int: ...
    def set_rules(self, records: bytes, /) -> object: ...
    def select(self, variant: int, /) -> object: ...
    def time(self, keys: memoryview, first: int, count: int, batch: int, /) -> int: ...
    def answer(self, keys: memoryview, batch: int, /) -> bytes: ...
    def measure(self) -> Shape: ...
    def close(self) -> None: ...


class Entrant(NamedTuple):
    name: str
    create: Callable[[], Table]
    variants: Mapping[str, int] = {"": 0}  # its lookup functions; the first is for single addresses too
    ours: bool = False
    optional: bool = True  # if it cannot be built, it is left out
    in_kernel: bool = False  # so it takes no batches, and its memory is not this process's


def engine(name: str, workload: Workload) -> Entrant:
    return Entrant(name, partial(Contender.ours, workload.records, name), ours=True, optional=False)


def engines(workload: Workload) -> Iterator[Entrant]:
    """Those that run on the CPU."""
    for name in ENGINES:
        if name not in ("auto", "gpu") and (workload.version == 4 or name not in _ONLY_IPV4):
            yield engine(name, workload)


class DeviceTable:
    """The `gpu` engine's device, timed by the clock since the thread only waits. A variant is a depth."""

    def __init__(self, workload: Workload, machine: dict[str, str]) -> None:
        self._native = native = Contender.ours(workload.records, "gpu")
        self._depth = 1
        name, is_gpu = native.use_device(1, self._depth)
        machine["opencl"] = name if is_gpu else f"{name}, which is no GPU"

    def insert(self, records: bytes, /) -> int:
        return self._native.insert(records)

    def set_rules(self, records: bytes, /) -> None:
        raise OSError("the device does not apply rules")

    def select(self, variant: int, /) -> None:
        self._depth = variant

    def time(self, keys: memoryview, first: int, count: int, batch: int, /) -> int:
        call = batch * (1 if self._depth == 1 else BATCHES_OVERLAPPED)
        done = -(-count // call) * call
        self._native.use_device(batch, self._depth)
        ns = self._native.time(keys, first, done, call)
        self._native.use_device(batch, self._depth)  # which raises if it failed meanwhile
        return ns * count // done

    def answer(self, keys: memoryview, batch: int, /) -> bytes:
        self._native.use_device(batch, self._depth)
        return self._native.answer(keys, batch * BATCHES_OVERLAPPED)

    def measure(self) -> Shape:
        return self._native.measure()

    def close(self) -> None:
        self._native.close()


def device(workload: Workload, machine: dict[str, str]) -> Entrant:
    """Notes the device's name in `machine`."""
    return Entrant("gpu", partial(DeviceTable, workload, machine), {"": 1, "overlapped": 3}, ours=True)


def linux(workload: Workload) -> Entrant:
    return Entrant("linux", partial(LinuxTable, workload.version), in_kernel=True)


def rivals(workload: Workload) -> Iterator[Entrant]:
    records, version = workload.records, workload.version
    fib = {4: "rte_fib", 6: "rte_fib6"}[version]
    if version == 4:
        yield Entrant("rte_lpm", partial(Contender.rte_lpm, records))
    yield Entrant(fib, partial(Contender.rte_fib, records, 4), _FIB_VARIANTS[version])
    yield Entrant(f"{fib}/16", partial(Contender.rte_fib, records, 2), _FIB_VARIANTS[version])
    yield linux(workload)


def resident() -> tuple[int, int]:
    """This process's anonymous memory in bytes, and how much of that is on huge pages."""
    _libc.malloc_trim(0)  # or a table could hide in what was freed before it
    sums = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/smaps_rollup").read_text()))
    return int(sums["Anonymous"]) << 10, int(sums["AnonHugePages"]) << 10
