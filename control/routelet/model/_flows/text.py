"""From what a user gives, in text and in keywords, to the fields of a flow, a group or a meter."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from routelet.model._errors import InvalidError
from routelet.model._flows import words
from routelet.model._flows.actions import Instructions
from routelet.model._flows.match import Match
from routelet.model._flows.values import Bucket, Flow
from routelet.model._link import Interface
from routelet.model._value import convert


def fields_of(
    cls: Any, text: str | None, keywords: Mapping[str, Any], interfaces: Callable[[], Iterable[Interface]]
) -> dict[str, Any]:
    """`interfaces` is called only if a port is given by name."""

    def ports() -> dict[str, int]:
        return {each.name: each.openflow_port for each in interfaces() if each.openflow_port}

    fields: dict[str, Any] = {}
    if text is not None:
        fields = {"id": text} if cls is not Flow and text.strip().isdigit() else cls._read(text, ports)
    if twice := next((key for key in keywords if fields.get(key, Match()) != Match()), None):
        raise InvalidError("is given twice", twice)
    fields |= keywords
    readers: dict[str, Callable[[Any], Any]] = {
        "match": lambda given: Match.read(words.split(given), ports),
        "actions": lambda given: Instructions.read(given, fields.get("match") or Match(), ports),
    }
    for key, read in readers.items():
        if isinstance(fields.get(key), str):
            fields[key] = convert(key, read, fields[key])
    if isinstance(buckets := fields.get("buckets"), list | tuple):
        read = functools.partial(convert, "buckets", lambda given: Bucket.read(given, ports))
        fields["buckets"] = [read(each) if isinstance(each, str) else each for each in buckets]
    return fields


def value_of(cls: Any, fields: Mapping[str, Any]) -> Any:
    for key in fields.keys() & {"cookie_mask", "out_port", "out_group"}:
        raise InvalidError("only selects flows, and cannot be part of one", key)
    if cls is Flow and "actions" not in fields:
        raise InvalidError("is required; for none, write actions=drop", "actions")
    return cls.from_dict(fields)
