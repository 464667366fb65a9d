"""The errors of labs that run real programs."""

from collections.abc import Sequence

from routelet.model import RouterError


class CommandError(RouterError):
    """A program or a vtysh command failed. The message has what it printed."""


class ConvergenceError(RouterError):
    """Routing did not settle in time. `pending` has a line for each thing that was still awaited."""

    pending: Sequence[str] = ()
