"""The grammar of `ip`, as a command, a batch, a route file or a saved Linux router; and a lab's topology.

An input's first byte says which. Whatever follows, the outcome is a result or a `RouterError`.
"""

import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from fuzz.network import scratch
from routelet import RouterError
from routelet._formats.containerlab import Topology
from routelet._formats.ip import commands
from routelet._formats.ip.batch import read_script
from routelet._formats.ip.context import Context
from routelet._formats.ip.requests import Follow, Show
from routelet._formats.ip.words import Words
from routelet._formats.netem import read_qdisc
from routelet._formats.routefile import read_routes
from routelet.config._import import from_linux


def command(router, path, context):
    request = commands.parse(Words(path.read_bytes().decode(errors="surrogateescape").split(" "), context))
    if isinstance(request, Show):
        list(router.rig.engine.select(request.kind, request.where))
    elif isinstance(request, Follow):
        str(router.rig.engine.trace(bytes(request.packet), request.where))
    elif isinstance(request, list):  # and not a load, which would read whatever file the input names
        router.commit(request, "api")


def batch(router, path, context):
    if changes := read_script(path, context).changes:
        router.commit(changes, "api")


def route_file(router, path, context):
    if (file := read_routes(path, context=context, partial=True, via="10.0.2.2")).numbers:
        file.submit(lambda change: router.commit([change], "api"), export=False)


def saved_router(_router, path, _context):
    from_linux([path], {}, partial=True)[0].to_toml()


def topology(_router, path, _context):
    for node in Topology(path).nodes.values():
        for words in node.execs:
            with suppress(ValueError):
                read_qdisc(words)


READERS = (command, batch, route_file, saved_router)


@contextmanager
def target():
    with scratch() as router, tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "input")

        def attempt(data):
            engine = router.rig.engine
            context = Context(
                select=lambda kind: engine.select(kind, {}),
                routes=lambda where: engine.select("routes", where),
            )
            path.write_bytes(data[1:])
            with suppress(RouterError):
                read = topology if data[:1] == b"T" else READERS[int.from_bytes(data[:1]) % len(READERS)]
                read(router, path, context)

        yield attempt
