"""The state directory. Each of its files is a configuration, under a header of TOML in comments."""

import errno
import fcntl
import logging
import os
import re
import stat
import tomllib
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from attrs import fields_dict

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


def replace_file(path: Path, text: str) -> None:
    """Whenever the process or the power fails, `path` is whole: old or new. It keeps its mode and owner."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.unlink(missing_ok=True)
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            with suppress(FileNotFoundError):
                old = path.stat()
                os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            file.write(text.encode(errors="replace"))  # a header may name a path that is not UTF-8
            file.flush()
            os.fsync(file.fileno())
        _put_in_place(draft, path)
        _sync(path.parent)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise _unwritable(path, error) from None


def _put_in_place(draft: Path, path: Path) -> None:
    try:
        draft.replace(path)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        # The file is a mount point, as a container's often is, and so can only be written over.
        with path.open("r+b") as file:
            file.write(draft.read_bytes())
            file.truncate()
            os.fsync(file.fileno())
        draft.unlink()


def _sync(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _unwritable(path: Path, error: OSError) -> MachineError:
    return MachineError(f"cannot write {path}: {error.strerror}")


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
                _sync(directory.parent)
            if self._lock is None:
                self._lock = _locked(directory)
        except BlockingIOError:
            raise InUseError(f"another router is using {directory}; give this one its own --state") from None
        except OSError as error:
            raise MachineError(
                f"cannot use {directory}: {error.strerror}; name another with --state"
            ) from None
        return directory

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
            _sync(path.parent)
        except OSError as error:
            raise _unwritable(path, error) from None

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
