"""A lab's router has the channel too."""

from routelet._features.openflow.daemon import SERVICES

__all__ = ["SERVICES"]
