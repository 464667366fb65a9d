"""The one transaction that may await confirmation, and the timer that takes it back."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from routelet._engine.core import Core, Locked
from routelet._engine.dataplane import native_errors
from routelet._engine.draft import Draft
from routelet._engine.timekeeping import Cancel, Time
from routelet._engine.undo import undo
from routelet._protocol import Change
from routelet.model import InUseError, LimitError, NotFoundError, RouterError, Unconfirmed, UnreachableError

_RETRY_SECONDS = 5

_log = logging.getLogger(__name__)


@dataclass
class Pending:
    undo: Sequence[Change]
    owner: str
    seconds: float
    deadline: float
    cancel: Cancel = lambda: None
    ended: Callable[[bool], None] = lambda kept: None


class Confirmation:
    """Its user holds the writer's lock, which the timer takes by `locked`. `tell` hears of each revert."""

    def __init__(
        self,
        locked: Locked,
        time: Time,
        tell: Callable[[set[str]], None],
    ) -> None:
        self._locked, self._time, self._tell = locked, time, tell
        self.pending: Pending | None = None
        self.warnings: tuple[str, ...] = ()  # of the last revert
        self._last = ""

    def status(self) -> Unconfirmed | None:
        return self._describe(self.pending) if self.pending else None

    def _describe(self, pending: Pending, skipped: Sequence[str] = ()) -> Unconfirmed:
        remaining = max(round(pending.deadline - self._time.now(), 6), 0.0)
        return Unconfirmed(
            owner=pending.owner, confirm_within=pending.seconds, remaining=remaining, skipped=tuple(skipped)
        )

    def commit(self, core: Core, changes: Sequence[Change], owner: str, seconds: float) -> Draft:
        if waiting := self.pending:
            raise InUseError(
                f"a transaction of {waiting.owner} awaits confirmation; confirm or revert it first",
                "confirm_within",
            )
        pending = None
        try:
            with core.transaction(owner) as draft:
                draft.timed = True
                core.edit(draft, changes)
                pending = self._arm(undo(draft), owner, seconds)  # now, since a timer too can be refused
                # A port that it lets go stays open, so that the way back cannot be lost with it.
                core.ports.held = draft.before.port_links().keys() - draft.state.port_links().keys()
        except BaseException:
            if pending:
                pending.cancel()
            core.release_ports()
            raise
        self.pending, self.warnings = pending, ()
        core.events.announce("transaction", "commit", self._describe(pending))
        return draft

    def _arm(self, steps: Sequence[Change], owner: str, seconds: float) -> Pending:
        pending = Pending(steps, owner, seconds, self._time.now() + seconds)
        pending.cancel = self._time.after(seconds, partial(self._expire, pending))
        return pending

    def when_ended(self, callback: Callable[[bool], None]) -> None:
        """Has `callback` told, under the writer's lock, whether the pending transaction was kept."""
        assert self.pending
        self.pending.ended = callback

    def remember(self, fate: str) -> None:
        """What became of the last transaction, for whoever comes too late to confirm it."""
        self._last = f"; the last one {fate}"

    def conclude(self, core: Core, owner: str, keep: bool) -> Unconfirmed:
        if not self.pending:
            raise NotFoundError(f"no transaction awaits confirmation{self._last}")
        if self.pending.owner != owner:
            raise NotFoundError(
                f"the unconfirmed transaction belongs to {self.pending.owner}, not to {owner}", "owner"
            )
        if keep:
            return self._end(core, self.pending, "confirm", "was confirmed")
        return self._revert(core, self.pending, "was reverted")

    def _expire(self, pending: Pending) -> None:
        with suppress(UnreachableError), self._locked() as core:
            if self.pending is not pending:
                return
            try:
                with native_errors():
                    self._revert(core, pending, f"was reverted, since {pending.seconds:g} s had passed")
            except RouterError as error:
                self.warnings = (f"the unconfirmed transaction cannot be reverted yet: {error}",)
                _log.warning("%s", *self.warnings)
                pending.cancel = self._time.after(_RETRY_SECONDS, partial(self._expire, pending))

    def _revert(self, core: Core, pending: Pending, fate: str) -> Unconfirmed:
        refusals: dict[int, str] = {}
        while (changed := _try(core, pending, refusals)) is None:
            pass
        self._tell(changed)
        self.warnings = tuple(f"a revert left part undone: {reason}" for reason in refusals.values())
        return self._end(core, pending, "revert", fate, [*refusals.values()])

    def _end(
        self, core: Core, pending: Pending, action: str, fate: str, skipped: Sequence[str] = ()
    ) -> Unconfirmed:
        pending.cancel()
        self.pending = None
        self.remember(fate)
        core.release_ports()
        _log.info("the transaction of %s %s", pending.owner, fate)
        core.events.announce("transaction", action, ended := self._describe(pending, skipped))
        pending.ended(action == "confirm")
        return ended


class _Spoilt(Exception):
    """A refused step may have left the draft half edited."""


def _try(core: Core, pending: Pending, refusals: dict[int, str]) -> set[str] | None:
    """Makes the steps but for those that others' changes now forbid. None means that it must start again."""
    with suppress(_Spoilt), core.transaction(pending.owner) as draft:
        for index, step in enumerate(pending.undo):
            try:
                core.edit(draft, [step] * (index not in refusals))
            except RouterError as error:
                refusals[index] = f"{step.verb} {_subject(step)}: {error}"
                # Routes are checked before any is staged, but memory may run out after some.
                if step.kind != "routes" or isinstance(error, LimitError):
                    raise _Spoilt from None
        return draft.changed
    return None


def _subject(step: Change) -> str:
    more = f" and {len(step.values) - 1} more" if len(step.values) > 1 else ""
    return f"{next(iter(step.values), None) or step.kind + ' ' + str(dict(step.where))}{more}"
