"""The router's end of a ping. It routes and times each request, which the service thread then sends."""

import itertools
import os
import struct
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import NamedTuple

from attrs import field, frozen
from attrs.converters import optional

from routelet._engine import _native, listing, report
from routelet._engine.core import Core
from routelet._engine.routes import COVERING, native_prefix
from routelet._engine.stream import Source, Wake
from routelet._engine.timekeeping import SECOND
from routelet._engine.writer import Writer
from routelet._protocol import Where
from routelet.model import Echo, InvalidError, NextHop, _convert
from routelet.model._convert import IPAddress
from routelet.model._link_type import MAX_MTU
from routelet.model._names import TABLE_MAIN
from routelet.model._value import Value, named
from routelet.packet import icmp

OUTCOME = struct.Struct("<Q16sHBBBBBx")  # struct rl_echo_outcome
_HEADERS = {4: 28, 6: 48}  # IP's and ICMP's
_MOST_WAITING = 128  # of the router's RL_MAX_ECHOES, so that a fast ping to a silent host starves no other
_SLACK = 1e-7  # for times that have been rounded to nanoseconds

_EXPLANATIONS = dict(_native.DROPS) | {"no_source": "the router has no address of this family to send from"}


def _size(value: int | str) -> int:
    return _convert.integer(value, 0, MAX_MTU - _HEADERS[4])


@frozen(field_transformer=named, repr=False, kw_only=True)
class _Request(Value):
    dst: IPAddress = field(converter=_convert.unicast)
    src: IPAddress | None = field(converter=optional(_convert.unicast))
    via: IPAddress | None = field(converter=optional(_convert.unicast))
    dev: str | None = field(converter=optional(_convert.device_name))
    vrf: str | None = field(converter=optional(_convert.device_name))
    count: int = field(converter=_convert.nonzero_u16)
    interval: float = field(converter=_convert.seconds)
    timeout: float = field(converter=_convert.seconds)
    size: int = field(converter=_size)

    def __attrs_post_init__(self) -> None:
        if self.src and self.src.version != self.dst.version:
            raise InvalidError(f"{self.src} is not of the same family as {self.dst}", "src")
        if self.via and self.via.version < self.dst.version:
            raise InvalidError("an IPv6 packet cannot have an IPv4 gateway", "via")
        for address in (self.dst, self.src, self.via):
            if address and _is_scoped(address) and not self.dev:
                raise InvalidError(f"is required, since {address} is link-local", "dev")


def _is_scoped(address: IPAddress) -> bool:
    return address.version == 6 and address.is_link_local


class _Way(NamedTuple):
    hop: NextHop
    prefsrc: IPAddress | None = None


def _best_way(core: Core, tables: list[int], dst: IPAddress, dev: str | None, *, direct: bool) -> _Way | None:
    """By the best route to `dst` that leaves by `dev`, if that is given, and if `direct` has no gateway."""
    for table in tables:
        covering = _native.Filter(table=table, relation=COVERING, prefix=native_prefix(ip_network(dst)))
        routes = core.routes.select(core.state, covering)
        for route in sorted(routes, key=lambda route: -route.dst.prefixlen):
            for hop in route.nexthops if route.type == "unicast" else ():
                if hop.dev in core.state.links and dev in (None, hop.dev) and not (direct and hop.via):
                    return _Way(hop, route.prefsrc)
    return None


def _find_way(core: Core, request: _Request) -> _Way | str | None:
    """Where to send it, or the reason that it cannot go, or None if it is for the router itself."""
    state, dst, dev = core.state, request.dst, request.dev
    vrf = request.vrf or (dev and state.link(dev).value.vrf)
    if dev and state.link(dev).value.vrf != vrf:
        raise InvalidError(f"{dev} is not in VRF {vrf}", "dev")
    own = (each.address.ip for name in state.links for each in state.addresses_of(name))
    if request.src and request.src not in own:
        raise InvalidError(f"{request.src} is not one of the router's addresses", "src")
    if request.src in listing.yielded(core.router, state):
        return "duplicate_address"
    home = state.vrf(vrf).table if vrf else TABLE_MAIN

    if request.via:
        if not dev and not (way := _best_way(core, [home], request.via, None, direct=True)):
            raise InvalidError(f"{request.via} is on no connected network; give dev too", "via")
        return _Way(NextHop(via=request.via, dev=dev or (way and way.hop.dev)))
    if dev and _is_scoped(dst):
        return (
            None
            if any(each.address.ip == dst for each in state.addresses_of(dev))
            else _Way(NextHop(dev=dev))
        )

    trace = report.trace(core, bytes(icmp(src=request.src, dst=dst)), {"oif": dev, "vrf": vrf or None})
    if trace.verdict == "local" or trace.reason == "duplicate_address":
        return trace.reason
    # A policy that claims the packet holds by any interface, but a bound sender passes over a tunnel's route.
    if trace.verdict == "kernel" and not (dev and trace.route and trace.route.type == "kernel"):
        return "unsupported"
    if trace.nexthop and dev in (None, trace.nexthop.dev):
        return _Way(trace.nexthop, trace.route.prefsrc if trace.route else None)
    if not dev:
        return trace.reason or "no_route"
    # As in Linux, a bound sender takes that interface's best route, though another interface has a better.
    tables = [state.table_id(step.table) for step in trace.steps if step.table is not None]
    return _best_way(core, [*tables, home], dst, dev, direct=False) or "no_route"


