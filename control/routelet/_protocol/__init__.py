"""What a `Router` may ask of the engine, in the same process or across a socket."""

from routelet._protocol.backend import PAGE_ROUTES, Backend, Change, Stream, Where, route_pages
from routelet._protocol.batch import RouteBatch
from routelet._protocol.kinds import KINDS

__all__ = ["KINDS", "PAGE_ROUTES", "Backend", "Change", "RouteBatch", "Stream", "Where", "route_pages"]
