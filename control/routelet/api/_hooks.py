"""The client's side of packet hooks: attaching, batches, and verdicts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, Self, SupportsBytes, Unpack, overload

from routelet._protocol import Backend
from routelet.api._packet_view import WORDS, PacketView
from routelet.model import InvalidError, NotFoundError, UnreachableError, _convert
from routelet.model._closing import Closing
from routelet.model._convert import IPAddress
from routelet.model._keywords import HeaderFields, RewriteFields, spelled_out
from routelet.model._report import FATES
from routelet.model._value import convert

_DROPPED, _RESUMED, _SENT, _REPLIED = map(FATES.index, ("dropped", "resumed", "sent", "replied"))


class HookPacket(PacketView):
    """A packet that waits for one verdict. It has the fields of a `Packet`, and `bytes()` gives all of it."""

    __slots__ = ("_batch",)

    def __init__(self, batch: "HookBatch", at: int) -> None:
        self._batch = batch
        self._data = batch._data
        self._words = batch._words
        self._at = at

    @property
    def iif(self) -> str:
        """The interface that it arrived on."""
        return self._batch._names.get(self._iif_id, "unknown")

    def drop(self) -> None:
        self._batch._decide(self._at, _DROPPED)

    def resume(self) -> None:
        """Lets it go on to the rule after the hook's."""
        self._batch._decide(self._at, _RESUMED)

    def mark(self, fwmark: int) -> None:
        """Resumes it with this `fwmark`."""
        self._batch._decide(self._at, _RESUMED, (convert("fwmark", _convert.u32, fwmark), 0, b"", b""))

    @spelled_out
    def rewrite(
        self,
        packet: SupportsBytes | bytes | None = None,
        *,
        fwmark: int | None = None,
        **fields: Unpack[RewriteFields],
    ) -> None:
        """Resumes it with these fields changed, or another IP packet in its place, with correct checksums."""
        mark = self.fwmark if fwmark is None else convert("fwmark", _convert.u32, fwmark)
        self._batch._decide(self._at, _RESUMED, (mark, 0, b"", self._rewritten(packet, fields)))

    @spelled_out
    def send(
        self,
        dev: str,
        packet: SupportsBytes | bytes | None = None,
        *,
        via: str | IPAddress | None = None,
        **fields: Unpack[RewriteFields],
    ) -> None:
        """Forwards it out of `dev`, past the remaining rules. It may be changed too, as by `rewrite`."""
        gateway = b"" if via is None else convert("via", _convert.address, via).packed
        oif = self._batch._id_of(dev)
        self._batch._decide(self._at, _SENT, (self.fwmark, oif, gateway, self._rewritten(packet, fields)))

    @spelled_out
    def reply(
        self,
        payload: SupportsBytes | bytes | None = None,
        *,
        packet: SupportsBytes | bytes | None = None,
        **fields: Unpack[HeaderFields],
    ) -> None:
        """Answers the sender in the name of the destination. The packet itself goes no further.

        The answer has the addresses and ports swapped, this `payload`, and any other fields that are given.
        In place of a payload it takes a whole `Packet`, or `packet=` anything that `bytes()` accepts.
        """
        self._batch._decide(self._at, _REPLIED, (0, 0, b"", self._answer(payload, packet, fields)))