def _unsent(seq: int, reason: str) -> Echo:
    return Echo(seq=seq, outcome="unsent", reason=reason, explanation=_EXPLANATIONS[reason])


class Pinger(Source):
    """A batch holds the echoes that have come to an end, and may be empty."""

    def __init__(self, writer: Writer, arguments: Where, wake: Wake) -> None:
        self._request = _Request.from_dict(arguments)
        self._writer = writer
        with writer.locked() as core:
            _find_way(core, self._request)  # a bad request is refused now
            self._id = next(core.echo_ids) & 0xFFFF
        self._sequence = itertools.count(1)
        self._next: float | None = writer.time.now()  # when a request is due
        self._waiting: dict[int, tuple[int, float]] = {}  # by sequence number: the slot, and the deadline
        self.descriptor, self._pipe = self._ends = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)

    def take(self) -> tuple[Echo, ...] | None:
        now = self._writer.time.now() + _SLACK
        ended = {echo.seq: echo for echo in self._answers() if echo.seq in self._waiting}
        for seq, (_, deadline) in self._waiting.items():
            if deadline <= now:
                ended.setdefault(seq, Echo(seq=seq, outcome="timeout"))
        due = (next_request := self._next_request()) is not None and next_request <= now
        if not ended and not due:
            return None
        with self._writer.locked() as core:
            for seq in ended:
                core.router.forget_echo(self._waiting.pop(seq)[0])
            if due and (echo := self._send(core)):
                ended[echo.seq] = echo
        times = (self._next_request(), *(deadline for _, deadline in self._waiting.values()))
        self.due = min((time for time in times if time is not None), default=None)
        # Even with nothing to say the wait ends, so that a virtual lab sees the new packet.
        return tuple(ended.values())

    def _next_request(self) -> float | None:
        return self._next if len(self._waiting) < _MOST_WAITING else None

    def _send(self, core: Core) -> Echo | None:
        """Returns the echo if it has ended already."""
        request, seq, now = self._request, next(self._sequence), self._writer.time.now()
        self._next = now + request.interval if seq < request.count else None
        way = _find_way(core, request)
        if way is None:
            return Echo(seq=seq, outcome="reply", sender=request.dst, rtt=0.0, ttl=64)
        if isinstance(way, str):
            return _unsent(seq, way)
        link, src = core.state.link(str(way.hop.dev)), request.src or way.prefsrc
        carries = link.value._type.carries_packets
        if not carries or not core.router.is_running(link.id):
            return _unsent(
                seq, "interface_down" if not link.up else "nexthop_down" if carries else "loopback_route"
            )
        if _HEADERS[request.dst.version] + request.size > link.mtu:
            return _unsent(seq, "too_big")
        slot = core.router.start_echo(
            dst=request.dst.packed,
            src=src.packed if src else b"",
            gateway=way.hop.via.packed if way.hop.via else b"",
            interface=link.id,
            id=self._id,
            sequence=seq,
            size=request.size,
            pipe=self._pipe,
        )
        self._waiting[seq] = (slot, now + request.timeout)
        return None

    def _answers(self) -> list[Echo]:
        with suppress(BlockingIOError):
            outcomes = OUTCOME.iter_unpack(os.read(self._ends[0], OUTCOME.size << 11))
            return [self._describe(*outcome) for outcome in outcomes]
        return []

    def _describe(
        self, elapsed: int, address: bytes, seq: int, size: int, ttl: int, type: int, code: int, drop: int
    ) -> Echo:
        if not size:
            return _unsent(seq, _native.DROPS[drop][0] or "no_source")
        sender, rtt = ip_address(address[:size]), elapsed / SECOND
        if rtt > self._request.timeout:
            return Echo(seq=seq, outcome="timeout")
        return Echo._answered(seq, sender, rtt, ttl, type, code)

    def close(self) -> None:
        with self._writer.locked() as core:
            for slot, _ in self._waiting.values():
                core.router.forget_echo(slot)
        for end in self._ends:
            os.close(end)
