"""The `routelet` command."""

import gc
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    gc.set_threshold(50_000)  # loading modules or a table makes many objects, and no garbage
    from routelet._cli import dispatch

    return dispatch.main(arguments)
