"""The sections that set up the daemon: `[kernel]`, `[fpm]`, `[api]` and `[metrics]`."""

import os
import re
from collections.abc import Iterable
from typing import Any, cast

from attrs import field, frozen
from attrs.converters import optional

from routelet._protocol.wire import DEFAULT_SOCKET
from routelet.model import InvalidError, _convert
from routelet.model._convert import MAX_SOCKET_PATH
from routelet.model._value import Value, named

_MAX_HOLD_TIME = 86_400
_LISTEN = r"([^:]+|\[.*:.*\]):[0-9]+"


def _devices(values: Iterable[str]) -> tuple[str, ...]:
    return tuple(_convert.device_name(cast(Any, value)) for value in _convert.several(values))


@frozen(field_transformer=named, repr=False, kw_only=True)
class Kernel(Value):
    """With `twins`, each interface has a TAP in `netns`, where up to `export_limit` routes are copied.

    Transit may leave by the kernel's own `devices`, as it may by its tunnels. Any other is for management.
    """

    twins: bool = field(default=False, converter=_convert.flag)
    netns: str | None = field(default=None, converter=optional(_convert.name))
    export_limit: int = field(default=10_000, converter=_convert.u32)
    devices: tuple[str, ...] = field(default=(), converter=_devices)

    def __attrs_post_init__(self) -> None:
        if self.devices and not self.twins:
            raise InvalidError(
                "needs twins = true, since the kernel gets its packets through them", "devices"
            )


def _listen(value: str, example: int) -> str:
    if lone_port := re.fullmatch(":?([0-9]{1,5})", str(value)):
        example = int(lone_port[1])
    what = f'an address and a port, such as "127.0.0.1:{example}" or "[::1]:{example}"'
    written = _convert.matching(value.strip() if isinstance(value, str) else value, _LISTEN, what)
    host, _, port = written.rpartition(":")
    address = _convert.address("127.0.0.1" if host == "localhost" else host.strip("[]"))
    return _convert.endpoint_text(address, _convert.u16(port))


def split_listen(listen: str) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    return host.strip("[]"), int(port)


def _fpm_listen(value: str) -> str:
    listen = _listen(value, 2620)
    if not (address := _convert.address(split_listen(listen)[0])).is_loopback:
        raise ValueError(f"{address} is not a loopback address, and FPM has no authentication; use 127.0.0.1")
    return listen


def _hold_time(value: float) -> float:
    return _convert.real(value, 0, _MAX_HOLD_TIME, "a number of seconds")


@frozen(field_transformer=named, repr=False, kw_only=True)
class Fpm(Value):
    """Where zebra connects, and for how many seconds routes that a new zebra has not repeated are kept.

    With `acknowledge`, zebra is told of each route whether it was installed.
    """

    listen: str = field(default="127.0.0.1:2620", converter=_fpm_listen)
    hold_time: float = field(default=120, converter=_hold_time)
    acknowledge: bool = field(default=False, converter=_convert.flag)

    @property
    def _host(self) -> str:
        return split_listen(self.listen)[0]

    @property
    def _port(self) -> int:
        return split_listen(self.listen)[1]


def _socket(value: str) -> str:
    if not 0 < len(os.fsencode(_convert.text(value))) <= MAX_SOCKET_PATH or not value.isprintable():
        raise ValueError(f"{value!r} is not a path of 1 to {MAX_SOCKET_PATH} bytes")
    return value


@frozen(field_transformer=named, repr=False, kw_only=True)
class Api(Value):
    """The API's Unix socket, and the group whose members may use it besides the daemon's own user."""

    socket: str = field(default=DEFAULT_SOCKET, converter=_socket)
    group: str | None = field(default=None, converter=optional(_convert.name))


def _metrics_listen(value: str) -> str:
    return _listen(value, 9820)


@frozen(field_transformer=named, repr=False, kw_only=True)
class Metrics(Value):
    """With `listen`, Prometheus's metrics are served there, in `netns` or else the daemon's own namespace."""

    listen: str | None = field(default=None, converter=optional(_metrics_listen))
    netns: str | None = field(default=None, converter=optional(_convert.name))

    def __attrs_post_init__(self) -> None:
        if self.netns and not self.listen:
            raise InvalidError("is required with a netns", "listen")
