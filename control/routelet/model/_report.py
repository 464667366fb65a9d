"""What a router reports about itself."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from routelet.model._firewall import FirewallStatus
from routelet.model._flows.values import FlowTableStats
from routelet.model._openflow_channel import OpenFlowStatus
from routelet.model._sflow import SflowStatus
from routelet.model._tally import Tally, tally
from routelet.model._value import Report


def _counter(counts: Mapping[str, int]) -> Counter[str]:
    return Counter(counts)


def _interface_drops(counts: Mapping[str, int]) -> Tally:
    return Tally(counts)  # whose names `Stats` gives it


@frozen(repr=False, kw_only=True)
class DeviceStats(Report):
    """What a DPDK device reports. `speed` is in Mbit/s, and `extended` has its driver's own counters."""

    speed: int | None
    duplex: str | None
    rx_errors: int
    tx_errors: int
    extended: Mapping[str, int]


@frozen(repr=False, kw_only=True)
class InterfaceStats(Report):
    """Frames and their bytes, without VLAN tags or frame check sequences.

    `drops` has, by reason, the packets that came in here and were dropped, or could not leave here.
    """

    rx_packets: int
    rx_bytes: int
    tx_packets: int
    tx_bytes: int
    drops: Tally = field(factory=Tally, converter=_interface_drops, hash=False)
    device: DeviceStats | None = field(default=None, hash=False)


# In the order of the data plane's enum rl_member_state.
MEMBER_STATES = ("down", "no_partner", "looped", "other_partner", "negotiating", "backup", "active")


@frozen(repr=False, kw_only=True)
class MemberStats(Report):
    """A member of the bond `master`, which sends by it while its `state` is `active`.

    `failures` counts the times that it has stopped being so. `partner` is the MAC address that the far end's
    LACP gives as its system's.
    """

    master: str
    state: str
    failures: int
    lacpdus_received: int
    lacpdus_sent: int
    partner: str | None
    partner_key: int | None
    partner_port: int | None


# In the order of the data plane's enum rl_fate.
FATES = ("undecided", "dropped", "resumed", "sent", "replied", "absent", "full", "late")


@frozen(repr=False, kw_only=True)
class HookStats(Report):
    """What became of a hook's packets. Four counts are its clients' verdicts, and four got the fallback."""

    attached: bool
    dropped: int
    resumed: int  # which includes those marked or rewritten
    sent: int
    replied: int
    undecided: int  # the client went on without giving a verdict
    absent: int  # there was no client, or it left
    full: int  # the queue had no room
    late: int  # the deadline passed


@frozen(repr=False, kw_only=True)
class PoolStats(Report):
    """How many packet buffers a pool has. Those `in_use` hold a packet, or wait in a NIC's receive queue."""

    size: int
    in_use: int


@frozen(repr=False, kw_only=True)
class Stats(Report):
    """Packet counts since the router started. A reason that `drops` lacks reads as 0, unless misspelt."""

    forwarded: int
    delivered: int  # to the router itself
    slow_path: int = 0  # given to the kernel to forward
    drops: Tally = field(converter=tally)
    interfaces: Mapping[str, InterfaceStats]
    worker_packets: tuple[int, ...]  # the frames that each worker has processed
    hooks: Mapping[str, HookStats] = field(factory=dict)
    members: Mapping[str, MemberStats] = field(factory=dict)  # of bonds
    flow_tables: tuple[FlowTableStats, ...] = ()  # those that have flows, or have been searched
    pools: Mapping[str, PoolStats] = field(factory=dict, eq=False)  # a process's routers share them

    def __attrs_post_init__(self) -> None:
        for interface in self.interfaces.values():  # which would cost too much if each came with its zeros
            interface.drops.names = self.drops.names

    def _sent(self) -> dict[str, Any]:
        return self._given() | {"drops": self.drops.with_zeros()}


@frozen(repr=False, kw_only=True)
class Loaded(Report):
    """How many routes a file gave. In sentences, what a partial load `skipped`, and other `warnings`."""

    routes: int
    skipped: tuple[str, ...]
    warnings: tuple[str, ...]


@frozen(repr=False, kw_only=True)
class TableStatus(Report):
    """One family of one table that holds routes.

    A route's depth is how many nodes a lookup reads to reach it. The default route is not counted.
    """

    table: str | int
    family: str
    engine: str
    routes: int
    nodes: int
    mean_depth: float
    max_depth: int
    bytes: int  # of the lookup structure
    owners: Counter[str] = field(factory=dict, converter=_counter, hash=False)  # how many routes each has


@frozen(repr=False, kw_only=True)
class GpuStatus(Report):
    """The OpenCL device of the tables whose engine is `gpu`. With an `error`, the CPU has taken over."""

    device: str | None
    is_gpu: bool
    error: str | None
    batches: int
    lookups: int  # that the device answered in time to be used
    uploaded_bytes: int


@frozen(repr=False, kw_only=True)
class FpmStatus(Report):
    """One FPM listener. `refused` counts, by reason, the routes that could not be installed."""

    listen: str
    vrf: str | None
    connected: bool
    messages: int
    refused: Counter[str] = field(converter=_counter)


@frozen(repr=False, kw_only=True)
class Unconfirmed(Report):
    """A transaction that is reverted in `remaining` seconds, unless its `owner` confirms it.

    After a revert, `skipped` has a sentence for each step that others' changes had made impossible.
    """

    owner: str
    confirm_within: float
    remaining: float
    skipped: tuple[str, ...] = ()


@frozen(repr=False, kw_only=True)
class Status(Report):
    """A router's make-up and health. Each of `warnings` is a sentence for the operator."""

    version: str
    pid: int
    uptime: float  # seconds
    workers: int
    simd: str
    hugepages: bool
    tables: tuple[TableStatus, ...]
    gpu: GpuStatus | None = None
    firewall: FirewallStatus | None = None
    sflow: SflowStatus | None = None
    openflow: OpenFlowStatus | None = None
    twins: tuple[str, ...]  # the interfaces that have one
    fpm: tuple[FpmStatus, ...]
    unconfirmed: Unconfirmed | None = None
    warnings: tuple[str, ...]