class HookBatch(Sequence[HookPacket]):
    """Packets in their order of arrival. The verdicts go to the router once every packet has one.

    Its own verdicts are for the packets that have none yet. Any that has none when the next batch is read
    gets the rule's fallback.
    """

    def __init__(
        self, words: bytes, data: bytes, names: dict[int, str], submit: Callable[[Any], None]
    ) -> None:
        self._words, self._data = memoryview(words).cast("I"), data
        self._names, self._submit = names, submit
        self._undecided = len(self._words) // WORDS
        self._fates = bytearray(self._undecided)
        self._amendments: list[tuple[Any, ...]] = []

    def __len__(self) -> int:
        return len(self._fates)

    def __iter__(self) -> Iterator[HookPacket]:
        return map(HookPacket, repeat(self), range(0, len(self._words), WORDS))

    @overload
    def __getitem__(self, index: int) -> HookPacket: ...
    @overload
    def __getitem__(self, index: slice) -> list[HookPacket]: ...
    def __getitem__(self, index: int | slice) -> HookPacket | list[HookPacket]:
        at = range(0, len(self._words), WORDS)[index]
        return HookPacket(self, at) if isinstance(at, int) else [HookPacket(self, each) for each in at]

    def __repr__(self) -> str:
        return f"<HookBatch of {len(self)}, {self._undecided} undecided>"

    def drop(self) -> None:
        self._conclude(_DROPPED)

    def resume(self) -> None:
        self._conclude(_RESUMED)

    def mark(self, fwmark: int) -> None:
        for packet in self._waiting():
            packet.mark(fwmark)

    def send(self, dev: str, *, via: str | IPAddress | None = None) -> None:
        for packet in self._waiting():
            packet.send(dev, via=via)

    def _waiting(self) -> list[HookPacket]:
        return [packet for packet, fate in zip(self, self._fates, strict=True) if not fate]

    def _id_of(self, dev: str) -> int:
        for id, name in self._names.items():
            if name == dev:
                return id
        raise NotFoundError(f"there is no interface {dev}", "dev")

    def _decide(self, at: int, fate: int, amendment: tuple[Any, ...] | None = None) -> None:
        index = at // WORDS
        if self._fates[index]:
            raise InvalidError("this packet has its verdict already")
        if not self._undecided:
            raise InvalidError("this packet got the rule's fallback when its batch ended")
        self._fates[index] = fate
        if amendment:
            self._amendments.append((index, *amendment))
        self._undecided -= 1
        if not self._undecided:
            self._submit((bytes(self._fates), self._amendments))

    def _conclude(self, fate: int = 0) -> None:
        if self._undecided:
            self._undecided = 0
            self._fates = self._fates.replace(b"\0", bytes([fate]))
            self._submit((bytes(self._fates), self._amendments))


class Hook(Closing):
    """An attached hook. Iterating yields batches, until its `timeout` passes with no packet."""

    def __init__(self, backend: Backend, name: str, timeout: float | None, deadline: float) -> None:
        self.name = name
        self._timeout = None if timeout is None else convert("timeout", _convert.seconds, timeout)
        self._stream = backend.open("hook", {"name": name, "deadline": deadline})
        self._names: dict[int, str] = {}
        self._batch: HookBatch | None = None
        self._ahead: Any = None  # the batch that came back with the last one's verdicts

    def _submit(self, verdicts: Any) -> None:
        self._ahead = self._stream.exchange(verdicts, 0)

    def read(self, timeout: float | None = 0) -> HookBatch:
        """The next batch, after waiting up to `timeout` seconds. It is empty if no packet came."""
        if self._batch:
            self._batch._conclude()
        words, data, names = self._ahead or self._stream.exchange(None, timeout) or (b"", b"", None)
        if names:
            self._names = dict(names)
        self._batch, self._ahead = HookBatch(words, data, self._names, self._submit), None
        return self._batch

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> HookBatch:
        if batch := self.read(self._timeout):
            return batch
        raise StopIteration

    def close(self) -> None:
        """Detaches. The verdicts that were given stand, and all other packets get the rule's fallback."""
        try:
            with suppress(UnreachableError):
                if self._batch:
                    self._batch._conclude()
        finally:
            self._stream.close()
            self._ahead = None


class Hooks:
    """Where a client takes the packets that rules hand over."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def attach(self, name: str, *, timeout: float | None = None, deadline: float = 1) -> Hook:
        """Becomes the one client of the hook `name`, whether or not a rule names it yet.

        Iteration ends when `timeout` seconds pass with no packet. A packet that has no verdict `deadline`
        seconds after it arrived gets its rule's fallback.
        """
        return Hook(self._backend, name, timeout, deadline)
