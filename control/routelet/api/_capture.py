"""A running capture, and the frames that it gives."""

import os
import struct
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from ipaddress import IPv4Address
from pathlib import Path
from typing import IO, Self

from attrs import frozen

from routelet._formats import pcapng
from routelet._protocol import Backend
from routelet._protocol.capture import DIRECTIONS, CaptureRequest
from routelet.model import InvalidError, MachineError, UnreachableError, _convert
from routelet.model._closing import Closing
from routelet.model._tags import split_tags
from routelet.model._value import Report, convert
from routelet.packet import Packet

File = str | os.PathLike[str] | IO[bytes]

_TURN = 0.2  # the seconds that a reader waits before it lets another thread close the capture
_RECORD = struct.Struct("=IHHQHBB4x")  # the data plane's struct rl_captured
_DIRECTION_NAMES = {bits: name for name, bits in DIRECTIONS.items()}
_FLAGS: dict[str, pcapng.Direction] = {"in": "in", "out": "out"}
_ARP, _IP = b"\x08\x06", (b"\x08\x00", b"\x86\xdd")


@frozen(repr=False, kw_only=True)
class CapturedFrame(Report):
    """`direction` is `in`, `out` or `drop`. A drop has a `reason`, and the `dev` that it came by.

    `time_ns` counts from 1970, or from a virtual lab's start. `length` is that before `snaplen` cut `data`.
    """

    time_ns: int
    dev: str
    direction: str
    reason: str | None
    length: int
    data: bytes

    def _content(self) -> bytes:
        """From the EtherType on."""
        return split_tags(self.data)[0][12:]

    @property
    def packet(self) -> Packet | None:
        """The IP packet in it, if there is one."""
        content = self._content()
        with suppress(InvalidError):
            return Packet.parse(content[2:]) if content[:2] in _IP else None
        return None

    def __bytes__(self) -> bytes:
        return self.data

    def __str__(self) -> str:
        moment = datetime.fromtimestamp(self.time_ns // 1_000_000_000, UTC)
        clock = f"{moment:%H:%M:%S}.{self.time_ns // 1000 % 1_000_000:06}"
        place = f"{self.dev} {self.direction}" + (f" {self.reason}" if self.reason else "")
        tags = "".join(f"{tag} " for tag in split_tags(self.data)[1])
        return f"{clock} {place}: {tags}{self._summary()}, {self.length} bytes"

    def _summary(self) -> str:
        content = self._content()
        if packet := self.packet:
            src, dst = (
                f"{address}" if port is None else f"{address}.{port}"
                for address, port in ((packet.src, packet.sport), (packet.dst, packet.dport))
            )
            more = "" if packet.icmp_type is None else f" type {packet.icmp_type} code {packet.icmp_code}"
            later_fragment = packet.dst.version == 4 and int.from_bytes(content[8:10]) & 0x1FFF
            if packet.ipproto == "esp" and len(packet.payload) >= 8 and not later_fragment:
                more = f" spi 0x{packet.payload[:4].hex()} seq {int.from_bytes(packet.payload[4:8])}"
            return f"{src} > {dst} {packet.ipproto}{more} ttl {packet.ttl}"
        if content[:2] == _ARP and len(content) >= 30:
            sender, target = IPv4Address(content[16:20]), IPv4Address(content[26:30])
            if content[9] == 1:
                return f"arp who-has {target} tell {sender}"
            return f"arp {sender} is-at {content[10:16].hex(':')}"
        return f"{self.data[6:12].hex(':')} > {self.data[:6].hex(':')} ethertype 0x{content[:2].hex()}"


def create(path: str | os.PathLike[str]) -> IO[bytes]:
    try:
        return Path(convert("file", _convert.path, path)).open("wb")
    except OSError as error:
        raise MachineError(f"cannot write {path}: {error.strerror}", "file") from None


class Capture(Closing):
    """Get one from `Router.capture`. Iterating yields each frame as it comes, until a limit is reached.

    Frames wait in the router until they are read. `captured` counts those that have been, and `lost` those
    for which the router had no room.
    """

    def __init__(self, backend: Backend, request: CaptureRequest, file: File | None) -> None:
        self.captured = self.lost = 0
        self._count = request.count
        self._frames: deque[CapturedFrame] = deque()
        self._reading, self._closing = threading.RLock(), False
        with ExitStack() as stack:
            # The file comes second, so that a refused capture overwrites nothing.
            self._stream = backend.open("capture", request.to_dict())
            stack.callback(self._stream.close)
            self._epoch, self._reasons, names = self._stream.exchange(None, None)
            self._names: dict[int, str] = dict(names)
            if isinstance(file, str | os.PathLike):
                file = stack.enter_context(create(file))
            self._file = file
            if file:
                self._writer = pcapng.Writer(file, request.interfaces or self._names.values())
                file.flush()
            self._resources = stack.pop_all()

    def _unpack(self, records: bytes) -> Iterator[CapturedFrame]:
        at = 0
        while at < len(records) and self.captured != self._count:
            size, kept, length, time, interface, direction, reason = _RECORD.unpack_from(records, at)
            self.captured += 1
            yield CapturedFrame(
                time_ns=time + self._epoch,
                dev=self._names.get(interface, "unknown"),
                direction=_DIRECTION_NAMES[direction],
                reason=self._reasons[reason] or None,
                length=length,
                data=records[at + _RECORD.size : at + _RECORD.size + kept],
            )
            at += size

    def _write(self, file: IO[bytes], frames: list[CapturedFrame]) -> None:
        for frame in frames:
            self._writer.write(
                frame.data,
                time_ns=frame.time_ns,
                interface=frame.dev,
                direction=_FLAGS.get(frame.direction),
                length=frame.length,
                comment=frame.reason and f"drop: {frame.reason}",
            )
        file.flush()

    def _fetch(self, timeout: float | None) -> list[CapturedFrame]:
        with self._reading:
            batch = None if self.ended else self._stream.exchange(self._closing or None, timeout)
            if batch is None:
                return []
            records, self.lost, names, last = batch
            self._names.update(names or ())
            frames = [*self._unpack(records)]
            if self._file:
                self._write(self._file, frames)
            if last or self.captured == self._count:
                self._stream.close()
            return frames

    @property
    def ended(self) -> bool:
        """Whether the router has no more frames to give."""
        return self._stream.closed

    def read(self, timeout: float | None = 0) -> list[CapturedFrame]:
        """The next frames, after waiting up to `timeout` seconds for the first."""
        frames = [*self._frames] or self._fetch(timeout)
        self._frames.clear()
        return frames

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> CapturedFrame:
        turn = _TURN if self._epoch else None  # a virtual lab's wait fails if nothing more can come
        while not self._frames and not self.ended:
            self._frames += self._fetch(turn)
        if not self._frames:
            raise StopIteration
        return self._frames.popleft()

    def wait(self) -> None:
        """Writes frames to the file until a limit is reached."""
        deque(self, maxlen=0)

    def close(self) -> None:
        """Stops it. The frames that were still waiting go to the file or, with no file, can still be read."""
        self._closing = True
        with self._reading, self._resources, suppress(UnreachableError):
            while frames := self._fetch(0):
                self._frames += [] if self._file else frames
