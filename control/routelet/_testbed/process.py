"""Running programs, and waiting for what they do."""

import os
import shlex
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from routelet.api import _child
from routelet.model import RouterError

T = TypeVar("T")
Word = str | int | Path


class TestbedError(RouterError):
    """A program failed, or what was awaited did not happen."""

    __test__ = False


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = 30) -> T:
    """The first true result of `condition`. `what` completes "timed out waiting for"."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TestbedError(f"timed out after {timeout:g} s waiting for {what}")
        time.sleep(pause)
        pause = min(1.3 * pause, 0.2)
    return result


def environment() -> dict[str, str]:
    """Ours, with the administrator's tools on the path, and without a sanitizer preloaded into them."""
    variables = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    return variables | {"PATH": f"{variables.get('PATH', os.defpath)}:/usr/sbin:/sbin", "LC_ALL": "C.UTF-8"}


def run(
    *words: Word, stdin: str = "", check: bool = True, timeout: float = 60
) -> subprocess.CompletedProcess[str]:
    command = [str(word) for word in words]
    try:
        result = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=environment(),
            timeout=timeout,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TestbedError(f"`{shlex.join(command)}` failed: {error}") from None
    if check and result.returncode:
        raise TestbedError(f"`{shlex.join(command)}` failed: {(result.stderr or result.stdout).strip()}")
    return result


class Process(subprocess.Popen[bytes]):
    """A program in the background. It has its own session, so that Ctrl-C leaves stopping it to us."""

    def __init__(self, words: Sequence[Word], log: Path) -> None:
        self.log_path = log
        log.touch(0o600)  # anyone may enter its folder, and a command may print a key
        with log.open("ab") as output:
            super().__init__(
                [str(word) for word in words],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment(),
                start_new_session=True,
            )

    def log(self) -> str:
        """All that it has written so far."""
        return self.log_path.read_text("utf-8", errors="replace")

    def wait_ready(self, condition: Callable[[], object], name: str) -> None:
        """Waits for `condition`, but fails at once, with the log, if the program ends first."""
        wait_until(lambda: self.poll() is not None or condition(), f"{name} to start", timeout=60)
        if self.returncode is not None:
            raise TestbedError(f"{name} ended with status {self.returncode}: {self.log().strip()}")

    def stop(self) -> int:
        return _child.stop(self)
