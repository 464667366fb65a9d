"""Links, and the places on nodes that they join."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, Unpack

from routelet._engine._native import Port, Wire
from routelet._engine.timekeeping import SECOND
from routelet.lab._capture import Captures, LinkCapture
from routelet.lab._clock import Clock
from routelet.lab._faults import FaultFields, Faults, LinkStats
from routelet.model import Interface, InvalidError, UnreachableError, _convert
from routelet.model._keywords import spelled_out
from routelet.model._value import convert


class Node(Protocol):
    """What a lab needs of a router, a host or a switch."""

    name: str

    def _attach(self, place: Attachment, port: Port, peer: Attachment) -> None:
        """Takes the port over. If it raises, it has changed nothing."""

    def _detach(self, interface: str) -> None:
        """Undoes `_attach`."""

    def _interface(self, name: str) -> Interface: ...

    def _follow_links(self) -> None:
        """In real time: returns when it has acted on a change of carrier."""

    def _stop(self) -> None:
        """Its links have lost their carrier. It ends its programs, and forgets what it has learnt."""

    def _start(self) -> None: ...

    def _close(self) -> None: ...


@dataclass(frozen=True, repr=False)
class Attachment:
    """One end of a link: a `node`, and the `name` of its interface. Get one from the node's `at`."""

    node: Node
    name: str
    _fields: Mapping[str, Any] = field(compare=False)

    def __str__(self) -> str:
        return f"{self.node.name}.{self.name}"

    def __repr__(self) -> str:
        return f"<Attachment {self}>"


Sender = Node | Attachment


class Link:
    """A cable between its two `ends`. A `sender`, which is one of them or its node, picks a direction."""

    def __init__(
        self, _clock: Clock, _wire: Wire, _ends: tuple[Attachment, Attachment], _captures: Captures
    ) -> None:
        self._clock, self._ends, self._captures = _clock, _ends, _captures
        self._open_wire: Wire | None = _wire
        self._up = True
        self._powered = True  # by the nodes at both ends
        self._lowered = False  # by `ip link set` in a topology file's node
        self._lock = threading.Lock()  # since that comes from another thread
        self._faults = [Faults(), Faults()]  # by the end that sends

    @property
    def ends(self) -> tuple[Attachment, Attachment]:
        return self._ends

    @property
    def carrier(self) -> bool:
        """False from `down()` until `up()`, and while a node at either end is stopped or closed."""
        return self._up and self._powered and not self._lowered

    def down(self) -> None:
        """Takes carrier from both ends, and loses the frames that it was delaying."""
        self._set_up(False)

    def up(self) -> None:
        self._set_up(True)

    @spelled_out
    def set(self, *, sender: Sender | None = None, **faults: Unpack[FaultFields]) -> None:
        """Changes some of `loss`, `duplicate`, `reorder`, `delay`, `jitter`, `bandwidth` and `queue`."""
        sides = self._sides(sender)
        changed = [Faults.from_dict({**self._faults[side].to_dict(), **faults}) for side in sides]
        for side, new in zip(sides, changed, strict=True):
            delay, jitter = round(new.delay * SECOND), round(new.jitter * SECOND)
            self._wire.set_faults(
                side, new.loss, new.duplicate, new.reorder, delay, jitter, new.bandwidth or 0, new.queue
            )
            self._faults[side] = new

    def lose(self, count: int, *, sender: Sender, after: int = 0) -> None:
        """Lets `after` frames from `sender` by, and then loses exactly `count` in a row."""
        count, after = convert("count", _convert.u32, count), convert("after", _convert.u32, after)
        for side in self._sides(sender):
            self._wire.lose(side, after, count)

    def stats(self, *, sender: Sender | None = None) -> LinkStats:
        counters = [self._wire.counters(side) for side in self._sides(sender)]
        sent, lost, duplicated, reordered, depth, _ = map(sum, zip(*counters, strict=True))
        most = max(each[-1] for each in counters)
        return LinkStats(
            sent=sent, lost=lost, duplicated=duplicated, reordered=reordered, depth=depth, max_depth=most
        )

    def capture(self, file: str | os.PathLike[str]) -> LinkCapture:
        """Writes the frames that enter it from now on to a pcapng file."""
        return self._captures.open(self, file)

    @property
    def _wire(self) -> Wire:
        if not self._open_wire:
            raise UnreachableError("the lab has been closed")
        return self._open_wire

    def _close(self) -> None:
        self._wire.close()
        self._open_wire = None

    def _loses_all(self, sender: Sender) -> bool:
        return all(self._faults[side].loss == 1 for side in self._sides(sender))

    def _sides(self, sender: Sender | None) -> list[bool]:
        sides = [bool(i) for i, end in enumerate(self._ends) if sender in (None, end, end.node)]
        if not sides:
            raise InvalidError(f"{sender!r} is at neither end of {self!r}", "sender")
        return sides

    def _set_up(self, up: bool) -> None:
        self._up = up
        self._tell_wire()
        self._announce()

    def _set_powered(self, powered: bool) -> None:
        self._powered = powered
        self._tell_wire()

    def _set_lowered(self, lowered: bool) -> None:
        if lowered != self._lowered:
            self._lowered = lowered
            self._tell_wire()
            self._announce()

    def _tell_wire(self) -> None:
        with self._lock:
            self._wire.set_up(self.carrier)

    def _announce(self) -> None:
        """Returns when both ends have acted on the carrier."""
        if not self._clock.virtual:
            for end in self._ends:
                end.node._follow_links()
        self._clock.run_pending()

    def __setattr__(self, name: str, value: object) -> None:
        """A test that wrote `link.loss = 1` would otherwise pass with no loss."""
        if name in Faults._converters():
            raise AttributeError(f"a link's faults change by set(): link.set({name}={value!r})")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<Link {self._ends[0]} {self._ends[1]}{'' if self.carrier else ', down'}>"
