"""All that one router holds, as a query or a transaction sees it."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from routelet._engine import _native
from routelet._engine.ports import Ports
from routelet._engine.routes import Routes
from routelet._engine.rules import Rules
from routelet._engine.state import State
from routelet._engine.timekeeping import Time
from routelet._protocol import Where
from routelet.model import InvalidError, Rule, Trace, TraceStep

Lock = Callable[[], AbstractContextManager["Store"]]  # takes the writer's lock


class RawStep(NamedTuple):
    """An `rl_trace_step`, whose `outcome` decides what the other fields mean."""

    outcome: str
    number: int
    argument: int
    detail: str


class Extension:
    """A feature's part of one router. The core calls it under the writer's lock."""

    resumes_first = False  # before the configuration is applied, and not once the kernel has been read

    def __init__(self, router: _native.Router) -> None:
        self._router = router

    def start(self, lock: Lock, time: Time) -> None:
        """The router is whole. With these, a feature can work on timers of its own."""

    def offer(self, rule: Rule) -> int | None:
        """If the rule offers packets to this feature, the argument that the data plane gives with them."""
        return None

    def keep_only(self, state: State) -> None:
        """After a transaction, whether or not it was committed: frees what `state` does not use."""

    def number_twin(self, interface: str, ifindex: int) -> None:
        """The interface's twin has this index in its namespace."""

    def explain(self, state: State, step: RawStep) -> TraceStep | None:
        """The step as users see it, if it is this feature's."""
        return None

    def judge(self, trace: Trace) -> Trace:
        """The trace, with any verdict or explanation that this feature's steps give it."""
        return trace

    def answer(self, lock: Lock, verb: str, arguments: Where) -> Any:
        """A client's `ask`. This alone is called without the lock."""
        raise InvalidError(f"there is no such request as {verb}")

    def hand_over(self, state: State) -> bytes:
        """What the daemon that follows a restart is to `resume` from."""
        return b""

    def resume(self, state: State, handed_over: bytes) -> None:
        """If it raises because that cannot be read or restored, the daemon starts without it."""

    def stats(self) -> dict[str, Any]:
        """Its fields of `Stats`."""
        return {}

    def status(self) -> dict[str, Any]:
        """Its fields of `Status`."""
        return {}

    def warnings(self) -> Iterable[str]:
        return ()


@dataclass
class Store:
    router: _native.Router
    state: State
    ports: Ports
    routes: Routes
    rules: Rules
    extensions: dict[str, Extension]
