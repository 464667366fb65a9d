"""Changes a running router's configuration safely, saves it, and keeps its history."""

from routelet._daemon.configuration.keeper import Keeper
from routelet._daemon.configuration.startup import Startup

__all__ = ["Keeper", "Startup"]
