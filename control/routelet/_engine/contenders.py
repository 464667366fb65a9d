"""The native parts of `routelet bench lookup`. Nothing imports this until it runs."""

from routelet._engine import _native
from routelet._engine.dataplane import native_errors, start_dpdk

__all__ = ["Contender", "draw_keys", "native_errors", "start_dpdk"]

Contender = _native.Contender
draw_keys = _native.draw_keys
