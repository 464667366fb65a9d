"""Debian's packages and the wheel's dependencies in a directory. This is the slow part, so it is cached."""

import fcntl
import hashlib
import os
import platform
import re
import shutil
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from recipe.tools import PROJECT, BuildError, run, run_inside


class Suite(NamedTuple):
    name: str
    python: str
    dpdk_abi: int

    @property
    def site(self) -> str:
        return f"usr/local/lib/python{self.python}/dist-packages"


SUITES = {suite.name: suite for suite in (Suite("bookworm", "3.11", 23), Suite("trixie", "3.13", 25))}

# So that an image does not miss Debian's security updates for long.
_CACHE_SECONDS = 24 * 3600
_CACHED = re.compile(rf"({'|'.join(SUITES)})-[0-9a-f]{{12}}(\.partial)?")
# How this machine reaches its mirrors.
_APT_SETTINGS = re.compile(r'Acquire::(https?::|Check-|Retries).* ".+";')
_DPKG_SETTINGS = (
    "force-unsafe-io",
    *(f"path-exclude=/usr/share/{folder}/*" for folder in ("doc", "man", "info", "locale", "lintian")),
    "path-include=/usr/share/doc/*/copyright",
)
# What mmdebstrap copies from this machine, and what packages make that must differ on each router.
_FORGOTTEN = (
    *("etc/apt", "etc/hostname", "etc/resolv.conf", "etc/.resolv.conf.*", "var/lib/apt", "var/cache/apt"),
    *("etc/ssh/ssh_host_*", "etc/machine-id", "var/lib/dbus/machine-id", "var/lib/systemd/random-seed"),
    "var/log/*.log",
    "var/log/apt",
)


def cache_directory() -> Path:
    return Path(os.environ.get("ROUTELET_IMAGE_CACHE") or PROJECT / "build/image-cache")


def own_suite() -> str:
    return platform.freedesktop_os_release().get("VERSION_CODENAME", "")


def read_packages(lists: Iterable[Path], suite: Suite) -> list[str]:
    lines = (line.partition("#")[0].split() for path in lists for line in path.read_text().splitlines())
    wanted = (words[0] for words in lines if words and words[1:] in ([], [suite.name]))
    return sorted({name.format(abi=suite.dpdk_abi) for name in wanted})


def copy_base(root: Path, suite: Suite, packages: Sequence[str], requirements: Sequence[str]) -> None:
    """Makes the directory `root`, with these Debian packages and Python requirements installed."""
    inputs = repr((suite, packages, requirements, _DPKG_SETTINGS, _FORGOTTEN))
    cache = cache_directory()
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds setuid programs
    base = cache / f"{suite.name}-{hashlib.sha256(inputs.encode()).hexdigest()[:12]}"
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for old in (path for path in cache.iterdir() if _CACHED.fullmatch(path.name)):
            if old.suffix == ".partial" or time.time() - old.stat().st_mtime > _CACHE_SECONDS:
                run("rm", "-rf", "--one-file-system", old)
        if not base.exists():
            print(f"image: installing Debian {suite.name}, which takes a few minutes", flush=True)
            partial = base.with_suffix(".partial")
            bootstrap(partial, suite, packages)
            run("rm", "-rf", *(path for pattern in _FORGOTTEN for path in partial.glob(pattern)))
            _install_requirements(partial, suite, requirements)
            partial.rename(base).touch()
        run("cp", "--archive", "--reflink=auto", base, root)


def _sources(suite: Suite) -> str:
    """This machine's Debian mirrors, asked for `suite`."""
    listing = run("apt-get", "indextargets", "--format", "$(REPO_URI) $(CODENAME)", "Origin: Debian")
    mirrors = {
        f"deb {uri} {name.replace(own_suite(), suite.name)} main non-free-firmware\n"
        for uri, name in map(str.split, listing.splitlines())
        if name.removeprefix(own_suite()) in ("", "-updates", "-security")
    }
    if not mirrors:
        raise BuildError("apt knows no Debian mirror: build on Debian, after `apt-get update`")
    return "".join(sorted(mirrors))


def bootstrap(root: Path, suite: Suite, packages: Sequence[str]) -> None:
    apt = filter(_APT_SETTINGS.fullmatch, run("apt-config", "dump").splitlines())
    run(
        # What mmdebstrap mounts must go with it, however it ends.
        *("unshare", "--mount", "mmdebstrap", "--mode=root", "--variant=essential", "--architectures=amd64"),
        "--hook-dir=/usr/share/mmdebstrap/hooks/merged-usr",
        f"--include={','.join(packages)}",
        *(f"--aptopt={setting}" for setting in apt),
        *(f"--dpkgopt={setting}" for setting in _DPKG_SETTINGS),
        *(suite.name, root, "-"),
        stdin=_sources(suite),
    )


def _install_requirements(root: Path, suite: Suite, requirements: Sequence[str]) -> None:
    run(
        *(sys.executable, "-m", "pip", "install", "--target", root / suite.site, "--no-compile"),
        *("--python-version", suite.python, "--only-binary=:all:", *requirements),
    )
    shutil.rmtree(root / suite.site / "bin", ignore_errors=True)  # scripts for this machine's interpreter
    run_inside(root, "python3", "-m", "compileall", "-qj0", f"/{suite.site}")
