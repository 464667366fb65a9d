"""Kernel twins: a TAP for each interface, and a kernel that agrees with the router's model.

Nothing here replays events. A commit or a netlink notice only says which kind of object, or which twin, to
look at again. A pass then compares the model with a dump, exports the difference, and imports what other
programs own.
"""

from routelet._daemon.kernel.mirror import Kernel

__all__ = ["Kernel"]
