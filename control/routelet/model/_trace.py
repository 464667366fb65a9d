"""The explanation of one packet's way through a router."""

from itertools import takewhile

from attrs import frozen

from routelet.model._display import Displayed, Row, Section
from routelet.model._flows.values import Flow
from routelet.model._link import Neighbour
from routelet.model._route import NextHop, Route
from routelet.model._rule import Rule
from routelet.model._tags import split_tags
from routelet.model._text import nexthop_text, route_text, rule_text
from routelet.model._value import Report

# In the order of the data plane's enum rl_outcome.
OUTCOMES = {
    "found": "found {route}",
    "miss": "no route in table {table}",
    "throw": "thrown back by {route}",
    "suppressed": "suppressed {route}",
    "other_vrf": "skipped, since a VRF reaches only its own addresses",
    "goto": "jumped",
    "nop": "did nothing",
    "reject": "rejected the packet",
    "hook": "took the packet",
    "encapsulate": "into the tunnel {dev}",
    "decapsulate": "out of the tunnel {dev}",
    "member": "out of the bond {detail} by its member {dev}",
    "flow": "flow {detail}",
    "bucket": "{detail}",
    "output": "output to {detail}",
    "chain": "chain {chain} handle {handle}: {detail}",
    "policy": "chain {chain}: policy {detail}",
    "track": "connection: {detail}",
    "translate": "translate {detail}",
}


@frozen(repr=False, kw_only=True)
class TraceStep(Report):
    """A rule that matched, and what came of it.

    `outcome` is `found`, `reject` or `hook` for the rule that decided. Before it come `miss`, `throw`,
    `suppressed`, `other_vrf`, `goto` and `nop`. An `encapsulate` or `decapsulate` has no rule, but a tunnel
    as its `dev`, and for ESP the state's `spi`. The steps after it are those of the packet that it makes.
    A `member` step has the member that the frame leaves by as its `dev`, and the bond as its `detail`.

    The firewall's steps have a `detail`. It is the rule that matched in a `chain`, a chain's `policy`, the
    state for `track`, or what `translate` changed.

    The switch's steps are each table's `flow`, which is None for a miss, a group's `bucket`, and an `output`.
    That has the OpenFlow port as its `detail` and, unless it is NORMAL or CONTROLLER, its `dev`.
    """

    rule: Rule | None = None
    outcome: str
    table: str | int | None = None
    route: Route | None = None
    dev: str | None = None
    chain: str | None = None  # with its table, as in "inet filter forward"
    handle: int | None = None
    detail: str | None = None
    flow: Flow | None = None
    spi: int | None = None

    def _row(self) -> Row:
        fields = self._complete() | {"route": self.route and route_text(self.route)}
        what = OUTCOMES[self.outcome].format_map(fields) + (
            f", with SPI {self.spi:#010x}" if self.spi else ""
        )
        rule = self.rule
        return {"priority": rule and rule.priority, "rule": rule and rule_text(rule), "outcome": what}

    def __str__(self) -> str:
        return ("rule {priority}: {rule}: {outcome}" if self.rule else "{outcome}").format_map(self._row())


@frozen(repr=False, kw_only=True)
class Trace(Report, Displayed):
    """`verdict` is `forward`, `local`, `kernel`, `hook`, `controller` or `drop`, which `reason` names."""

    verdict: str
    iif: str
    reason: str | None = None
    explanation: str | None = None  # of the reason
    steps: tuple[TraceStep, ...] = ()
    nexthop: NextHop | None = None
    neighbour: Neighbour | None = None
    frames: tuple[bytes, ...] = ()  # as they would leave; none while the neighbour is unresolved
    waiting: bytes | None = None  # the IP packet that would then wait for it
    icmp: tuple[int, int] | None = None  # the type and code of the error that the sender is due

    _DERIVED = ("rule", "route", "oif")

    def _decision(self) -> TraceStep | None:
        routing = (step for step in self.steps if not step.detail)
        own = [*takewhile(lambda step: step.outcome != "encapsulate", routing)]
        return own[-1] if own and own[-1].outcome in ("found", "reject", "hook") else None

    @property
    def rule(self) -> Rule | None:
        """The rule that decided. For a packet that enters a tunnel, it is the one that sent it there."""
        return step.rule if (step := self._decision()) else None

    @property
    def route(self) -> Route | None:
        """The route that decided."""
        return step.route if (step := self._decision()) else None

    @property
    def oif(self) -> str | None:
        """The interface that the packet leaves by. If the switch sends it by several, this is the first."""
        if self.verdict != "forward":
            return None
        return self.nexthop.dev if self.nexthop else next(iter(self._switched()), None)

    def _switched(self) -> list[str]:
        return [step.dev for step in self.steps if step.outcome == "output" and step.dev]

    def __str__(self) -> str:
        lines = [f"in on {self.iif}", *map(str, self.steps)]
        if self.nexthop and all(step.outcome != "encapsulate" for step in self.steps):
            lines.append(f"next hop {nexthop_text(self.nexthop)}")
        if self.neighbour:
            lladdr = self.neighbour.lladdr or "unresolved, so the packet would wait for it"
            lines.append(f"neighbour {self.neighbour.dst} is {lladdr} ({self.neighbour.state})")
        if self.frames and not self._switched():
            lines.append(f"rewrite {_rewrite_text(self.frames)}")
        if self.verdict == "drop":
            lines.append(f"drop {self.reason}: {self.explanation}")
        elif self._switched():
            lines.append(
                f"forward out of {', '.join(self._switched() + [self.oif or ''] * bool(self.nexthop))}"
            )
        elif self.verdict == "controller":
            lines.append("send to the controller")
        elif self.verdict == "kernel":
            lines.append("hand to the kernel, which forwards it: the slow path")
        elif self.rule and self.rule.hook:
            lines.append(f"hand to hook {self.rule.hook}, or {self.rule.fallback} if it gives no verdict")
        else:
            link = f", by {self.neighbour.dev}" if self.neighbour and self.neighbour.dev != self.oif else ""
            lines.append(f"forward out of {self.oif}{link}" if self.oif else "deliver to the router itself")
        if self.icmp:
            lines.append(f"answer with ICMP type {self.icmp[0]} code {self.icmp[1]}")
        return "\n".join(lines)

    def _sections(self) -> list[Section]:
        arrival, *lines = str(self).splitlines()
        return [Section(arrival, [step._row() for step in self.steps], lines[len(self.steps) :])]


def _rewrite_text(frames: tuple[bytes, ...]) -> str:
    frame, tags = split_tags(frames[0])
    words, packet = [f"{frame[6:12].hex(':')} > {frame[:6].hex(':')}", *map(str, tags)], frame[14:]
    words.append(f"ttl {packet[8] if packet[0] >> 4 == 4 else packet[7]}")
    if len(frames) > 1:
        words.append(f"{len(frames)} fragments")
    return ", ".join(words)
