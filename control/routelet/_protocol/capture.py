"""What a client may ask of a capture."""

from collections.abc import Iterable

from attrs import field, frozen
from attrs.converters import optional

from routelet.model import _convert
from routelet.model._value import Value, named

# Sets of the data plane's enum rl_direction.
DIRECTIONS = {"in": 1, "out": 2, "inout": 3, "drop": 4, "all": 7}


def _interfaces(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(_convert.device_name, names))


def _filter(value: str) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError(f"{value!r} is not an expression in tcpdump's syntax")
    return value


def _direction(value: str) -> str:
    return _convert.choice(value, DIRECTIONS)


@frozen(field_transformer=named, repr=False, kw_only=True)
class CaptureRequest(Value):
    interfaces: tuple[str, ...] = field(default=(), converter=_interfaces)
    filter: str | None = field(default=None, converter=optional(_filter))
    direction: str = field(default="inout", converter=_direction)
    sample: int = field(default=1, converter=_convert.nonzero_u32)
    snaplen: int | None = field(default=None, converter=optional(_convert.u32))  # 0 is none, as in tcpdump
    count: int | None = field(default=None, converter=optional(_convert.nonzero_u32))
    duration: float | None = field(default=None, converter=optional(_convert.seconds))
