"""Calls that are cut short: by Ctrl-C in the client, or by a router that can start no more threads."""

import signal
import threading
from contextlib import closing

import pytest

from routelet import LimitError, Router
from routelet._engine.engine import Engine
from routelet.config import Dataplane
from support.api import serving


@pytest.fixture
def engine():
    with closing(Engine(Dataplane())) as engine:
        yield engine


def test_an_interrupted_call_leaves_the_router_usable_and_the_calls_in_order(engine, monkeypatch):
    commit, interrupted = engine.commit, threading.Event()

    def slow_commit(*arguments):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        interrupted.wait(60)
        commit(*arguments)

    monkeypatch.setattr(engine, "commit", slow_commit)
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with serving(engine) as path, Router.connect(path) as r:
        with pytest.raises(KeyboardInterrupt):
            r.routes.add("198.18.0.0/15", type="blackhole")
        signal.signal(signal.SIGUSR1, previous)
        interrupted.set()
        assert r.routes.count(type="blackhole") == 1


@pytest.fixture
def threadless(engine, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Timer, "start", refuse)
    return Router(engine)


def test_a_transaction_that_nothing_could_revert_is_refused(threadless):
    with pytest.raises(LimitError, match="for a timer"), threadless.transaction(confirm_within=60) as tx:
        tx.rules.add(priority=5, type="prohibit")
    assert (threadless.rules.count(priority=5), threadless.status().unconfirmed) == (0, None)


def test_a_capture_that_nothing_could_end_gives_its_place_back(threadless):
    for _ in range(17):
        with pytest.raises(LimitError, match="for a timer"):
            threadless.capture(duration=60)
