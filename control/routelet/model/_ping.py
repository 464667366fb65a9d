"""What came of a ping."""

from attrs import field, frozen
from attrs.converters import optional

from routelet.model import _convert
from routelet.model._convert import IPAddress
from routelet.model._value import Report

_REPLIES = {4: 0, 6: 129}
# By IP version, type and code, or for any other code None. RFC 792, RFC 1812 5.2.7.1 and RFC 4443 section 3.
_ERRORS = {
    (4, 3, 0): "network unreachable", (6, 1, 0): "no route",
    (4, 3, 1): "host unreachable", (6, 1, 3): "address unreachable",
    (4, 3, 13): "administratively prohibited", (6, 1, 1): "administratively prohibited",
    (4, 3, 4): "fragmentation needed", (6, 2, None): "packet too big",
    (4, 3, None): "destination unreachable", (6, 1, None): "destination unreachable",
    (4, 11, None): "time exceeded", (6, 3, None): "time exceeded",
    (4, 12, None): "parameter problem", (6, 4, None): "parameter problem",
}  # fmt: skip


@frozen(repr=False, kw_only=True)
class Echo(Report):
    """One echo request. Its `outcome` is `reply`, `error` (by ICMP), `timeout` or `unsent`."""

    seq: int
    outcome: str
    sender: IPAddress | None = field(default=None, converter=optional(_convert.address))  # of the answer
    rtt: float | None = None  # seconds until the answer
    ttl: int | None = None  # of the answer
    icmp: tuple[int, int] | None = None  # an error's type and code
    reason: str | None = None  # why it was not sent: a drop's name, or `no_source`
    explanation: str | None = None  # of the error or the reason

    @staticmethod
    def _answered(seq: int, sender: IPAddress, rtt: float, ttl: int, type: int, code: int) -> "Echo":
        if type == _REPLIES[sender.version]:
            return Echo(seq=seq, outcome="reply", sender=sender, rtt=rtt, ttl=ttl)
        name = _ERRORS.get((sender.version, type, code)) or _ERRORS.get(
            (sender.version, type, None), "ICMP error"
        )
        return Echo(
            seq=seq, outcome="error", sender=sender, rtt=rtt, ttl=ttl, icmp=(type, code), explanation=name
        )

    def __str__(self) -> str:
        if self.outcome == "reply":
            return (
                f"seq {self.seq}: reply from {self.sender}, ttl {self.ttl}, {1000 * (self.rtt or 0):.3f} ms"
            )
        if self.outcome == "error":
            return f"seq {self.seq}: error from {self.sender}: {self.explanation}"
        if self.outcome == "unsent":
            return f"seq {self.seq}: not sent: {self.explanation} ({self.reason})"
        return f"seq {self.seq}: no answer"


@frozen(repr=False, kw_only=True)
class Ping(Report):
    """A ping's `echoes`, in order, and their sums. It is true if any was replied to."""

    dst: IPAddress = field(converter=_convert.address)
    echoes: tuple[Echo, ...]

    _DERIVED = ("sent", "received", "loss", "rtts", "errors", "reason")

    @property
    def sent(self) -> int:
        """The requests that left the sender."""
        return sum(echo.outcome != "unsent" for echo in self.echoes)

    @property
    def received(self) -> int:
        return len(self.rtts)

    @property
    def loss(self) -> float:
        """The fraction of the requests, sent or not, that had no reply."""
        return 1 - self.received / len(self.echoes) if self.echoes else 1.0

    @property
    def rtts(self) -> tuple[float, ...]:
        """The replies' round-trip times, in seconds."""
        return tuple(echo.rtt or 0.0 for echo in self.echoes if echo.outcome == "reply")

    @property
    def errors(self) -> tuple[Echo, ...]:
        """The requests that an ICMP error answered."""
        return tuple(echo for echo in self.echoes if echo.outcome == "error")

    @property
    def reason(self) -> str | None:
        """Why the first request that could not be sent was not."""
        return next((echo.reason for echo in self.echoes if echo.reason), None)

    def __bool__(self) -> bool:
        return self.received > 0

    def __str__(self) -> str:
        text = f"{self.dst}: {self.sent} sent, {self.received} received, {self.loss:.0%} loss"
        if rtts := [1000 * rtt for rtt in self.rtts]:
            text += f", rtt min/avg/max {min(rtts):.3f}/{sum(rtts) / len(rtts):.3f}/{max(rtts):.3f} ms"
        if errors := self.errors:
            text += f", {errors[0].explanation} from {errors[0].sender}"
        return text
