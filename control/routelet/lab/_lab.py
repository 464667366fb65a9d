"""The lab: its nodes, their links, and their shared clock."""

import random
from typing import Self

from routelet._engine import Engine
from routelet.lab._clock import Clock
from routelet.lab._host import Host
from routelet.lab._link import Attachment, Link
from routelet.lab._router import LabRouter
from routelet.model import Dataplane, ExistsError, InvalidError, _convert
from routelet.model._value import convert


class Lab:
    """Time is virtual: it passes only in blocking calls, and a run with the same `seed` repeats exactly."""

    def __init__(self, *, clock: str = "virtual", seed: int = 0) -> None:
        if clock != "virtual":
            raise InvalidError(f"{clock!r} is not supported; a lab's clock is virtual", "clock")
        self._seed = seed
        self._clock = Clock()
        self._nodes: dict[str, LabRouter | Host] = {}

    def router(self, name: str) -> LabRouter:
        engine = Engine(Dataplane(), virtual=True, seed=self._seed_for(name), clock=self._clock)
        router = self._nodes[name] = LabRouter(engine, name)
        self._clock.steppers.append(engine.step)
        return router

    def host(self, name: str) -> Host:
        host = self._nodes[name] = Host(self._clock, name, self._seed_for(name), self._drops)
        self._clock.steppers.append(host._step)
        return host

    def link(self, one: Attachment, other: Attachment) -> Link:
        """Joins two new interfaces, each of which comes from a node's `at`."""
        from routelet._engine.dataplane import create_wire

        for end in (one, other):
            if not isinstance(end, Attachment) or self._nodes.get(end._node.name) is not end._node:
                raise InvalidError(f"{end} is not what at() gives for a node of this lab")
        wire = create_wire()
        ports = wire.open(False), wire.open(True)
        one._node._attach(one, ports[0], other)
        try:
            other._node._attach(other, ports[1], one)
        except BaseException:
            one._node._detach(one._name)
            raise
        self._clock.settle()
        return Link(self._clock, wire, (one, other))

    @property
    def time(self) -> float:
        """The virtual seconds since the lab was made."""
        return self._clock.seconds

    def advance(self, seconds: float) -> None:
        """Lets virtual time pass, with everything that is due in it."""
        self._clock.run(seconds)

    def close(self) -> None:
        self._clock.steppers.clear()
        while self._nodes:
            _, node = self._nodes.popitem()
            node.close() if isinstance(node, LabRouter) else node._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _seed_for(self, name: str) -> int:
        if convert("name", _convert.name, name) in self._nodes:
            raise ExistsError(f"the lab has a node named {name}", "name")
        return random.Random(f"{self._seed}/{name}").getrandbits(64)

    def _drops(self) -> str:
        """Where lost packets went, for a failure's message."""
        routers = (node for node in self._nodes.values() if isinstance(node, LabRouter))
        return "".join(f"\n{r.name} dropped: {dict(drops)}" for r in routers if (drops := r.stats().drops))
