"""A router with a start-up file and a state directory, as the daemon has, but in this process."""

import json
from contextlib import ExitStack, closing

import pytest

from routelet import Router
from routelet._daemon.configuration.manager import ConfigManager
from routelet._daemon.configuration.startup import Startup
from routelet._engine.engine import Engine
from routelet.config import Dataplane

BASE = """\
# The edge router.
version = 1

[interfaces.lan]  # towards the office
port = "ring:lan"
addresses = ["10.0.0.1/24"]

# Paid for until March.
[interfaces.wan]
port = "ring:wan"
addresses = ["192.0.2.1/29"]

# The way out.
[[routes]]
dst = "default"
via = "192.0.2.2"
"""


def route(dst, **fields):
    """The text of one more route, which is a blackhole unless `fields` say otherwise."""
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in (fields or {"type": "blackhole"}).items())
    return f'\n[[routes]]\ndst = "{dst}"\n{"".join(lines)}'


def everything(router):
    """All that a router holds, its owners and the order of its rules and addresses included."""
    unordered = (router.interfaces, router.vrfs, router.tables, router.neighbours)
    return [
        *({*collection.list()} for collection in unordered),
        {*router.routes.list(table="all")},
        router.rules.list(),
        sorted(router.addresses.list(), key=lambda address: address.dev),
    ]


class Box:
    """Its time passes only in `advance`. Like a kill, `restart` gives the router no chance to write."""

    def __init__(self, directory):
        self.file = directory / "routelet.toml"
        self.state = directory / "routelet.toml.state"
        self._parts = ExitStack()

    def start(self, text=None, **options):
        self.close()
        if text is not None:
            self.file.write_text(text)
        startup = self._parts.enter_context(closing(Startup(str(self.file), None, **options)))
        config = startup.choose()
        self._engine = self._parts.enter_context(closing(Engine(Dataplane(), virtual=True, seed=0)))
        self._now = 0
        config._apply(self._engine)
        self.manager = self._parts.enter_context(closing(ConfigManager(self._engine, config, startup)))
        self.manager.start()
        self._engine.config_handler = self.manager.call
        return self.client("api")

    restart = start

    def client(self, owner):
        return Router(self._engine, owner=owner)

    def advance(self, seconds):
        self._now += seconds * 10**9
        while self._engine.step(self._now)[0]:
            pass

    def close(self):
        self._parts.close()


@pytest.fixture
def box(tmp_path):
    with closing(Box(tmp_path)) as box:
        yield box
