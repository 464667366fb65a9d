"""Prometheus metrics: what they are, and the HTTP server that gives them out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from routelet._daemon.metrics.families import exposition
from routelet._daemon.metrics.server import listen, serve
from routelet._engine.engine import Engine
from routelet.config import Metrics
from routelet.model import Status


@contextmanager
def serving(settings: Metrics, engine: Engine, status: Callable[[], Status]) -> Iterator[None]:
    assert settings.listen
    with (
        listen(settings.listen, settings.netns) as listener,
        serve(listener, lambda: exposition(engine, status)),
    ):
        yield
