"""Where FRR's programs are: on the machine, or in the tree that $ROUTELET_FRR names."""

import os
from pathlib import Path
from typing import NamedTuple

from routelet._testbed.process import Word

_DAEMON_FOLDERS = ("usr/lib/frr", "usr/libexec/frr", "usr/local/sbin", "sbin")
_VTYSH_FOLDERS = ("usr/bin", "usr/local/bin", "bin")


class Installation(NamedTuple):
    """`loader` comes before a program's path, and `options` after a daemon's."""

    daemons: Path
    vtysh: Path
    loader: tuple[Word, ...]
    options: tuple[Word, ...]

    def has(self, daemon: str) -> bool:
        return (self.daemons / daemon).exists()


def find_installation(machine: Path = Path("/")) -> Installation | None:
    """A tree may be packages unpacked by `dpkg -x`, even another release's along with its C library."""
    root = Path(os.environ.get("ROUTELET_FRR") or machine).resolve()
    zebra, vtysh = _first(root, _DAEMON_FOLDERS, "zebra"), _first(root, _VTYSH_FOLDERS, "vtysh")
    if not (zebra and vtysh):
        return None
    if root == Path("/") or not (own := next(root.glob("usr/lib/*-linux-*/frr"), None)):
        return Installation(zebra.parent, vtysh, (), ())
    path = f"{own}:{own.parent}"
    linker = next(own.parent.glob("ld-linux*"), None)
    loader = (linker, "--library-path", path) if linker else ("env", f"LD_LIBRARY_PATH={path}")
    return Installation(zebra.parent, vtysh, loader, ("--moduledir", own / "modules"))


def _first(root: Path, folders: tuple[str, ...], name: str) -> Path | None:
    return next((path for folder in folders if (path := root / folder / name).exists()), None)
