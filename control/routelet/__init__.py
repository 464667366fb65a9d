"""A router that forwards at DPDK speed, decides as Linux would, and is driven from Python."""

from routelet import model
from routelet.api import Router, Transaction
from routelet.model import *  # noqa: F403

__all__ = ["Router", "Transaction"]
__all__ += model.__all__
