"""Carries out the `config` commands, one at a time."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from attrs import evolve

from routelet._daemon.configuration.plan import API, CONFIG, Holdings, Plan
from routelet._daemon.configuration.startup import Startup
from routelet._engine.engine import Engine
from routelet._protocol import Where
from routelet.config import Config, load, loads
from routelet.config._check import check
from routelet.config._compare import canonical, changed_settings, differences
from routelet.config._rewrite import rewritten
from routelet.model import (
    ConfigDiff,
    ConfigError,
    InUseError,
    MachineError,
    NotFoundError,
    Revision,
    RouterError,
    UnreachableError,
    _convert,
)
from routelet.model._value import convert

_VERBS = ("diff", "apply", "confirm", "rollback", "show", "save", "history")
_MAX_NAME = 4096

_log = logging.getLogger(__name__)


@dataclass
class _Trial:
    """A change that awaits confirmation. The engine sets `kept` when it ends."""

    before: Config
    makers: dict[tuple[str, object], str]
    kept: bool | None = None


class ConfigManager:
    """Its lock comes before the engine's, and no file is written while the engine's is held.

    `adapt` is given each configuration that a client sends.
    """

    def __init__(
        self,
        engine: Engine,
        config: Config,
        startup: Startup,
        adapt: Callable[[Config], Config] = lambda c: c,
    ) -> None:
        self._adapt = adapt
        self._engine, self._startup, self._store = engine, startup, startup.store
        self._applied = config  # which has the settings in force, and lends its comments to what is shown
        self._trial: _Trial | None = None
        self._lock = threading.RLock()
        self._user: str | None = None  # of the command in progress
        self._trouble: str | None = None  # why the state directory was last not written

    def start(self) -> None:
        """Once the router is up."""
        with self._lock:
            if self._startup.interrupted:
                _log.warning("the last change was never confirmed, so this start has reverted it")
                with self._engine.locked():
                    self._engine.confirmation.remember("was reverted, since the router restarted")
            with self._keeping_state():
                self._startup.started(self._applied)
                self._store.probe()  # since an unchanged file has nothing to write
                action = "revert" if self._startup.interrupted else "start"
                if self._startup.interrupted or self._newest() != self._applied._source.text:
                    self._record(action, self._applied, source=self._applied._source.name)
        for warning in self._startup.warnings():
            _log.warning("%s", warning)

    def close(self) -> None:
        with self._lock:
            self._trial = None

    @contextmanager
    def restarting(self) -> Iterator[Config]:
        """Gives what the next start will read. No command changes that while the block lasts."""
        with self._lock:
            self._record_trial_end()
            check(config := self._startup.foresee())
            yield config

    def warnings(self) -> list[str]:
        return [*self._startup.warnings(), *filter(None, [self._trouble])]

    def call(self, verb: str, arguments: Where, user: str | None = None) -> Any:
        command = getattr(self, "_" + convert("verb", lambda word: _convert.choice(word, _VERBS), verb))
        with self._lock:
            self._record_trial_end()
            self._user = user
            try:
                return command(**arguments)
            finally:
                self._user = None

    def _diff(self, text: str | None, name: str | None, prune: bool) -> ConfigDiff:
        config = self._read(text, name)
        warnings = check(config)
        with self._engine.locked() as core:
            now = Holdings.of(core)
            plan = Plan(now, config, self._applied, prune=prune)
            plan.changes(core)
        return self._report(now, plan, config, warnings)

    def _apply(self, text: str | None, name: str | None, prune: bool, confirm_within: Any) -> ConfigDiff:
        return self._change(self._read(text, name), "apply", prune, confirm_within)

    def _confirm(self) -> None:
        self._engine.conclude(CONFIG, True)
        self._startup.forget_trial()  # whose failure the operator must hear of
        self._record_trial_end()

    def _rollback(self, revision: int | None, confirm_within: Any) -> ConfigDiff:
        running = self._running()
        if revision is None and self._trial:
            skipped = self._engine.conclude(CONFIG, False).skipped
            self._record_trial_end()
            changes = differences(running, self._running())
            return ConfigDiff(changes=changes, warnings=(*skipped, *self.warnings()))
        proven = (e.number for e in self._history() if not e.confirm_within and e.action != "overwrite")
        for number in proven if revision is None else [revision]:
            config = loads(self._show(number), name=f"revision {number}")
            if revision is not None or differences(running, canonical(config)):
                return self._change(config, "rollback", True, confirm_within)
        raise NotFoundError("the history has nothing that differs from the running configuration")

    def _show(self, revision: int | None) -> str:
        if revision is None:
            return self._startup.as_written(self._written(self._running())._source.text)
        return self._store.revision(convert("revision", _convert.u32, revision))[1]

    def _history(self) -> list[Revision]:
        return [revision for revision, _ in self._revisions()]

    def _save(self) -> ConfigDiff:
        self._require_no_trial()
        path, old_text = self._startup.path(), self._startup.text()
        try:
            # The settings of a file that could not start must not become the last good ones.
            old = self._applied if self._startup.rescued else loads(old_text or "", name=str(path))
        except ConfigError:
            old = self._applied
        with self._engine.exclusive():
            self._refuse_while_unconfirmed()
            now = self._holdings()
        running = now.config(self._applied)
        try:
            new = rewritten(old, running)
            check(evolve(new, source=evolve(new._source, name="the running configuration", text="")))
        except ConfigError as error:
            raise ConfigError(f"not saved, since no router could start from it: {error}") from None
        if new._source.text != old_text:
            if old_text and self._startup.is_edited(old_text):
                self._back_up(old_text, str(path))
            self._startup.save(new._source.text)
        restart = changed_settings(self._applied, new)
        self._applied = self._written(running) if restart else new
        self._adopt(now)
        with self._keeping_state():
            self._startup.runs_for_good(new._source.text, self._applied._source.text if restart else None)
            self._record("save", self._applied, source=str(path))
        warnings = (*now.omissions(), *self.warnings())
        return ConfigDiff(changes=differences(canonical(old), running), restart=restart, warnings=warnings)

    def _back_up(self, text: str, path: str) -> None:
        try:
            self._store.append(text, action="overwrite", user=self._user, source=path)
        except RouterError as error:
            cure = "apply the file, or move it aside"
            raise MachineError(
                f"not saved, since the edits in {path} would be lost: {error}; {cure}"
            ) from None

    def _adopt(self, saved: Holdings) -> None:
        """What was saved now belongs to the file, so that taking it out of the file takes it away.

        If the router has changed meanwhile, the next apply does this instead.
        """
        with self._engine.exclusive(), suppress(RouterError):
            self._refuse_while_unconfirmed()
            if (now := self._holdings()) == saved:
                self._commit(Plan(now, self._applied, self._applied, prune=True), None)

    def _read(self, text: str | None, name: str | None) -> Config:
        """The only path that is ever opened is the start-up file's."""
        if text is None:
            return load(self._startup.path())
        printable = "".join(filter(str.isprintable, str(name)[:_MAX_NAME]))
        return self._adapt(loads(convert("text", _convert.text, text), name=printable))

    def _change(self, config: Config, action: str, prune: bool, confirm_within: Any) -> ConfigDiff:
        seconds = (
            None if confirm_within is None else convert("confirm_within", _convert.period, confirm_within)
        )
        warnings = check(config)
        if keys := changed_settings(self._applied, config):
            why = (
                f"only a restart can change {', '.join(keys)}, so nothing was applied; "
                "keep the running settings, which `routelet config show` prints, "
                "or restart with the new ones in the start-up file"
            )
            raise ConfigError(config._source.describe(keys[0].split("."), why))
        self._require_no_trial()
        before = self._written(self._running())
        with (
            self._engine.opening_ahead(config.interfaces),
            self._on_trial(before, config) if seconds else nullcontext(),
            self._engine.exclusive(),
        ):
            self._refuse_while_unconfirmed()
            now = self._holdings()
            plan = Plan(now, config, self._applied, prune=prune)
            self._commit(plan, seconds)
            if seconds:
                self._trial = _Trial(self._applied, now.makers)
                self._engine.confirmation.when_ended(self._notice_end(self._trial))
        self._applied = config
        _log.info("%s: %s%s", action, config._source.name, f", by {self._user}" if self._user else "")
        with self._keeping_state():
            self._record_edits(before)
            after = self._written(plan.outcome.config(config))
            if seconds or after._source.text != self._newest():
                self._record(action, after, source=config._source.name, confirm_within=seconds)
        with self._keeping_state():
            if not seconds:
                self._startup.runs_for_good(config._source.text)
        return self._report(now, plan, config, [*warnings, *self.warnings()])

    def _commit(self, plan: Plan, seconds: float | None) -> None:
        with self._engine.locked() as core:
            changes = plan.changes(core)
        try:
            self._engine.commit(changes, CONFIG, seconds)
        except RouterError as error:
            if error.index is None:
                raise
            raise plan.located(error, changes[error.index]) from None
        core.makers = plan.outcome.makers

    @contextmanager
    def _on_trial(self, before: Config, config: Config) -> Iterator[None]:
        """The way back is on disk before the change is made, or else the change is refused."""
        way_back = before._source.text
        try:
            check(before)
        except ConfigError:  # as when a route's gateway is on a script's network
            way_back = self._applied._source.text
        self._startup.begin_trial(way_back, config._source.text)
        try:
            yield
        except BaseException:
            self._startup.forget_trial()
            raise

    def _notice_end(self, trial: _Trial) -> Callable[[bool], None]:
        def record() -> None:
            with self._lock, suppress(UnreachableError):
                self._record_trial_end()

        def notice(kept: bool) -> None:
            trial.kept = kept
            self._engine.time.after(0, record)  # since the engine's lock is held here

        return notice

    def _record_trial_end(self) -> None:
        """Brings the files up to date with a trial that has ended."""
        if not (trial := self._trial) or trial.kept is None:
            return
        self._trial = None
        if not trial.kept:
            self._applied = trial.before
            with self._engine.locked() as core:
                core.makers = core.makers | trial.makers
        with self._keeping_state():
            if trial.kept:
                self._startup.forget_trial()
                self._startup.runs_for_good(self._applied._source.text)
            else:
                self._startup.end_trial()
            self._record("confirm" if trial.kept else "revert", self._written(self._running()))

    def _require_no_trial(self) -> None:
        """A trial may have expired during this command. Recorded later, it would undo the command on disk."""
        with self._engine.exclusive():
            self._refuse_while_unconfirmed()
        self._record_trial_end()

    def _refuse_while_unconfirmed(self) -> None:
        if pending := self._engine.confirmation.pending:
            if pending.owner == CONFIG:
                raise InUseError(
                    "the last change awaits confirmation; "
                    "run `routelet config confirm` or `routelet config rollback` first"
                )
            raise InUseError(f"a change by {pending.owner} awaits confirmation; confirm or revert it first")

    def _report(self, now: Holdings, plan: Plan, config: Config, warnings: list[str]) -> ConfigDiff:
        outcome = plan.outcome.config(config)
        warnings += (
            f"{key} was last set outside {config._source.name}, and stays so until a restart; "
            "save it, give it in the file, or prune it"
            for key in plan.kept
        )
        if extra := len(differences(canonical(plan.config), outcome)):
            warnings.append(
                f"{config._source.name} lacks what {API} has added to {extra} object{'s' * (extra > 1)}, "
                "which stays until a restart; save it, or prune it"
            )
        return ConfigDiff(
            changes=differences(now.config(self._applied), outcome),
            restart=changed_settings(self._applied, config),
            warnings=tuple(warnings),
        )

    def _holdings(self) -> Holdings:
        with self._engine.locked() as core:
            return Holdings.of(core)

    def _running(self) -> Config:
        return self._holdings().config(self._applied)

    def _written(self, config: Config) -> Config:
        return rewritten(self._applied, config)

    def _revisions(self) -> Iterator[tuple[Revision, str]]:
        for number in self._store.numbers():
            with suppress(NotFoundError):
                yield self._store.revision(number)

    def _newest(self) -> str | None:
        return next((text for _, text in self._revisions()), None)

    def _record_edits(self, running: Config) -> None:
        """What the CLI and the API have made of the last revision is about to be replaced."""
        if running._source.text != self._newest():
            self._store.append(running._source.text, action="edit")

    def _record(self, action: str, config: Config, **details: object) -> None:
        self._store.append(config._source.text, action=action, user=self._user, **details)
        self._trouble = None

    @contextmanager
    def _keeping_state(self) -> Iterator[None]:
        """A full or read-only disk is no reason to stop routing, nor to take back what has been done."""
        try:
            yield
        except RouterError as error:
            self._trouble = f"the history is not being kept: {error}"
            _log.warning("%s", self._trouble)
