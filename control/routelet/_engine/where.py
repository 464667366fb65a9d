"""Selects values by their fields."""

from collections.abc import Iterable
from ipaddress import ip_interface
from typing import Any, TypeVar

from routelet._protocol import Where
from routelet.model import Address, Neighbour, NotFoundError, Rule, _convert
from routelet.model._value import Converter, Value, convert, refuse_unknown

V = TypeVar("V", bound=Value)


def converted(cls: type[Value], where: Where, **extra: Converter) -> dict[str, Any]:
    """`where` with its values as `cls` would hold them. `extra` are further keywords that it may have."""
    own = cls._converters()
    refuse_unknown(where, own | extra)
    return {
        key: None if value is None else convert(key, extra[key], value) if key in extra else own[key](value)
        for key, value in where.items()
    }


def _agrees(value: Value, key: str, wanted: Any) -> bool:
    match value, key:
        case Rule(family=family), "family":
            return family in (wanted, None)
        case Address(address=address), "address":  # with no length given, any length will do
            return wanted in (address, ip_interface(address.ip))
        case (Address(address=address) | Neighbour(dst=address), "family"):
            return bool(_convert.FAMILIES[address.version] == wanted)
    return bool(getattr(value, key) == wanted)


def matching(values: Iterable[V], wanted: Where) -> list[V]:
    return [value for value in values if all(_agrees(value, *field) for field in wanted.items())]


def nothing_matches(what: str, wanted: Where) -> NotFoundError:
    given = ", ".join(
        f"{k} {value}" for k, value in wanted.items() if value is not None and value is not False
    )
    return NotFoundError(f"there is no {what} with {given}")
