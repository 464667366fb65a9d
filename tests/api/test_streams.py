"""The mechanism under events, hooks and capture, tried with a stream that echoes."""

import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from routelet import InvalidError, Router, UnreachableError
from routelet._engine.engine import SOURCES, Engine
from routelet._engine.stream import Source
from routelet.config import Dataplane
from support.api import serving


class Echo(Source):
    def __init__(self, wake):
        self.wake, self.batch = wake, None
        self.waiting, self.closed = threading.Event(), threading.Event()

    def give(self, reply):
        self.batch = reply

    def take(self):
        batch, self.batch = self.batch, None
        self.waiting.set()
        return batch

    def close(self):
        self.closed.set()


@pytest.fixture
def echoes(monkeypatch):
    """The router's end of each stream, as it is opened."""
    made = queue.Queue()

    def make(engine, arguments, wake):
        made.put(echo := Echo(wake))
        return echo

    monkeypatch.setitem(SOURCES, "echo", make)
    return made


@pytest.fixture
def served():
    """An engine, and the path of a socket that serves it."""
    with closing(Engine(Dataplane())) as engine, serving(engine) as path:
        yield engine, path


@pytest.fixture(params=["in process", "over the socket"])
def backend(request, served):
    with Router(served[0]) if request.param == "in process" else Router.connect(served[1]) as router:
        yield router._backend


def test_a_read_carries_a_reply_and_times_out_with_none(backend, echoes):
    with closing(backend.open("echo", {})) as stream:
        assert stream.exchange((1, bytes(1 << 20)), 60) == (1, bytes(1 << 20))
        assert stream.exchange(None, 0.01) is None
    assert echoes.get().closed.is_set()


def test_a_wait_holds_up_no_other_call_and_ends_when_the_source_wakes_it(backend, echoes):
    with ThreadPoolExecutor() as pool, closing(backend.open("echo", {})) as stream:
        echo, read = echoes.get(), pool.submit(stream.exchange, None, None)
        echo.waiting.wait()
        assert backend.count("interfaces", {}) == 1
        echo.batch = "news"
        echo.wake()
        assert read.result() == "news"


def test_closing_a_stream_ends_another_threads_wait(backend, echoes):
    with ThreadPoolExecutor() as pool:
        stream = backend.open("echo", {})
        echo, read = echoes.get(), pool.submit(stream.exchange, None, None)
        echo.waiting.wait()
        stream.close()
        assert echo.closed.is_set()
        assert read.result() is None


def test_closing_the_router_fails_a_wait(backend, echoes):
    with ThreadPoolExecutor() as pool:
        stream = backend.open("echo", {})
        echo, read = echoes.get(), pool.submit(stream.exchange, None, None)
        echo.waiting.wait()
        backend.close()
        assert isinstance(read.exception(), UnreachableError)
        assert echo.closed.wait(60)


def test_a_client_that_is_killed_during_a_wait_loses_its_stream(served, echoes):
    script = f"import routelet; routelet.Router.connect({served[1]!r})._backend.open('echo', {{}})"
    with subprocess.Popen([sys.executable, "-c", f"{script}.exchange(None, None)"]) as client:
        try:
            echo = echoes.get(timeout=60)
            assert echo.waiting.wait(60)
        finally:
            client.kill()
    assert echo.closed.wait(60)


def test_an_unknown_kind_or_a_bad_timeout_is_refused(backend, echoes):
    with pytest.raises(InvalidError, match="kind: 'ecco' is not one of"):
        backend.open("ecco", {})
    with closing(backend.open("echo", {})) as stream, pytest.raises(InvalidError, match="timeout: -1"):
        stream.exchange(None, -1)


def test_waits_and_timers_in_a_lab_are_virtual(lab, echoes):
    engine = lab.router("r1")._backend
    with closing(engine.open("echo", {})) as stream:
        echo = echoes.get()
        engine.time.after(700, lambda: echo.give("late"))
        assert (stream.exchange(None, 600), lab.time) == (None, 600)
        assert (stream.exchange(None, 600), lab.time) == ("late", 700)
