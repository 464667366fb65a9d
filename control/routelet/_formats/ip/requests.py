"""What a command can ask for, besides changes."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from attrs import field, frozen

from routelet._formats.ip.words import Fields, Keywords, Words
from routelet._protocol import Change
from routelet.packet import Packet


@frozen
class Show:
    """The objects that the router selects by `where`, less those that fail the client's `filters`."""

    kind: str
    where: Fields
    filters: Fields = field(factory=dict)
    missing: str | None = None  # the error, if it is one that there are none


@frozen
class Follow:
    """One packet's way through the router. `view` is "trace", "get" or "fibmatch"."""

    packet: Packet
    where: Fields
    view: str


@frozen
class Load:
    path: str
    fields: Fields


Request: TypeAlias = list[Change] | Show | Follow | Load
Command: TypeAlias = Callable[[Words], Request]


def split(fields: Fields, *keys: str) -> Fields:
    """Takes those of `keys` that `fields` has out of it."""
    return {key: fields.pop(key) for key in keys if key in fields}


def by_verb(verbs: Mapping[str, Command]) -> Command:
    keywords = Keywords(verbs)

    def read(words: Words) -> Request:
        return keywords.take(words if words else Words(["show"], words.context), "verb")(words)

    return read
