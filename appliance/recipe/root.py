"""The root filesystem: the base, the wheel, the overlays and the hooks, squashed into a slot's image."""

import shutil
import tomllib
import zipfile
from collections.abc import Iterable
from pathlib import Path

from recipe.base import Suite, copy_base, read_packages
from recipe.tools import APPLIANCE, PROJECT, BuildError, run, run_inside


def requirements() -> list[str]:
    return [*tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]]


def install_wheel(root: Path, suite: Suite, wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(root / suite.site)
    try:
        run_inside(root, "python3", "-Bc", "import routelet._engine._native")
    except BuildError as error:
        reason = str(error).splitlines()[-1]
        raise BuildError(f"{wheel} does not load on Debian {suite.name}: {reason}") from None


def copy_overlay(root: Path, overlay: Path, mode: str = "go-w,a+rX") -> None:
    """Directories that exist keep their modes, and links to them stay links. `mode` is chmod's."""
    run(
        *("bash", "-o", "pipefail", "-c"),
        'tar -cC "$0" --owner=0 --group=0 --mode="$2" --exclude=__pycache__ . |'
        'tar -xC "$1" --no-overwrite-dir --keep-directory-symlink',
        *(overlay, root, mode),
    )


def run_hook(root: Path, hook: Path) -> None:
    try:
        run_inside(root, "sh", "-euc", hook.read_text(), hook.name)
    except BuildError as error:
        raise BuildError(f"{hook} failed:\n{str(error).rpartition('` failed:')[2].strip()}") from None


def make_root(root: Path, suite: Suite, wheel: Path, keyring: str, overlays: Iterable[Path]) -> None:
    copy_base(root, suite, read_packages(APPLIANCE.glob("packages/*.txt"), suite), requirements())
    install_wheel(root, suite, wheel)
    shutil.copy(PROJECT / "packaging/routelet.service", root / "usr/lib/systemd/system")
    copy_overlay(root, APPLIANCE / "overlay")
    for overlay in overlays:
        copy_overlay(root, overlay, mode="go-w")  # a private file stays private
    (root / "etc/rauc/keyring.pem").write_text(keyring)
    for hook in sorted(APPLIANCE.glob("hooks/*.sh")):
        run_hook(root, hook)


def squash(root: Path, slot: Path) -> None:
    # Of the compressors that GRUB reads, LZO is by far the quickest, to build and to boot.
    run("mksquashfs", root, slot, "-noappend", "-quiet", "-comp", "lzo", "-Xalgorithm", "lzo1x_1")
