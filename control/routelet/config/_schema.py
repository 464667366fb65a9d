"""The configuration's JSON Schema, for editors and linters. It is derived from the values' converters."""

import inspect
from typing import Any

import attrs

from routelet._protocol import KINDS
from routelet.config._config import LISTED, NAMED, SETTINGS, SINGLE, VERSION, keys_of
from routelet.model import Firewall, Neighbour, NextHop, Route, _convert, _names
from routelet.model._route import REPORTED_TYPES
from routelet.model._value import Converter, Value, plain

Schema = dict[str, Any]


def schema() -> Schema:
    """It judges each key alone. How keys and objects fit together is for `config check` to say."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",  # the newest that TOML's editors all read
        "title": "routelet's configuration",
        "type": "object",
        "properties": {
            "version": {"const": VERSION},
            **{section: _object(cls) for section, cls in SETTINGS.items()},
            **{kind: _named(kind) for kind in NAMED},
            **{kind: {"type": "array", "items": _object(KINDS[kind].cls)} for kind in LISTED},
            **{kind: _object(KINDS[kind].cls) for kind in SINGLE},
        },
        "required": ["version"],
        "additionalProperties": False,
    }


def _named(kind: str) -> Schema:
    cls = KINDS[kind].cls
    named = {
        "type": "object",
        "propertyNames": _convert.wanted(keys_of(cls)["name"]),
        "additionalProperties": _object(cls, "name"),
    }
    if kind == "tables":
        named["patternProperties"] = {f"^([0-9]+|{'|'.join(_names.TABLES)})$": _object(cls, "id")}
    return named


def _object(cls: type[Value], implied: str | None = None) -> Schema:
    """`implied` is the key that the heading gives."""
    properties = {key: _key(key, converter) for key, converter in keys_of(cls).items()}
    required = []
    for field in attrs.fields(cls):
        if field.default is attrs.NOTHING:
            required += [field.name] * (field.name != implied)
        elif field.name in properties and field.default not in (None, ()):
            properties[field.name]["default"] = plain(field.default)
    # A router reports these two in states that a file cannot ask for.
    if cls is Neighbour:
        required.append("lladdr")
    elif cls is Firewall:
        properties["ruleset"] = {"type": "string"}
    elif cls is Route:
        properties["type"]["enum"] = [
            kind for kind in properties["type"]["enum"] if kind not in REPORTED_TYPES
        ]
    return {
        "description": inspect.getdoc(cls),
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _key(key: str, converter: Converter) -> Schema:
    wanted = _convert.wanted(converter)
    if key == "nexthops":
        wanted["items"] = _object(NextHop)
    elif wanted.get("type") == "array":
        wanted["items"] = _convert.wanted(lambda item: converter([item]))
    return wanted
