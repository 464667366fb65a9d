"""The FPM server, which installs the routes that FRR's zebra sends.

server -> listener (one for each zebra) -> session (one for each connection) -> next hops
"""

from routelet._daemon.fpm.server import FpmServer

__all__ = ["FpmServer"]
