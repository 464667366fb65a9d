"""The `routelet` command."""

from routelet._cli.dispatch import main

__all__ = ["main"]
