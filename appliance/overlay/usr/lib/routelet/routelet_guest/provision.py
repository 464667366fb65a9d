"""Applies the seed on a volume labelled cidata, once for each instance-id."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from routelet_guest import access, notices, places, settings
from routelet_guest.system import GuestError, read, run, write

_VOLUMES = [Path("/dev/disk/by-label", label) for label in ("cidata", "CIDATA")]


@contextmanager
def _mounted(volume: Path) -> Iterator[Path]:
    with TemporaryDirectory() as directory:
        run("mount", "--read-only", "--types", "iso9660,vfat", volume, directory)
        try:
            yield Path(directory)
        finally:
            run("umount", directory)


def provision() -> None:
    """The instance-id is written last, so that what a power cut interrupts is done again."""
    if not (volume := next(filter(Path.exists, _VOLUMES), None)):
        return
    from routelet_guest.seed import load

    with _mounted(volume) as directory:
        seed = load(directory)
    if read(places.INSTANCE_ID) == f"{seed.instance_id}\n":
        return
    files = dict(seed.files)
    given, _ = files.pop(places.SETTINGS, (b"", 0))
    text = given.decode(errors="replace") or read(places.SETTINGS) or settings.TEMPLATE
    try:
        settings.parse(text)
        settings.parse(text := settings.amended(text, seed.hostname, seed.management))
    except GuestError as error:
        raise GuestError(f"{places.SETTINGS.name}: {error}") from None
    for path in files:
        if path.is_dir() or any(folder.is_file() or folder in files for folder in path.parents):
            raise GuestError(f"write_files: {path} cannot be a file: it is a folder, or is inside a file")

    write(places.SETTINGS, text)
    if places.FRR_FILE in files and (old := read(places.FRR_FILE)):
        write(places.FRR_FILE.with_suffix(".conf.replaced"), old, 0o640)  # FRR keeps no history
    if places.ROUTER_FILE in files:
        write(places.SEEDED_ROUTER_FILE, files.pop(places.ROUTER_FILE)[0])
    for path, (content, mode) in files.items():
        write(path, content, mode)
        if path.is_relative_to(places.HOME):
            shutil.chown(path, places.USER, places.USER)
    if seed.ssh_passwords is not None:
        access.allow_ssh_passwords(seed.ssh_passwords)
    access.authorise(seed.keys)
    if seed.password:
        access.set_password(seed.password)
    write(places.INSTANCE_ID, f"{seed.instance_id}\n")
    if seed.ignored:
        notices.post("seed", f"the appliance has no use for these in the seed: {', '.join(seed.ignored)}")
