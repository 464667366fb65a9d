"""Tells zebra which routes are forwarding, by echoing each add with a flag, in a frame of its own."""

import struct
from collections.abc import Hashable, Mapping, Sequence

from routelet._engine.fpm import Decoded
from routelet._engine.path import Path, Target
from routelet._protocol.batch import RECORD

_OFFLOADED, _OFFLOAD_FAILED = 0x4000, 0x2000_0000  # RTM_F_*
_FRAME_HEADER = struct.Struct("!BBH")  # version, netlink, length
_WORD = struct.Struct("=I")
_FLAGS_AT = 24  # of rtm_flags in a message, whose first word is its length


class Acknowledgements:
    """Those of one connection. A route that the kernel forwards by has succeeded too."""

    def __init__(self, has_slow_path: bool) -> None:
        self._has_slow_path = has_slow_path
        # By table and prefix: the failed routes that a redefinition of their next-hop id may yet bring up.
        self._waiting: dict[Hashable, tuple[Hashable, bytes]] = {}

    def answer(
        self, data: bytes, decoded: Decoded, targets: Sequence[Target], redefined: Mapping[Hashable, Path]
    ) -> bytes:
        """The frames that answer `data`, once `targets` and `redefined` have been committed."""
        frames = []
        places = zip(RECORD.iter_unpack(decoded.records), _WORD.iter_unpack(decoded.offsets), strict=True)
        for (*prefix, index), (offset,) in places:
            route, target = decoded.routes[index], targets[index]
            key = (route.table, route.source, route.tos, *prefix)
            self._waiting.pop(key, None)
            if route.installs:
                message = data[offset : offset + _WORD.unpack_from(data, offset)[0]]
                frames.append(_echo(message, _OFFLOADED if self._forwards(target.path) else _OFFLOAD_FAILED))
                if target.shared and not self._forwards(target.path):
                    self._waiting[key] = target.shared, message
        for waiter, (shared, message) in [*self._waiting.items()] if redefined else ():
            if self._forwards(redefined.get(shared)):
                frames.append(_echo(message, _OFFLOADED))
                del self._waiting[waiter]
        return b"".join(frames)

    def _forwards(self, path: Path | None) -> bool:
        if path is None or path.type == "management":
            return False
        return self._has_slow_path or path.type not in ("kernel", "unresolved")


def _echo(message: bytes, flag: int) -> bytearray:
    frame = bytearray(_FRAME_HEADER.pack(1, 1, _FRAME_HEADER.size + len(message)) + message)
    _WORD.pack_into(frame, _FRAME_HEADER.size + _FLAGS_AT, _WORD.unpack_from(message, _FLAGS_AT)[0] | flag)
    return frame
