"""The state directory. Each of its files is a configuration, under a header of TOML in comments."""

import fcntl
import logging
import os
import re
import tomllib
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from attrs import fields_dict

from routelet._daemon.configuration.durable import replace_file, sync_directory, unwritable
from routelet.config._config import dumps
from routelet.model import InUseError, MachineError, NotFoundError, Revision

FORMAT = 1
MAX_REVISIONS = 100

_HEADER = re.compile(r"# /// routelet\n((?:# .*\n)*?)# ///\n")
_REVISION = re.compile(r"([0-9]+)\.toml")

_log = logging.getLogger(__name__)


class Record(NamedTuple):
    header: dict[str, Any]
    text: str


class Store:
    """It is made when first written to. One router has it at a time, and to any other it is empty."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._lock: int | None = None

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._directory = self._lock = None

    def _claim(self, *, make: bool) -> Path:
        if not (directory := self._directory):
            raise MachineError("this router has no state directory; start it with --state DIRECTORY")
        try:
            if make and not (directory / "history").is_dir():
                (directory / "history").mkdir(parents=True)
                sync_directory(directory.parent)
            if self._lock is None:
                self._lock = _locked(directory)
        except BlockingIOError:
            raise InUseError(f"another router is using {directory}; give this one its own --state") from None
        except OSError as error:
            raise _unusable(directory, error) from None
        return directory

    def probe(self) -> None:
        """Raises as a write would."""
        directory = self._claim(make=True)
        for folder in (directory, directory / "history"):
            try:
                with TemporaryFile(dir=folder) as file:
                    file.write(b"\n")
            except OSError as error:
                raise _unusable(folder, error) from None

    def path(self, name: str) -> str:
        return f"{self._directory}/{name}"

    def read(self, name: str) -> Record | None:
        try:
            content = (self._claim(make=False) / name).read_bytes().decode()
            if not (found := _HEADER.match(content)):
                raise ValueError("it has no header")
            header = tomllib.loads(re.sub(r"(?m)^# ", "", found[1]))
            if header.get("format") != FORMAT:
                raise ValueError(f"its format is {header.get('format')}, and this release reads {FORMAT}")
        except (FileNotFoundError, MachineError, InUseError):
            return None
        except (OSError, ValueError) as error:
            _log.warning("ignoring %s: %s", self.path(name), error)
            return None
        return Record(header, content[found.end() :])

    def write(self, name: str, text: str, **header: object) -> None:
        given = {"format": FORMAT} | {key: value for key, value in header.items() if value is not None}
        comments = "".join(f"# {line}\n" for line in dumps(given).rstrip("\n").split("\n"))
        replace_file(self._claim(make=True) / name, f"# /// routelet\n{comments}# ///\n{text}")

    def remove(self, name: str) -> None:
        if self._lock is None or not (path := Path(self.path(name))).exists():
            return
        try:
            path.unlink()
            sync_directory(path.parent)
        except OSError as error:
            raise unwritable(path, error) from None

    def numbers(self) -> list[int]:
        """Of the revisions, newest first."""
        try:
            names = [path.name for path in (self._claim(make=False) / "history").iterdir()]
        except (OSError, MachineError, InUseError):
            return []
        return sorted((int(found[1]) for found in map(_REVISION.fullmatch, names) if found), reverse=True)

    def revision(self, number: int) -> tuple[Revision, str]:
        record = self.read(_name(number))
        if not record or not record.header.keys() >= {"time", "action"}:
            raise NotFoundError(f"there is no revision {number}; `routelet config history` lists them")
        known = {key: value for key, value in record.header.items() if key in fields_dict(Revision)}
        known["number"] = number
        return Revision(**known), record.text

    def append(self, text: str, **header: object) -> None:
        numbers = self.numbers()
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        self.write(_name(max(numbers, default=0) + 1), text, time=now, **header)
        for number in numbers[MAX_REVISIONS - 1 :]:
            self.remove(_name(number))


def _unusable(directory: Path, error: OSError) -> MachineError:
    return MachineError(f"cannot use {directory}: {error.strerror}; name another with --state")


def _name(number: int) -> str:
    return f"history/{number:06}.toml"


def _locked(directory: Path) -> int:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
