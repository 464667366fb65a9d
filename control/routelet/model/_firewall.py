"""A firewall's ruleset, and what it reports."""

from attrs import field, frozen
from attrs.converters import optional

from routelet.model import _convert
from routelet.model._convert import IPAddress
from routelet.model._value import Report, Value, named

MAX_CONNECTIONS = 16_000_000


def _connections(value: int) -> int:
    return _convert.integer(value, 1, MAX_CONNECTIONS)


@frozen(field_transformer=named, repr=False, kw_only=True)
class Firewall(Value):
    """`text` is an nftables ruleset, as nft's text or JSON. A file may name one as its `ruleset` instead."""

    text: str = field(default="", converter=_convert.text)
    max_connections: int = field(default=1_000_000, converter=_connections)
    owner: str | None = field(default=None, converter=optional(_convert.name))


@frozen(repr=False, kw_only=True)
class FirewallCounter(Report):
    """A rule's `counter`, or with a `name` a table's own. `nft` shows only the kernel's share of it."""

    table: str  # with its family, as in "inet filter"
    chain: str | None = None
    handle: int | None = None
    rule: str | None = None
    comment: str | None = None
    name: str | None = None
    packets: int
    bytes: int
    kernel_packets: int = 0
    kernel_bytes: int = 0


@frozen(repr=False, kw_only=True)
class FirewallStatus(Report):
    """`lag` is for how many seconds the kernel's ruleset has been ahead of the data plane's."""

    rules: int
    lag: float
    connections: int  # which include the kernel's flows
    max_connections: int
    created: int
    evicted: int  # that had not been answered, to make room
    unlogged: int  # lines of `log` statements that came too fast


@frozen(repr=False, kw_only=True)
class Connection(Report):
    """The addresses and ports of a connection's first packet, and of its replies, as each arrives.

    An ICMP query's id is its `sport` and `reply_dport`. `expires` is in seconds, and `state` is TCP's.
    """

    protocol: str | int
    src: IPAddress = field(converter=_convert.address)
    dst: IPAddress = field(converter=_convert.address)
    sport: int | None
    dport: int | None
    reply_src: IPAddress = field(converter=_convert.address)
    reply_dst: IPAddress = field(converter=_convert.address)
    reply_sport: int | None
    reply_dport: int | None
    state: str | None
    replied: bool
    assured: bool
    snat: bool
    dnat: bool
    mark: int
    zone: int
    expires: float = field(eq=False)
