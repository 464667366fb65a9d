"""What the next start will read: the start-up file, unless that holds a change that nobody confirmed.

`unconfirmed.toml` is written before a timed change is made, and holds what to go back to. If the change is
reverted while the start-up file may hold it too, that becomes `reverted.toml`, which stands in for the file
until its content changes. So the operator's file is never written but by a save.
"""

import copy
import hashlib
from contextlib import suppress
from pathlib import Path

from routelet._daemon.configuration.durable import replace_file
from routelet._daemon.configuration.store import Store
from routelet._formats.files import read_text
from routelet.config import Config, load, loads
from routelet.config._ruleset import bundled, unbundled
from routelet.model import ConfigError, InvalidError, NotFoundError

_UNCONFIRMED, _REVERTED, _LAST_GOOD = "unconfirmed.toml", "reverted.toml", "last-good.toml"


def _digest(text: str | None) -> str:
    return hashlib.sha256((text or "").encode()).hexdigest()


class Startup:
    """Without `state`, the state directory is beside the file. `last_good` starts from that instead."""

    def __init__(self, file: str | None, state: str | None, *, last_good: bool = False) -> None:
        self._given = file
        self._file = Path(file).absolute() if file and _is_regular(file) else None
        directory = state or (self._file and f"{self._file}.state")
        self.store = Store(Path(directory).absolute() if directory else None)
        self.stand_in: str | None = None  # the path of what a start reads in place of the file
        self.interrupted = False  # whether the last router stopped with a change unconfirmed
        self.rescued = last_good  # until the file is in force again
        self._in_force: str | None = None  # the file's text when it last was, even if the store has failed

    def close(self) -> None:
        self.store.close()

    def choose(self) -> Config:
        """The configuration to start with."""
        if self.rescued:
            self.stand_in = self.store.path(_LAST_GOOD)
            if not (record := self.store.read(_LAST_GOOD)):
                raise NotFoundError(f"no configuration has started yet, so there is no {self.stand_in}")
            return loads(record.text, name=self.stand_in)
        self.interrupted = bool(record := self.store.read(_UNCONFIRMED))
        name = _UNCONFIRMED
        if not record and (record := self.store.read(name := _REVERTED)):
            record = record if record.header.get("instead_of") == _digest(self.text()) else None
        if not record:
            return load(str(self._given))
        self.stand_in = self.store.path(name)
        return loads(record.text, name=self.stand_in)

    def foresee(self) -> Config:
        """What a start from the file would choose now."""
        self.path()
        successor = copy.copy(self)
        successor.rescued = False
        return successor.choose()

    def started(self, config: Config) -> None:
        if self.interrupted:
            self.end_trial()
        elif not self.stand_in:
            self._in_force = config._source.text
            self._trust(config._source.text)

    def path(self) -> Path:
        if not self._file:
            raise InvalidError("this router has no start-up file; name a file, or keep what `show` gives")
        return self._file

    def text(self) -> str | None:
        """The file's, with the ruleset that it names."""
        return self._read()[1]

    def _read(self) -> tuple[str | None, str | None]:
        written = whole = None
        with suppress(ConfigError, InvalidError):
            name, written = read_text(self.path())
            whole = bundled(written, name)
        return written, whole or written

    def as_written(self, text: str) -> str:
        """With the ruleset's name in place of its text, if that is what the file's ruleset holds."""
        written, whole = self._read()
        return unbundled(text, written or "", whole or "")

    def is_edited(self, text: str | None) -> bool:
        """Whether the file's `text` is other than what last started, was saved or was applied for good."""
        if text is not None and text == self._in_force:
            return False
        good = self.store.read(_LAST_GOOD)
        return not good or good.header.get("saved_as", _digest(good.text)) != _digest(text)

    def save(self, text: str) -> None:
        replace_file(self.path(), self.as_written(text))

    def runs_for_good(self, text: str, proven: str | None = None) -> None:
        """If `text` has settings that await a restart, `proven` is the same with the running ones."""
        if text == self.text():
            self._in_force = text
            self.forget_trial()  # which is still there if the disk was full when it ended
            self._trust(text, proven)

    def _trust(self, text: str, proven: str | None = None) -> None:
        # The end of a rescue rewrites the file in any case, since the appliance watches it for that.
        good = None if self.rescued else self.store.read(_LAST_GOOD)
        self.stand_in, self.rescued = None, False
        self.store.remove(_REVERTED)
        if proven:
            self.store.write(_LAST_GOOD, proven, saved_as=_digest(text))
        elif not good or good.text != text or "saved_as" in good.header:
            self.store.write(_LAST_GOOD, text)

    def begin_trial(self, way_back: str, tried: str) -> None:
        self.store.write(_UNCONFIRMED, way_back, in_file=bool(self.stand_in) or tried == self.text())

    def forget_trial(self) -> None:
        self.store.remove(_UNCONFIRMED)

    def end_trial(self) -> None:
        """After a revert."""
        record, text = self.store.read(_UNCONFIRMED), self.text()
        if record and (record.header.get("in_file") or self.is_edited(text)):
            self.store.write(_REVERTED, record.text, instead_of=_digest(text))
            self.stand_in = self.store.path(_REVERTED)
        else:
            self.stand_in = None
        self.forget_trial()

    def warnings(self) -> list[str]:
        if self.rescued:
            return [
                f"the router started from its last good configuration, not from {self._given}; "
                "mend that and apply it, or save over it"
            ]
        if not self.stand_in or not self._file:
            return []
        return [
            f"{self._file} may hold a change that was never confirmed, so until it is edited, applied or "
            f"saved a start reads {self.stand_in}"
        ]


def _is_regular(file: str) -> bool:
    """A pipe can be read only once. A file that is missing may yet be saved."""
    with suppress(OSError):
        return file != "-" and (Path(file).is_file() or not Path(file).exists())
    return False
