"""Reads users' files: compressed or not, in UTF-8 or UTF-16."""

import bz2
import gzip
import io
import itertools
import os
import re
import stat
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO, TypeAlias, cast

import webencodings

from routelet.model import ConfigError

FileName: TypeAlias = str | os.PathLike[str]
Progress: TypeAlias = Callable[[int, int | None], None]  # the bytes read so far, and the size if it is known

_CHUNK = 1 << 18
MAX_TEXT = 256 << 20  # to hold in memory: a configuration, or the one line of `ip -j`'s whole table
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_UNSUPPORTED = {b"\xfd7zXZ\0": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"PK\x03\x04": "zip"}


class DamagedError(ConfigError):
    """The file is cut off or corrupt. What came before that point is good."""


def name_of(path: FileName) -> str:
    return "stdin" if path == "-" else os.fspath(path)


def chunks(path: FileName, progress: Progress | None = None) -> Iterator[bytes]:
    """The content of a file, or of standard input for "-", with gzip or bzip2 undone."""
    name = name_of(path)
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
            yield from _expand(name, _Metered(file, progress))
    except EOFError:
        raise DamagedError(f"{name} is cut off: its compressed data ends early") from None
    except (OSError, zlib.error) as error:
        if isinstance(error, OSError) and error.strerror:
            raise ConfigError(f"cannot read {name}: {error.strerror}") from None
        raise DamagedError(f"{name} is corrupt: {error}") from None


class _Metered(io.RawIOBase):
    """Reports how far a file has been read, and lets its first bytes be seen even if it is a pipe."""

    def __init__(self, file: BinaryIO, progress: Progress | None) -> None:
        self._file, self._progress, self._done = file, progress, 0
        self._size = _size(file) if progress else None
        self.head = file.read(8)

    def read(self, size: int = -1, /) -> bytes:
        data = self.head[self._done :][:size]
        data += self._file.read(size - len(data))
        self._done += len(data)
        if self._progress:
            self._progress(self._done, self._size)
        return data


def _size(file: BinaryIO) -> int | None:
    status = os.fstat(file.fileno())
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _expand(name: str, file: _Metered) -> Iterator[bytes]:
    for magic, tool in _UNSUPPORTED.items():
        if file.head.startswith(magic):
            raise ConfigError(f"{name} is compressed with {tool}; unpack it, or use gzip or bzip2")
    read: Callable[[int], bytes] = file.read
    # read1 hands over all that precedes a cut, where read would lose the last chunk.
    if file.head.startswith(b"\x1f\x8b"):
        read = gzip.GzipFile(fileobj=cast(BinaryIO, file)).read1
    elif file.head.startswith(b"BZh") and file.head[3:4].isdigit():
        read = bz2.BZ2File(cast(BinaryIO, file)).read1
    while chunk := read(_CHUNK):
        yield chunk


def _encoding(head: bytes) -> str:
    """Of a text with no byte-order mark. In UTF-16, one byte of each ASCII character is zero."""
    if re.match(rb"([^\0]\0){2}", head):
        return "utf-16le"
    return "utf-16be" if re.match(rb"(\0[^\0]){2}", head) else "utf-8"


def lines(name: str, content: Iterable[bytes]) -> Iterator[str]:
    """The lines of a text, however they end. The last line of a cut-off file is left out."""
    content = iter(content)
    head = next(content, b"")
    # A comment in Latin-1 is harmless, and anywhere else the replacement character is refused.
    pieces, _ = webencodings.iter_decode(itertools.chain([head], content), _encoding(head), errors="replace")
    newlines, rest = io.IncrementalNewlineDecoder(None, translate=True), ""
    for number, piece in enumerate(pieces):
        if number == 0 and "\0" in piece[:16]:
            raise ConfigError(f"{name} is not a text file; if it is meant to be, save it as UTF-8")
        text, newline, unfinished = newlines.decode(piece).rpartition("\n")
        if newline:
            yield from _clean(rest + text).split("\n")
            rest = ""
        rest += unfinished
        if len(rest) > MAX_TEXT:
            raise ConfigError(f"{name} has a line of more than {MAX_TEXT >> 20} MiB")
    if rest := rest + newlines.decode("", final=True):
        yield _clean(rest).removesuffix("\n")


def _clean(text: str) -> str:
    """Undoes `ip -color`, a web page's no-break spaces, and the byte-order marks of joined files."""
    return _COLOUR.sub("", text).replace("\xa0", " ").replace("\ufeff", "")


def read_text(path: FileName) -> tuple[str, str]:
    """A file's name for messages, and its text."""
    name, text = name_of(path), io.StringIO()
    for line in lines(name, chunks(path)):
        if text.tell() + len(line) > MAX_TEXT:
            raise ConfigError(
                f"{name} is longer than {MAX_TEXT >> 20} MiB; use `route load` for large tables"
            )
        text.write(f"{line}\n")
    return name, text.getvalue()
