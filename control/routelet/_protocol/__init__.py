"""What a `Router` may ask of the engine, in the same process or across a socket."""

from routelet._protocol.backend import KINDS, Backend, Change, Stream, Where
from routelet._protocol.batch import RouteBatch

__all__ = ["KINDS", "Backend", "Change", "RouteBatch", "Stream", "Where"]
