"""A load for a null device: the block of memory that dataplane/testing/traffic/load.h describes."""

import functools
import mmap
import operator
import os
import struct
import time
from collections.abc import Sequence
from typing import NamedTuple

from routelet.model import RouterError

_QUEUE = struct.Struct("<4QI28x")
_QUEUES = 2
_FRAME_SIZE, _CHUNK, _MOST_CHUNKS = 64, 16, 3
_SETTINGS = struct.Struct(f"<{_FRAME_SIZE}sIBB")
_CHECKS = struct.Struct("<BBB?54x")
_CHECKS_AT = _QUEUES * _QUEUE.size + _SETTINGS.size
_WARM_UP, _PATIENCE = 0.05, 30  # seconds


class Counts(NamedTuple):
    offered: int
    transmitted: int
    checked: int
    faulty: int


def pack(frames: Sequence[bytes]) -> bytes:
    """The block for these frames, which must differ only within a span of three chunks."""
    heads = [frame[:_FRAME_SIZE].ljust(_FRAME_SIZE, b"\0") for frame in frames]
    first = int.from_bytes(heads[0])
    varying = functools.reduce(operator.or_, (int.from_bytes(head) ^ first for head in heads))
    differences = varying.to_bytes(_FRAME_SIZE)
    chunks = max(1, -(-len(differences.strip(b"\0")) // _CHUNK))
    if chunks > _MOST_CHUNKS:
        raise ValueError("the frames differ in too many places")
    size = chunks * _CHUNK
    offset = min(_FRAME_SIZE - len(differences.lstrip(b"\0")), _FRAME_SIZE - size)
    queues = (_QUEUE.pack(0, 0, 0, 0, number * len(frames) // _QUEUES) for number in range(_QUEUES))
    records = (
        head[offset : offset + size] + len(frame).to_bytes(2, "little")
        for head, frame in zip(heads, frames, strict=True)
    )
    settings = _SETTINGS.pack(heads[0], len(frames), offset, chunks)
    return b"".join([*queues, settings, bytes(_CHECKS.size), *records])


class Load:
    """Other processes can map it from `path`."""

    def __init__(self, block: bytes) -> None:
        self._file = os.fdopen(os.memfd_create("load"), "wb")
        self._file.write(block)
        self._file.flush()
        self.path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"
        self.memory = mmap.mmap(self._file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE)

    def expect(self, *, ttl: int, hop_limit: int = 0, next_hop_bits: int = 0, thorough: bool = False) -> None:
        _CHECKS.pack_into(self.memory, _CHECKS_AT, ttl, hop_limit or ttl, next_hop_bits, thorough)

    def counts(self) -> Counts:
        queues = _QUEUE.iter_unpack(self.memory[: _QUEUES * _QUEUE.size])
        return Counts(*map(sum, zip(*(queue[:4] for queue in queues), strict=True)))

    def measure(self, seconds: float) -> float:
        """Millions of packets a second that came out, forwarded properly."""
        deadline = time.monotonic() + _PATIENCE
        while not self.counts().transmitted:
            if time.monotonic() > deadline:
                raise RouterError(f"no frame came out within {_PATIENCE} s")
            time.sleep(_WARM_UP)
        time.sleep(_WARM_UP)
        start, before = time.perf_counter(), self.counts()
        time.sleep(seconds)
        end, after = time.perf_counter(), self.counts()
        if faulty := after.faulty - before.faulty:
            raise RouterError(f"{faulty} frames came out with a wrong TTL, checksum or next hop")
        return (after.transmitted - before.transmitted) / (end - start) / 1e6

    def close(self) -> None:
        self.memory.close()
        self._file.close()
