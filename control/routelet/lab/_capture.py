"""Saves the frames that enter links, as pcapng."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

from routelet._engine._native import Wire
from routelet._engine.timekeeping import NEVER, SECOND
from routelet._formats.pcapng import Writer
from routelet.api._capture import create
from routelet.lab._clock import Clock
from routelet.model import MachineError, UnreachableError
from routelet.model._closing import Closing

FrameRow = tuple[int, int, bytes, int, int]  # order, time, the bytes that were kept, the whole length, fate

_COMMENTS = (None, "lost on the link", "duplicated by the link")  # in the order of enum rl_wire_fate
_INTERVAL = SECOND // 20  # between writes, in real time
_STEPS = 64  # between writes, in virtual time, which may stand still through any number of frames


class Link(Protocol):
    """What a capture needs of a lab's link."""

    @property
    def _wire(self) -> Wire: ...

    @property
    def ends(self) -> Sequence[object]: ...


def _senders(links: Iterable[Link]) -> list[str]:
    return [str(end) for link in links for end in link.ends]


def _write(writer: Writer, frames: Iterable[tuple[FrameRow, str]], origin: int) -> None:
    for (_, time, frame, length, fate), sender in sorted(frames):
        writer.write(
            frame,
            time_ns=time - origin,
            interface=sender,
            direction="out",
            length=length,
            comment=_COMMENTS[fate],
        )


def save_recent(links: Sequence[Link], clock: Clock, path: str | os.PathLike[str]) -> int:
    """Writes the last frames that each link keeps, even without a capture, and returns their number."""
    frames = [
        (row, str(end))
        for link in links
        for side, end in enumerate(link.ends)
        for row in link._wire.recent(bool(side))
    ]
    with create(path) as file:
        _write(Writer(file, _senders(links)), frames, clock.origin)
    return len(frames)


class LinkCapture(Closing):
    """A file that is complete after `close()`, or once its lab has closed.

    It has `captured` so many frames, and `lost` those that came faster than they could be written.
    """

    def __init__(self, _captures: Captures, _link: Link | None, _path: str | os.PathLike[str]) -> None:
        self._captures, self._link = _captures, _link
        self._stream = create(_path)
        self._writer = Writer(self._stream, _senders([_link] if _link else _captures.links))
        self._failure: OSError | None = None
        self.file = Path(_path)
        self.captured = self.lost = 0

    def close(self) -> None:
        if not self._captures.remove(self):
            return
        try:
            self._stream.close()
        except OSError as error:
            self._failure = self._failure or error
        if self._failure:
            raise MachineError(f"cannot write {self.file}: {self._failure.strerror}", "file")

    def _covers(self, link: Link) -> bool:
        return self._link in (None, link)

    def _add(self, frames: list[tuple[FrameRow, str]], origin: int) -> None:
        """A write error is kept for `close` to raise, since this may run on the lab's own thread."""
        if frames and not self._failure:
            try:
                _write(self._writer, frames, origin)
                self._stream.flush()
                self.captured += len(frames)
            except OSError as error:
                self._failure = error

    def __repr__(self) -> str:
        return f"<LinkCapture {self.file}>"


class Captures:
    """A lab's open captures. Each wire queues its frames, and this copies them to the files."""

    def __init__(self, clock: Clock, links: Sequence[Link]) -> None:
        self.links = links
        self._clock = clock
        self._open: list[LinkCapture] = []
        self._closed = False
        self._steps = self._due = 0

    def open(self, link: Link | None, path: str | os.PathLike[str]) -> LinkCapture:
        with self._clock.lock:
            if self._closed:
                raise UnreachableError("the lab has been closed")
            self._distribute()
            capture = LinkCapture(self, link, path)
            self._open.append(capture)
            self.update()
            self._clock.add(self._step)
        return capture

    def remove(self, capture: LinkCapture) -> bool:
        """Returns whether it was open."""
        with self._clock.lock:
            if capture not in self._open:
                return False
            self._distribute()
            self._open.remove(capture)
            self.update()
            self._distribute()  # frames that came meanwhile must not wait for a later capture
            if not self._open:
                self._clock.remove(self._step)
        return True

    def update(self, links: Iterable[Link] | None = None) -> None:
        for link in links or self.links:
            for side in (False, True):
                link._wire.set_capturing(side, any(capture._covers(link) for capture in self._open))

    def close(self) -> None:
        """Closes them all, even if one fails."""
        self._closed = True
        if self._open:
            try:
                self._open[-1].close()
            finally:
                self.close()

    def _step(self, now: int) -> tuple[bool, int]:
        self._steps += 1
        if self._steps % _STEPS == 0 if self._clock.virtual else now >= self._due:
            self._distribute()
            self._due = now + _INTERVAL
        return False, NEVER if self._clock.virtual else self._due

    def _distribute(self) -> None:
        taken = [
            (link, str(end), *link._wire.take_captured(bool(side)))
            for link in self.links
            for side, end in enumerate(link.ends)
        ]
        for capture in self._open:
            own = [each for each in taken if capture._covers(each[0])]
            capture.lost += sum(missed for *_, missed in own)
            capture._add([(row, sender) for _, sender, rows, _ in own for row in rows], self._clock.origin)
