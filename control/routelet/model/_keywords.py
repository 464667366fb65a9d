"""The keywords that stand for each value's fields in a call, for type checkers, editors and `help()`.

`...Fields` are those that can be set, and a `...Query` adds what can only be asked for. Each takes what its
field's converter does. tests/surface/test_typing.py holds them to the values.
"""

import builtins
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from typing import Any, SupportsBytes, TypedDict, TypeVar, get_args

from routelet.model._convert import IPAddress, IPInterface, IPNetwork
from routelet.model._flows.actions import Instructions
from routelet.model._flows.match import Match
from routelet.model._flows.values import Band, Bucket
from routelet.model._route import NextHop

F = TypeVar("F", bound=Callable[..., Any])
Prefix = str | IPNetwork | IPAddress


class _Omitted:
    def __repr__(self) -> str:
        return "..."


@functools.cache
def _parameters(keywords: Any) -> list[inspect.Parameter]:
    return [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=_Omitted(), annotation=annotation)
        for name, annotation in keywords.__annotations__.items()
    ]


def spelled_out(function: F, keywords: object = None) -> F:
    """Makes `help()` list what `**fields: Unpack[X]` stands for, or else the keys of `keywords`."""
    signature = inspect.signature(function)
    *named, rest = (each for each in signature.parameters.values() if each.name != "_")
    if keywords is None:
        postponed = isinstance(rest.annotation, str)
        (keywords,) = get_args(eval(rest.annotation, function.__globals__) if postponed else rest.annotation)
    vars(function)["__signature__"] = signature.replace(parameters=[*named, *_parameters(keywords)])
    return function


@functools.cache
def any_fields(cls: Any) -> Any:
    """For a value that has no keywords here. It serves `help()`, but no type checker."""
    return type(cls.__name__, (), {"__annotations__": dict.fromkeys(cls._converters(), Any)})


class _Owner(TypedDict, total=False):
    owner: str | None


class _Family(TypedDict, total=False):
    family: str | int | None


class InterfaceSettings(TypedDict, total=False):
    type: str | None
    parent: str | None
    vlan: int | None
    protocol: str | None
    local: str | IPAddress | None
    remote: str | IPAddress | None
    ttl: int | str | None
    dev: str | None
    key: int | str | None
    id: int | None
    dstport: int | None
    if_id: int | None
    mode: str | None
    lacp_rate: str | None
    xmit_hash_policy: str | None
    min_links: int | None
    master: str | None
    vrf: str | None
    addresses: Iterable[str | IPInterface]
    mtu: int | None
    mac: str | None
    speed: int | None
    autoneg: bool
    fec: str | None
    up: bool
    fwmark: int
    urpf: str
    urpf_allow_default: bool
    openflow_port: int | None
    description: str


class InterfaceFields(InterfaceSettings, total=False):
    name: str
    port: str | None


class InterfaceQuery(InterfaceFields, total=False):
    carrier: bool | None


class AddressFields(_Owner, total=False):
    address: str | IPInterface | IPAddress
    dev: str


class AddressQuery(AddressFields, _Family, total=False):
    duplicate: bool


class NeighbourFields(_Owner, total=False):
    dst: str | IPAddress
    dev: str
    lladdr: str | None
    state: str


class NeighbourQuery(NeighbourFields, _Family):
    pass


class TableFields(TypedDict, total=False):
    name: str | None
    id: int
    engine: str


class VrfFields(TypedDict, total=False):
    name: str
    table: int
    fallthrough: bool
    netns: str | None


class FlowFields(_Owner, total=False):
    match: str | Match
    actions: str | Instructions
    table: int
    priority: int
    cookie: int
    idle_timeout: int
    hard_timeout: int
    flags: int | str


class GroupFields(_Owner, total=False):
    id: int
    type: str
    buckets: Iterable[str | Bucket]


class MeterFields(_Owner, total=False):
    id: int
    flags: int | str
    bands: Iterable[str | Band]


