"""What zebra's FPM stream says, as plain values. Numbers are the kernel's own."""

from collections import Counter
from typing import NamedTuple

from routelet.model._convert import IPNetwork
from routelet.model._names import ROUTE_PROTOCOLS


class Hop(NamedTuple):
    gateway: bytes  # 4 or 16 bytes, or none
    ifindex: int
    weight: int
    onlink: bool
    encapsulation: int | None  # LWTUNNEL_ENCAP_*


class RouteMessage(NamedTuple):
    """All that a route message says, apart from its prefix."""

    delete: bool
    version: int
    table: int
    protocol: int
    type: int  # RTN_*
    nexthop_id: int  # 0 when the next hops are inline
    hops: tuple[Hop, ...]
    prefsrc: bytes
    mtu: int  # or 0
    default: bool  # the prefix has no bits
    source: IPNetwork | None  # it is only for packets from here
    tos: int  # it is only for packets with this, unless it is 0

    @property
    def selective(self) -> bool:
        """Whether it looks at more than a packet's destination, which a table cannot do."""
        return bool(self.source or self.tos)

    @property
    def installs(self) -> bool:
        """Connected and kernel routes are known better from elsewhere, but one still displaces FRR's own."""
        return not self.delete and self.protocol != ROUTE_PROTOCOLS["kernel"]


class NextHopMessage(NamedTuple):
    """Defines `id` as one hop, a group of `(id, weight)` members or, with neither, a blackhole."""

    delete: bool
    id: int
    hop: Hop | None
    members: tuple[tuple[int, int], ...]


class Decoded(NamedTuple):
    """The whole frames at the start of a buffer."""

    consumed: int  # bytes
    messages: int
    pid: int | None  # the sender's netlink port, which is new with each zebra
    records: bytes  # of `_protocol.batch.RECORD`, in order, each with an index into `routes`
    offsets: bytes  # of each record's message in the buffer, as host-endian 32-bit numbers
    routes: list[RouteMessage]  # distinct
    uses: list[int]  # the number of records that name each of `routes`
    nexthops: list[NextHopMessage]
    skipped: Counter[str]  # what is neither an IP route nor a next hop, and malformed frames, by name
    error: str | None  # why nothing after `consumed` can ever be read
