"""From a file to a `Config`, refusing whatever is not understood."""

import os
from collections.abc import Collection
from typing import Any

from routelet._formats.files import read_text
from routelet._protocol import KINDS
from routelet.config._config import LISTED, NAMED, REPORTED, SETTINGS, SINGLE, VERSION, Config, keys_of
from routelet.config._ruleset import bundle, refuse_unbundled
from routelet.config._source import Keys, Source
from routelet.model import Firewall, InvalidError, NextHop, _names
from routelet.model._value import Value, refuse_unknown


def load(file: str | os.PathLike[str]) -> Config:
    """Reads a configuration file. A `ConfigError` gives the line and the key at fault."""
    name, text = read_text(file)
    return _config(bundle(text, name))


def loads(text: str, *, name: str = "configuration") -> Config:
    """Reads a configuration from its text. Errors call it `name`."""
    return _config(Source(name, text))


def _config(source: Source) -> Config:
    document = source.parse()
    _check_version(source, document)
    refuse_unbundled(source, document)
    _check_keys(source, (), document, ["version", *SETTINGS, *NAMED, *LISTED, *SINGLE])
    sections: dict[str, Any] = {}
    for section, body in document.items():
        if section in SETTINGS:
            sections[section] = _value(source, (section,), SETTINGS[section], body)
        elif section in NAMED:
            sections[section] = _named(source, section, body)
        elif section in LISTED:
            sections[section] = _listed(source, section, body)
        elif section in SINGLE:
            sections[section] = (_value(source, (section,), KINDS[section].cls, body),)
    config = Config(source=source, **sections)
    _check_namespaces(config)
    return config


def _check_namespaces(config: Config) -> None:
    places: list[Keys] = [("kernel",)] if config.kernel.netns else []
    places += [("vrfs", vrf.name) for vrf in config.vrfs if vrf.netns]
    if places and not config.kernel.twins:
        raise config._source.error(
            [*places[0], "netns"], "is for twins; set kernel.twins = true, or remove it"
        )


def _check_version(source: Source, document: dict[str, Any]) -> None:
    version = document.get("version")
    if version is None:
        raise source.error(["version"], f"is required; begin the file with `version = {VERSION}`")
    if type(version) is int and version > VERSION:
        raise source.error(["version"], f"{version} needs a newer routelet; this one reads version {VERSION}")
    if type(version) is not int or version != VERSION:
        raise source.error(["version"], f"{version!r} is not a version; write `version = {VERSION}`")


def _check_keys(source: Source, keys: Keys, body: dict[str, Any], known: Collection[str]) -> None:
    try:
        refuse_unknown(body, known)
    except InvalidError as error:
        raise source.error([*keys, str(error.field)], error.message) from None


def _named(source: Source, kind: str, body: object) -> tuple[Value, ...]:
    if not isinstance(body, dict):
        raise source.error([kind], f"write each one under a heading [{kind}.NAME]")
    values = []
    for name, fields in body.items():
        if not isinstance(fields, dict):
            raise source.error([kind, name], f"belongs under a heading [{kind}.NAME]")
        for key in fields:
            if isinstance(fields[key], dict) and key.isdecimal():
                raise source.error(
                    [kind, name, key], f'a name with a dot needs quotes: [{kind}."{name}.{key}"]'
                )
        implied: dict[str, Any] = {"name": name}
        if kind == "tables" and name.isdecimal():
            implied = {"id": int(name)}
        elif kind == "tables" and name in _names.TABLES:
            implied["id"] = _names.TABLES[name]
        for key in implied.keys() & fields.keys():
            if fields[key] != implied[key]:
                raise source.error([kind, name, key], f"the heading makes it {implied[key]}")
        values.append(_value(source, (kind, name), KINDS[kind].cls, fields | implied))
    return tuple(values)


def _listed(source: Source, kind: str, body: object) -> tuple[Value, ...]:
    if not isinstance(body, list):
        raise source.error([kind], f"write each one under a heading [[{kind}]], with two brackets")
    return tuple(_value(source, (kind, index), KINDS[kind].cls, fields) for index, fields in enumerate(body))


def _value(source: Source, keys: Keys, cls: type[Value], fields: object) -> Value:
    if not isinstance(fields, dict):
        raise source.error(keys, f"{fields!r} is not a table of keys")
    for key in fields:
        if key in REPORTED and key in cls._converters():
            raise source.error([*keys, key], "is reported by the router, and cannot be set; remove it")
    _check_keys(source, keys, fields, [*keys_of(cls), *["ruleset"] * (cls is Firewall)])
    if isinstance(hops := fields.get("nexthops"), list):
        hops = [_value(source, [*keys, "nexthops", index], NextHop, hop) for index, hop in enumerate(hops)]
        fields = fields | {"nexthops": hops}
    try:
        return cls.from_dict(fields)
    except InvalidError as error:
        raise source.error([*keys, *filter(None, [error.field])], error.message) from None
