"""What the API's tests share."""

import tempfile
from contextlib import closing, contextmanager

from routelet import Router
from routelet._daemon.api_server import ApiServer
from routelet._daemon.api_socket import listening


def everything(r):
    collections = (r.interfaces, r.addresses, r.tables, r.vrfs, r.rules)
    return (
        [each.list() for each in collections],
        r.routes.list(table="all"),
        r.neighbours.list(state="permanent"),
    )


def as_owner(r, owner):
    return Router(r._backend, owner=owner)


@contextmanager
def serving(engine):
    """Serves a router of this process as the daemon does, and gives the socket's path."""
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/api.sock"
        with listening(path, None) as listener, closing(ApiServer(listener, engine, engine.status)):
            yield path
