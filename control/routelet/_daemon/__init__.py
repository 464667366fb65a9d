"""`routelet run`: an engine with its kernel twins, its FPM server and its API socket."""

from routelet._daemon.start import run

__all__ = ["run"]
