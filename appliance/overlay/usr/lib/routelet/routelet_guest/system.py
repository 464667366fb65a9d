"""Running programs, and reading and writing files."""

import os
import shlex
import subprocess
from pathlib import Path


class GuestError(Exception):
    """Its text is a sentence for the operator."""


def attempt(*words: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(words, input=stdin, capture_output=True, encoding="utf-8", errors="replace")


def run(*words: str | Path, stdin: str = "") -> str:
    result = attempt(*words, stdin=stdin)
    if result.returncode:
        raise GuestError(f"`{shlex.join(map(str, words))}` failed: {result.stderr.strip()}")
    return result.stdout


def read(path: Path) -> str:
    """Empty if it cannot be read. `write` gives back the same bytes, whatever they were."""
    try:
        return path.read_text("utf-8", "surrogateescape")
    except OSError:
        return ""


def write(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    """Whenever the power fails, `path` is whole: old or new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content.encode("utf-8", "surrogateescape") if isinstance(content, str) else content)
        file.flush()
        os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())
    draft.replace(path)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def update(path: Path, text: str, mode: int = 0o644) -> None:
    """Spares the disk if nothing has changed."""
    if read(path) != text:
        write(path, text, mode)
