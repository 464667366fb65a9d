"""Where the sources are, and running the programs that do the work."""

import argparse
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

APPLIANCE = Path(__file__).parents[1]
PROJECT = APPLIANCE.parent
MIB = 1 << 20

_ENVIRONMENT = ("PATH=/usr/sbin:/usr/bin", "LC_ALL=C.UTF-8", "HOME=/root")


class BuildError(Exception):
    """What went wrong, for the user to read."""


def run(*words: str | int | Path, stdin: str = "") -> str:
    """A program's output. What it says on stderr is shown only if it fails."""
    command = [str(word) for word in words]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise BuildError(
            f"`{shlex.join(command)[:200]}` failed:\n{(done.stdout + done.stderr)[-4000:].strip()}"
        )
    return done.stdout


def run_inside(root: Path, *words: str | Path, stdin: str = "") -> str:
    """Runs a program of `root`'s, cut off from this machine's network, processes and environment."""
    return run(
        *("unshare", "--net", "--uts", "--pid", "--kill-child", "--mount"),
        *("sh", "-c", 'mount -t proc proc "$0/proc" && exec chroot "$0" "$@"', root),
        *("env", "--ignore-environment", *_ENVIRONMENT, *words),
        stdin=stdin,
    )


def hand_back(*paths: Path) -> None:
    """Gives what was made under sudo to the user who asked for it."""
    if "SUDO_UID" in os.environ:
        for path in paths:
            os.chown(path, int(os.environ["SUDO_UID"]), int(os.environ["SUDO_GID"]))


def existing(text: str) -> Path:
    """For argparse."""
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).absolute()


def main(name: str, program: Callable[[], None]) -> None:
    """Runs it so that it cleans up when interrupted, and fails with a message and no traceback."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        program()
    except (BuildError, OSError) as error:
        sys.exit(f"{name}: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