class RouteSettings(_Owner, total=False):
    type: str
    via: str | IPAddress | None
    dev: str | None
    onlink: bool
    nexthops: Iterable[NextHop | Mapping[str, Any]]
    table: str | int | None
    vrf: str | None
    metric: int
    prefsrc: str | IPAddress | None
    protocol: str | int
    mtu: int | None


class RouteFields(RouteSettings, total=False):
    dst: Prefix


class RouteQuery(RouteFields, _Family, total=False):
    root: Prefix | None
    match: Prefix | None


class RuleFields(_Owner, _Family, total=False):
    priority: int
    invert: bool
    src: Prefix | None
    dst: Prefix | None
    iif: str | None
    oif: str | None
    fwmark: int | None
    fwmask: int | None
    tos: int | None
    dscp: int | str | None
    ipproto: str | int | None
    sport: int | str | None
    dport: int | str | None
    flowlabel: int | None
    flowlabel_mask: int | None
    l3mdev: bool
    table: str | int | None
    suppress_prefixlength: int | None
    goto: int | None
    hook: str | None
    fallback: str | None
    type: str | None


class OpenFlowFields(_Owner, total=False):
    controllers: Iterable[str]
    listen: str | None
    datapath_id: int | str | None
    fail_mode: str
    inactivity_probe: float
    certificate: str | PathLike[str] | None
    private_key: str | PathLike[str] | None
    ca_cert: str | PathLike[str] | None
    netns: str | None


class SflowFields(_Owner, total=False):
    collectors: Iterable[str | IPAddress]
    sampling_rate: int
    polling_interval: int
    header_size: int
    samples_per_second: int
    agent: str | IPAddress | None
    netns: str | None


class ConnectionQuery(TypedDict, total=False):
    family: str | int
    protocol: str | int
    src: str | IPAddress
    dst: str | IPAddress
    sport: int
    dport: int
    reply_src: str | IPAddress
    reply_dst: str | IPAddress
    reply_sport: int
    reply_dport: int
    state: str
    replied: bool
    assured: bool
    snat: bool
    dnat: bool
    mark: int
    zone: int


# A packet's come in parts, since most calls name a few of them as parameters of their own.


class _IpHeader(TypedDict, total=False):
    src: str | IPAddress | None
    ttl: int
    tos: int
    flowlabel: int
    df: bool


class _Ports(TypedDict, total=False):
    sport: int | None
    dport: int | None


class _IcmpHeader(TypedDict, total=False):
    icmp_type: int | None
    icmp_code: int | None


class DatagramFields(_IpHeader, total=False):
    payload: bytes | SupportsBytes


class IcmpFields(DatagramFields, _IcmpHeader):
    pass


class IpFields(IcmpFields, _Ports):
    pass


class HeaderFields(_IpHeader, _Ports, _IcmpHeader, total=False):
    dst: str | IPAddress


class RewriteFields(HeaderFields, DatagramFields):
    pass


class PacketFields(RewriteFields, total=False):
    ipproto: str | int


class _XfrmStateSettings(_Owner, total=False):
    spi: int
    src: str | IPAddress
    dst: str | IPAddress
    if_id: int
    reqid: int
    aead: str | None
    enc: str | None
    auth: str | None
    icv_bits: int | None
    replay_window: int
    esn: bool
    encap_sport: int | None
    encap_dport: int | None
    output_mark: int
    soft_bytes: int | None
    hard_bytes: int | None
    soft_packets: int | None
    hard_packets: int | None
    soft_seconds: int | None
    hard_seconds: int | None
    oseq: int
    seq: int
    packets: int
    bytes: int


class XfrmStateFields(_XfrmStateSettings, total=False):
    key: builtins.bytes | str | None
    auth_key: builtins.bytes | str | None


class XfrmStateQuery(_XfrmStateSettings, total=False):
    replayed: int
    failed: int
    idle: float | None
    expired: bool


class XfrmPolicyFields(_Owner, total=False):
    dst: Prefix
    src: Prefix
    dir: str
    if_id: int
    ipproto: int | str | None
    sport: int | str | None
    dport: int | str | None
    priority: int
    action: str
    tmpl_src: str | IPAddress | None
    tmpl_dst: str | IPAddress | None
    reqid: int
    spi: int | None
