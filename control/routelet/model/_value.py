"""What every value shares: conversion that names its field, plain dictionaries, and a short repr."""

import difflib
import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, ClassVar, Self

import attrs

from routelet.model._errors import InvalidError

Converter = Callable[[Any], Any]

# Words of `ip` and of other routers, whose spelling gives no hint of our key.
_MISNOMERS = {
    "lookup": "table", "from": "src", "to": "dst", "pref": "priority", "not": "invert", "gateway": "via",
    "gw": "via", "interface": "dev", "dscp": "tos", "vni": "id", "bond": "master",
}  # fmt: skip


def convert(field: str, converter: Converter, value: Any) -> Any:
    try:
        return converter(value)
    except InvalidError as error:
        raise error._under(field) from None
    except ValueError as error:
        raise InvalidError(str(error), field) from None


def named(_: type, fields: "list[attrs.Attribute[Any]]") -> "list[attrs.Attribute[Any]]":
    """An attrs field transformer that makes each converter's error name its field."""
    return [
        field.evolve(converter=functools.partial(convert, field.name, field.converter))
        if callable(field.converter)
        else field
        for field in fields
    ]


def refuse_unknown(keys: Iterable[str], known: Collection[str]) -> None:
    for key in keys:
        if key not in known:
            meant = _MISNOMERS.get(key, "")
            nearest = [meant] if meant in known else difflib.get_close_matches(str(key), known, n=1)
            hint = f"did you mean {nearest[0]}?" if nearest else f"the keys are {', '.join(known)}"
            raise InvalidError(f"unknown key; {hint}", str(key))


def plain(value: object, *, complete: bool = False) -> Any:
    """`value` as JSON and TOML can hold it. If `complete`, values have all their fields, which suits JSON."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Value):
        return plain(value._complete(), complete=True) if complete else value.to_dict()
    if isinstance(value, tuple | list):
        return [plain(item, complete=complete) for item in value]
    if isinstance(value, Mapping):
        return {key: plain(item, complete=complete) for key, item in value.items()}
    return value.hex() if isinstance(value, bytes) else str(value)


class Value:
    """The base of routelet's frozen values."""

    __slots__ = ()
    __attrs_attrs__: ClassVar[Any]
    _SHORTHANDS: ClassVar[Mapping[str, Converter]] = {}  # keywords that stand for a field
    _DERIVED: ClassVar[tuple[str, ...]] = ()  # properties that are reported beside the fields

    @classmethod
    @functools.cache
    def _converters(cls) -> dict[str, Converter]:
        """Every keyword that the class takes, with what converts it."""
        fields = {field.name: field.converter or (lambda value: value) for field in attrs.fields(cls)}
        return fields | {key: functools.partial(convert, key, how) for key, how in cls._SHORTHANDS.items()}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """The value with these fields. An unknown or missing one is an `InvalidError`."""
        refuse_unknown(fields, cls._converters())
        for field in cls.__attrs_attrs__:
            if field.default is attrs.NOTHING and field.name not in fields:
                raise InvalidError("is required", field.name)
        return cls(**fields)

    def to_dict(self) -> dict[str, Any]:
        """The fields that are not at their defaults, as JSON and TOML can hold them."""
        return {key: plain(value) for key, value in self._given().items()}

    def _given(self) -> dict[str, Any]:
        return {
            field.name: value
            for field in self.__attrs_attrs__
            if (value := getattr(self, field.name)) != field.default
        }

    def _reported(self, **changes: object) -> Self:
        """A copy with other counts, say, or another owner. It skips the converters and the checks."""
        copy = object.__new__(type(self))
        for field in self.__attrs_attrs__:
            name = field.name
            object.__setattr__(copy, name, changes[name] if name in changes else getattr(self, name))
        return copy

    def _sent(self) -> dict[str, Any]:
        """What the API socket carries, for `from_dict` to take."""
        return self._given()

    def _complete(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in (*attrs.fields_dict(type(self)), *self._DERIVED)}

    def __repr__(self) -> str:
        def show(value: object) -> str:
            if isinstance(value, tuple):
                return f"[{', '.join(map(show, value))}]"
            return repr(value if isinstance(value, Value | bytes) else plain(value))

        return f"{type(self).__name__}({', '.join(f'{k}={show(v)}' for k, v in self._given().items())})"


class Report(Value):
    """A value that routelet gives and never takes."""

    __slots__ = ()

    def to_dict(self) -> dict[str, Any]:
        """Every field, the derived ones too, as `--json` prints it."""
        return {key: plain(value, complete=True) for key, value in self._complete().items()}
