"""The API socket's bytes, through the framing and the decoding and into a router.

An input whose first byte is odd is a whole stream. Any other is one message, and is given its length.
"""

import io
from contextlib import contextmanager, suppress
from types import SimpleNamespace

from fuzz.network import scratch
from routelet._daemon.api_server import _answer
from routelet._protocol import wire

READS = ("select", "count", "lookup", "trace", "status", "stats")
LONGEST_READ = 7


def connection(data):
    stream = io.BytesIO(data)
    return SimpleNamespace(recv=lambda size: stream.read(min(size, LONGEST_READ)))


@contextmanager
def target():
    with scratch() as router:

        def attempt(data):
            whole, body = int.from_bytes(data[:1]) % 2, data[1:]
            client = connection(body if whole else len(body).to_bytes(4) + body)
            with suppress(ConnectionError):
                while True:
                    methods = {name: getattr(router.rig.engine, name) for name in READS}
                    reply = _answer(methods | {"commit": router.commit}, wire.receive(client))
                    assert int.from_bytes(reply[:4]) == len(reply) - 4
                    error, result = wire.decode(reply[4:])
                    if error is not None:
                        assert str(wire.ERRORS[error](*result)), "a client can raise every refusal"

        yield attempt
