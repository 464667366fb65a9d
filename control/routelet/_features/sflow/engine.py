"""Runs the agent while sFlow is set and a stream wants its datagrams. The daemon always has such a stream."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, cast

from routelet._engine import _native, privilege
from routelet._engine.draft import Draft
from routelet._engine.editors.base import SingleEditor
from routelet._engine.state import State
from routelet._engine.store import Extension, Store
from routelet._engine.stream import Source, Wake
from routelet._engine.writer import Writer
from routelet._features.sflow.agent import Agent
from routelet._protocol import Where
from routelet.model import Sflow, SflowStatus, UnreachableError

_NAME = "sflow"
_MOST_UNREAD = 16_384  # datagrams of one stream, beyond which the oldest go

# Seconds between exports. While they are large they come sooner, so that no burst overflows a collector.
_IDLE, _BUSY = 0.2, 0.02
_LARGE = 4  # datagrams


class SflowExtension(Extension):
    def __init__(self, router: _native.Router) -> None:
        super().__init__(router)
        self.streams: list[DatagramSource] = []
        self.settings: Sflow | None = None
        self.unsent = 0
        self.troubles: tuple[str, ...] = ()  # the daemon's, with sending
        self._agent = Agent()
        self._state = State()
        self._sampling: Sflow | None = None  # what the data plane has been told
        self._export_due = False

    def keep_only(self, state: State) -> None:
        self._state, self.settings = state, state.single(_NAME)
        self.follow()

    def number_twin(self, interface: str, ifindex: int) -> None:
        self._agent.twins[interface] = ifindex

    def follow(self) -> None:
        """Starts, changes or stops sampling, to suit the settings and the streams."""
        wanted = self.settings if self.streams else None
        if wanted is self._sampling:
            return
        if wanted:
            self._router.start_sampling(wanted.sampling_rate, wanted.samples_per_second, wanted.header_size)
        else:
            self._router.stop_sampling()
        self._sampling = wanted
        if wanted and not self._export_due:
            self._export_in(_BUSY, self.streams[0].writer)

    def _export_in(self, seconds: float, writer: Writer) -> None:
        writer.time.after(seconds, lambda: self._export(writer))
        self._export_due = True

    def _export(self, writer: Writer) -> None:
        with suppress(UnreachableError), writer.locked() as core:
            self._export_due = False
            if self._sampling:
                datagrams = self._agent.export(core, self._sampling, writer.time.now())
                for stream in self.streams if datagrams else ():
                    stream.add(datagrams)
                self._export_in(_BUSY if len(datagrams) >= _LARGE else _IDLE, writer)

    def status(self) -> dict[str, SflowStatus | None]:
        if not self.settings:
            return {_NAME: None}
        report = SflowStatus(
            agent=self._agent.address(self._state, self.settings),
            samples=self._agent.samples,
            lost=self._router.samples_lost(),
            datagrams=self._agent.datagrams,
            unsent=self.unsent,
            ifindex=self._agent.ifindexes(self._state),
        )
        return {_NAME: report}

    def warnings(self) -> Iterable[str]:
        return self.troubles if self.settings else ()


def extension(store: Store) -> SflowExtension:
    return cast(SflowExtension, store.extensions[_NAME])


class DatagramSource(Source):
    """A batch is the datagrams that have been made since the last."""

    def __init__(self, writer: Writer, arguments: Where, wake: Wake) -> None:
        self.writer, self._wake = writer, wake
        self._unread = deque[bytes](maxlen=_MOST_UNREAD)
        with writer.locked() as core:
            extension(core).streams.append(self)
            extension(core).follow()

    def add(self, datagrams: list[bytes]) -> None:
        self._unread += datagrams
        self._wake()

    def take(self) -> Any:
        return tuple(self._unread.popleft() for _ in range(len(self._unread))) or None

    def close(self) -> None:
        with self.writer.locked() as core:
            extension(core).streams.remove(self)
            extension(core).follow()


class SflowEditor(SingleEditor[Sflow]):
    def stage(self, draft: Draft) -> None:
        old, new = draft.before.single(_NAME), draft.state.single(_NAME)
        if new and new is not old:
            if new.netns != (old and old.netns):
                privilege.require("choose the namespace that sFlow is sent from", "netns")
            draft.router.reserve_samples()


EDITORS = {_NAME: SflowEditor}
EXTENSIONS = {_NAME: SflowExtension}
SOURCES = {_NAME: DatagramSource}
