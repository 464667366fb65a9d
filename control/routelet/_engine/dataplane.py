"""Starts DPDK, and makes the data plane's objects."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from routelet._engine import _native, machine
from routelet.model import InUseError, InvalidError, LimitError, MachineError, RouterError
from routelet.model._settings import SIMD, Dataplane

_ERRORS: dict[int | None, type[RouterError]] = {
    errno.EBUSY: InUseError,
    errno.EINVAL: InvalidError,
    errno.ENOMEM: LimitError,
    errno.ENOSPC: LimitError,
}

# Whose rate each of pipeline/police.h's classes takes.
_PUNT_CLASSES = (
    "routing",
    "neighbour",
    "established",
    "echo",
    "local",
    "unresolved",
    *["icmp_errors"] * 2,
    "kernel",
)

has_hugepages = _native.has_hugepages


@contextmanager
def native_errors(field: str | None = None) -> Iterator[None]:
    """The data plane raises OSError, with a sentence that is fit to show."""
    try:
        yield
    except OSError as error:
        raise _ERRORS.get(error.errno, MachineError)(error.strerror or str(error), field) from None
    except MemoryError:
        raise LimitError("the router has no memory for this request", field) from None


def start_dpdk(settings: Dataplane) -> None:
    if settings.hugepages and not has_hugepages():
        machine.check_hugepages()
    memory = 1 + machine.needs_physical_addresses() if settings.hugepages else 0  # enum rl_memory
    with native_errors():
        _native.start_dpdk(memory, settings.buffers_mib)


def create_wire(*, real_time: bool = False, seed: int = 0) -> _native.Wire:
    start_dpdk(Dataplane())
    with native_errors():
        return _native.Wire(real_time, seed)


def create_switch(*, real_time: bool, ageing: int, mac: bytes) -> _native.Switch:
    start_dpdk(Dataplane())
    with native_errors():
        return _native.Switch(real_time, ageing, int.from_bytes(mac, "little"))


def choose_simd(settings: Dataplane) -> str:
    usable = SIMD[: _native.widest_simd() + 1]
    if settings.simd not in ("auto", *usable):
        raise MachineError(f"this CPU runs only {' and '.join(usable)}", "dataplane.simd")
    return usable[-1] if settings.simd == "auto" else settings.simd


def create_router(settings: Dataplane, *, workers: int, virtual: bool, seed: int) -> _native.Router:
    if not virtual and (missing := [cpu for cpu in settings.cpus if not machine.has_cpu(cpu)]):
        usable = ", ".join(map(str, sorted(os.sched_getaffinity(0))))
        raise MachineError(f"CPU {missing[0]} is not available here; these are: {usable}", "dataplane.cpus")
    simd = SIMD.index(choose_simd(settings))
    start_dpdk(settings)
    with native_errors():
        return _native.Router(
            workers=workers,
            cpus=settings.cpus,
            virtual_time=virtual,
            simd=simd,
            handoff=settings.handoff,
            seed=seed % (1 << 64),
            punt_rates=[getattr(settings, f"{name}_per_second") for name in _PUNT_CLASSES],
        )
