"""How the data plane uses the machine: the `[dataplane]` section of the configuration."""

from collections.abc import Iterable
from typing import Any, cast

from attrs import field, frozen
from attrs.converters import optional

from routelet.model import _convert
from routelet.model._errors import InvalidError
from routelet.model._value import Value, named

MAX_WORKERS = 64
SIMD = ("sse4", "avx2", "avx512")  # in the order of `enum rl_simd`


def _cpus(values: Iterable[int]) -> tuple[int, ...]:
    cpus = tuple(_convert.cpu(cast(Any, cpu)) for cpu in _convert.several(values))
    if len(set(cpus)) != len(cpus) or len(cpus) > MAX_WORKERS:
        raise ValueError(f"list at most {MAX_WORKERS} CPUs, each once")
    return cpus


def _workers(value: int) -> int:
    return _convert.integer(value, 1, MAX_WORKERS)


def _mebibytes(value: int) -> int:
    return _convert.integer(value, 128, 1 << 20)


def _simd(value: str) -> str:
    return _convert.choice(value, ("auto", *SIMD))


def _rate(value: int) -> int:
    return _convert.integer(value, 0, 10_000_000)


@frozen(field_transformer=named, repr=False, kw_only=True)
class Dataplane(Value):
    """`cpus` pins one worker to each; `workers` starts that many unpinned. The default is one, unpinned.

    With `handoff`, a port that has fewer queues than there are workers spreads its flows over them all.
    `hugepages` defaults to whether a port is a PCI device. `buffers_mib` is the memory set aside for packet
    buffers. The rates limit the packets that need more than forwarding, by class.
    """

    cpus: tuple[int, ...] = field(default=(), converter=_cpus)
    workers: int | None = field(default=None, converter=optional(_workers))
    hugepages: bool | None = field(default=None, converter=optional(_convert.flag))
    buffers_mib: int = field(default=512, converter=_mebibytes)
    simd: str = field(default="auto", converter=_simd)
    handoff: bool = field(default=False, converter=_convert.flag)
    routing_per_second: int = field(default=500_000, converter=_rate)
    neighbour_per_second: int = field(default=10_000, converter=_rate)
    established_per_second: int = field(default=1_000_000, converter=_rate)
    echo_per_second: int = field(default=10_000, converter=_rate)
    local_per_second: int = field(default=20_000, converter=_rate)
    kernel_per_second: int = field(default=2_000_000, converter=_rate)
    unresolved_per_second: int = field(default=4000, converter=_rate)
    icmp_errors_per_second: int = field(default=1000, converter=_rate)

    def __attrs_post_init__(self) -> None:
        if self.cpus and self.workers not in (None, len(self.cpus)):
            raise InvalidError(f"is {self.workers}, but cpus lists {len(self.cpus)}", "workers")
