"""Writing files so that they outlast a crash or a power cut."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

from routelet.model import MachineError


def replace_file(path: Path, text: str) -> None:
    """Unless it is a mount point, `path` is always whole: old or new. It keeps its mode and owner."""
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
        sync_directory(path.parent)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise unwritable(path, error) from None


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


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def unwritable(path: Path, error: OSError) -> MachineError:
    return MachineError(f"cannot write {path}: {error.strerror}")
