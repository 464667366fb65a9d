"""Runs a Python script for the lab that it builds."""

import runpy
import sys
from contextlib import ExitStack
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from routelet.model import ConfigError
from routelet.model._closing import Closing

L = TypeVar("L", bound=Closing)

# The labs of the script that is running. They stay open after their `with` blocks.
made: ContextVar[list[Closing]] = ContextVar("made")


def _close_all(labs: list[Closing]) -> None:
    while labs:
        labs.pop().close()


def run_script(path: Path, kind: type[L]) -> L:
    if not path.is_file():
        raise ConfigError(f"there is no file {path}")
    labs: list[Closing] = []
    with ExitStack() as failed, ExitStack() as restore:
        failed.callback(_close_all, labs)
        restore.callback(made.reset, made.set(labs))
        restore.callback(setattr, sys, "argv", sys.argv)
        restore.callback(setattr, sys, "path", sys.path)
        sys.argv, sys.path = [str(path)], [str(path.absolute().parent), *sys.path]
        try:
            runpy.run_path(str(path), run_name="__main__")
        except SystemExit as ending:
            if ending.code:
                raise ConfigError(f"{path} exited with {ending.code}") from None
        if len(labs) != 1 or not isinstance(labs[0], kind):
            raise ConfigError(f"{path} must leave one Lab open, and leaves {len(labs)}")
        failed.pop_all()
        return labs[0]
