"""Hooks by name, their counters, and the stream that serves one to its client."""

import operator
from dataclasses import dataclass
from typing import Any, cast

from attrs import evolve

from routelet._engine import _native
from routelet._engine.dataplane import native_errors
from routelet._engine.listing import InterfaceNames
from routelet._engine.state import State
from routelet._engine.store import Extension
from routelet._engine.stream import Source, Wake
from routelet._engine.timekeeping import SECOND
from routelet._engine.writer import Writer
from routelet._protocol import Where
from routelet.model import HookStats, InUseError, InvalidError, LimitError, Rule, Trace, _convert
from routelet.model._report import FATES
from routelet.model._value import convert


@dataclass
class _Known:
    number: int
    start: list[int]  # what the counters read when it took the number over
    attached: bool = False


class Hooks(Extension):
    """A hook exists while a rule names it or a client is attached to it."""

    def __init__(self, router: _native.Router) -> None:
        super().__init__(router)
        self._known: dict[str, _Known] = {}

    def number(self, name: str) -> int:
        if name not in self._known:
            free = set(range(_native.MAX_HOOKS)) - {known.number for known in self._known.values()}
            if not free:
                raise LimitError(f"a router has at most {_native.MAX_HOOKS} hooks", "hook")
            self._known[name] = _Known(min(free), self._router.hook_counters(min(free)))
        return self._known[name].number

    def offer(self, rule: Rule) -> int | None:
        return self.number(rule.hook) if rule.hook else None

    def keep_only(self, state: State) -> None:
        named = {rule.hook for rule in state.rules}
        self._known = {name: known for name, known in self._known.items() if known.attached or name in named}

    def judge(self, trace: Trace) -> Trace:
        is_taken = trace.verdict != "drop" and trace.steps and trace.steps[-1].outcome == "hook"
        return evolve(trace, verdict="hook") if is_taken else trace

    def attach(self, name: str, deadline: float) -> int:
        """Returns the descriptor that tells of new packets."""
        number = self.number(name)
        if self._known[name].attached:
            raise InUseError(f"the hook {name} has a client already", "name")
        descriptor = self._router.attach_hook(number, round(deadline * SECOND))
        self._known[name].attached = True
        return descriptor

    def detach(self, name: str, state: State) -> None:
        self._router.detach_hook(self.number(name))
        self._known[name].attached = False
        self.keep_only(state)

    def stats(self) -> dict[str, Any]:
        def describe(known: _Known) -> HookStats:
            counts = map(operator.sub, self._router.hook_counters(known.number), known.start)
            return HookStats(attached=known.attached, **dict(zip(FATES, counts, strict=True)))

        return {"hooks": {name: describe(known) for name, known in sorted(self._known.items())}}


class HookSource(Source):
    """A batch is its `rl_hooked` structures, its bytes, and the interfaces' names if changed.

    The reply is a fate for each packet, and any `rl_amendment`s as tuples. Neither takes the writer's lock.
    """

    def __init__(self, writer: Writer, arguments: Where, wake: Wake) -> None:
        self._writer = writer
        self._name = convert("name", _convert.name, arguments.get("name"))
        deadline = convert("deadline", _convert.period, arguments.get("deadline"))
        with writer.locked() as core:
            self._hooks = cast(Hooks, core.extensions["hook"])
            self.descriptor = self._hooks.attach(self._name, deadline)
            self._number = self._hooks.number(self._name)
            self._router, self._names = core.router, InterfaceNames(core)

    def give(self, reply: Any) -> None:
        try:
            with native_errors():
                self._router.decide_hook(self._number, *reply)
        except (TypeError, ValueError):
            raise InvalidError("a verdict is malformed") from None

    def take(self) -> Any:
        packets, data = self._router.read_hook(self._number)
        return (packets, data, self._names.if_changed()) if packets else None

    def close(self) -> None:
        with self._writer.locked() as core:
            self._hooks.detach(self._name, core.state)


EXTENSIONS = {"hook": Hooks}
SOURCES = {"hook": HookSource}
