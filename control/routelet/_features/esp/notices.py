"""What the data plane tells whoever manages the keys."""

from typing import NamedTuple

from routelet.model import XfrmPolicy, XfrmState
from routelet.model._convert import IPAddress


class Acquire(NamedTuple):
    """This packet was dropped, since its policy has no state. A policy asks at most once a second."""

    policy: XfrmPolicy
    src: IPAddress
    dst: IPAddress
    ipproto: int
    sport: int
    dport: int


class Expire(NamedTuple):
    """A packet has found the state past a limit, or near or at the end of its sequence numbers."""

    state: XfrmState
    hard: bool


class Usage(NamedTuple):
    """The fields of `XfrmState` that change as it is used."""

    packets: int
    bytes: int
    oseq: int
    seq: int
    replayed: int
    failed: int
    idle: float | None
    expired: bool
