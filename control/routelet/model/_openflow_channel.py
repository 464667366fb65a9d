"""The `[openflow]` section, which says how controllers reach the switch, and what is reported of them."""

import os
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from attrs import field, frozen
from attrs.converters import optional

from routelet.model import _convert
from routelet.model._convert import MAX_SOCKET_PATH, IPAddress
from routelet.model._errors import InvalidError
from routelet.model._value import Report, Value, named

_PORT = 6653
_MOST_CONTROLLERS = 8
TLS_FILES = ("certificate", "private_key", "ca_cert")


class Endpoint(NamedTuple):
    """An address taken apart. A Unix socket has a `path`, and the others a `host` and a `port`."""

    scheme: str
    path: str = ""
    host: IPAddress | None = None
    port: int = 0

    @classmethod
    def parse(cls, text: str) -> "Endpoint":
        scheme, _, rest = _convert.text(text).strip().partition(":")
        if scheme == "unix":
            if len(os.fsencode(path := _file(rest))) > MAX_SOCKET_PATH:
                raise ValueError(f"{path!r} is longer than a socket's {MAX_SOCKET_PATH} bytes")
            return cls(scheme, path)
        parts = re.fullmatch(r"(?:\[(.*)\]|([^:]+))(?::([^:]*))?", rest)
        if scheme not in ("tcp", "ssl") or not parts:
            raise ValueError(
                f"{text!r} is not unix:PATH, tcp:ADDRESS[:PORT] or ssl:ADDRESS[:PORT], "
                "with brackets around an IPv6 address"
            )
        host = parts[1] or parts[2]
        port = _PORT if parts[3] is None else _convert.nonzero_u16(parts[3])
        return cls(scheme, "", _convert.address("127.0.0.1" if host == "localhost" else host), port)

    def __str__(self) -> str:
        if self.host is None:
            return f"unix:{self.path}"
        return f"{self.scheme}:{_convert.endpoint_text(self.host, self.port)}"


def _file(value: str | os.PathLike[str]) -> str:
    if not (path := _convert.path(value)).startswith("/") or not path.isprintable():
        raise ValueError(f"{path!r} is not an absolute path")
    return path


def _listen(value: str) -> str:
    endpoint = Endpoint.parse(value)
    if endpoint.scheme == "tcp" and endpoint.host and not endpoint.host.is_loopback:
        raise ValueError(
            f"{endpoint.host} is not a loopback address, and plain TCP would let anyone program the switch; "
            "use ssl: or 127.0.0.1"
        )
    return str(endpoint)


def _controller(value: Any) -> str:
    if (endpoint := Endpoint.parse(value)).host:
        _convert.unicast(endpoint.host)
    return str(endpoint)


def _controllers(values: Iterable[str]) -> tuple[str, ...]:
    controllers = tuple(dict.fromkeys(map(_controller, _convert.several(values))))
    if len(controllers) > _MOST_CONTROLLERS:
        raise ValueError(f"takes at most {_MOST_CONTROLLERS} addresses")
    return controllers


def _datapath_id(value: int | str) -> int:
    return _convert.integer(value, 1, (1 << 64) - 1)


def _fail_mode(value: str) -> str:
    return _convert.choice(value, ("standalone", "secure"))


def _inactivity_probe(value: float) -> float:
    return _convert.real(value, 0.1, 3600, "a number of seconds")


@frozen(field_transformer=named, repr=False, kw_only=True)
class OpenFlow(Value):
    """The switch connects to `controllers`, which know it as `datapath_id`, and takes calls at `listen`.

    `ssl:` shows `certificate`, and wants one that `ca_cert` has signed. A controller that has been silent for
    `inactivity_probe` seconds is sent an echo request. `fail_mode` applies while none is connected.
    """

    controllers: tuple[str, ...] = field(default=(), converter=_controllers)
    listen: str | None = field(default=None, converter=optional(_listen))
    datapath_id: int | None = field(default=None, converter=optional(_datapath_id))
    fail_mode: str = field(default="standalone", converter=_fail_mode)
    inactivity_probe: float = field(default=5, converter=_inactivity_probe)
    certificate: str | None = field(default=None, converter=optional(_file))
    private_key: str | None = field(default=None, converter=optional(_file))
    ca_cert: str | None = field(default=None, converter=optional(_file))
    netns: str | None = field(default=None, converter=optional(_convert.name))
    owner: str | None = field(default=None, converter=optional(_convert.name))

    def __attrs_post_init__(self) -> None:
        if self.controllers and not self.datapath_id:
            raise InvalidError("is required with controllers, which tell switches apart by it", "datapath_id")
        if self.listen in self.controllers:
            raise InvalidError(f"{self.listen} is where this switch itself listens", "controllers")
        for key in TLS_FILES if self._uses_tls else ():
            if not getattr(self, key):
                raise InvalidError("is required with an ssl: address", key)

    @property
    def _addresses(self) -> tuple[str, ...]:
        return (*self.controllers, self.listen) if self.listen else self.controllers

    @property
    def _uses_tls(self) -> bool:
        return any(address.startswith("ssl:") for address in self._addresses)


@frozen(repr=False, kw_only=True)
class ControllerStatus(Report):
    """One of `controllers`, or if `passive` all those that have called `listen`.

    `role` is `master`, `equal` or `slave`: the highest of those connected. The counts are since the address
    was set.
    """

    address: str
    passive: bool
    connected: int  # the connections that are open
    role: str | None
    connections: int  # that have been made
    received: int  # messages
    refused: int  # of those, the ones that got an error
    packet_ins: int
    lost_packet_ins: int  # because it read too slowly
    error: str | None  # why the last attempt failed or the last connection ended, until a controller is back


@frozen(repr=False, kw_only=True)
class OpenFlowStatus(Report):
    """The switch is `standalone` while that is its `fail_mode` and none of its `controllers` is connected."""

    standalone: bool
    controllers: tuple[ControllerStatus, ...]
