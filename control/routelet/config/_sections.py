"""The sections that set up the daemon: `[kernel]`, `[fpm]` and `[api]`."""

import os

from attrs import field, frozen
from attrs.converters import optional

from routelet._protocol.wire import DEFAULT_SOCKET
from routelet.model import _convert
from routelet.model._value import Value, named

_MAX_SOCKET_PATH = 107  # sockaddr_un, less the terminator
_MAX_HOLD_TIME = 86_400


@frozen(field_transformer=named, repr=False, kw_only=True)
class Kernel(Value):
    """With `twins`, each interface has a TAP in `netns`, where up to `export_limit` routes are copied."""

    twins: bool = field(default=False, converter=_convert.flag)
    netns: str | None = field(default=None, converter=optional(_convert.name))
    export_limit: int = field(default=10_000, converter=_convert.u32)


def _listen(value: str) -> str:
    host, _, port = _convert.text(value).strip().rpartition(":")
    if not host or not port.isdecimal() or (":" in host) != (host[0] + host[-1] == "[]"):
        raise ValueError(f"{value!r} is not an address and a port, such as 127.0.0.1:2620 or [::1]:2620")
    address = _convert.address("127.0.0.1" if host == "localhost" else host.strip("[]"))
    if not address.is_loopback:
        raise ValueError(f"{address} is not a loopback address, and FPM has no authentication; use 127.0.0.1")
    number = _convert.integer(port, 0, 0xFFFF)
    return f"{address}:{number}" if address.version == 4 else f"[{address}]:{number}"


def _hold_time(value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= _MAX_HOLD_TIME:
        raise ValueError(f"{value!r} is not a number of seconds between 0 and {_MAX_HOLD_TIME}")
    return value


@frozen(field_transformer=named, repr=False, kw_only=True)
class Fpm(Value):
    """Where zebra connects, and for how many seconds routes that a new zebra has not repeated are kept.

    With `acknowledge`, zebra is told of each route whether it was installed.
    """

    listen: str = field(default="127.0.0.1:2620", converter=_listen)
    hold_time: float = field(default=120, converter=_hold_time)
    acknowledge: bool = field(default=False, converter=_convert.flag)

    @property
    def host(self) -> str:
        return self.listen.rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int(self.listen.rpartition(":")[2])


def _socket(value: str) -> str:
    if not 0 < len(os.fsencode(_convert.text(value))) <= _MAX_SOCKET_PATH or not value.isprintable():
        raise ValueError(f"{value!r} is not a path of 1 to {_MAX_SOCKET_PATH} bytes")
    return value


@frozen(field_transformer=named, repr=False, kw_only=True)
class Api(Value):
    """The API's Unix socket, and the group whose members may use it besides the daemon's own user."""

    socket: str = field(default=DEFAULT_SOCKET, converter=_socket)
    group: str | None = field(default=None, converter=optional(_convert.name))
