"""The client's end of a ping."""

from collections.abc import Callable
from contextlib import closing

from routelet._protocol import Backend, Where
from routelet.model import Echo, Ping, _convert


def ping(backend: Backend, request: Where, progress: Callable[[Echo], None] | None) -> Ping:
    echoes: list[Echo] = []
    with closing(backend.open("ping", request)) as stream:
        while len(echoes) < _convert.u32(request["count"]):
            for echo in stream.exchange(None, None) or ():
                echoes.append(echo)
                if progress:
                    progress(echo)
    return Ping(dst=request["dst"], echoes=tuple(sorted(echoes, key=lambda echo: echo.seq)))
