"""Finds the prefixes in JSON that is not `ip`'s: one document of any shape, or one record a line."""

import re
from collections.abc import Iterator

from routelet._formats.ip import listing
from routelet._formats.lists import ADDRESS, Choice, Row, address_in
from routelet.model import ConfigError, InvalidError

_LENGTH = re.compile(r"(?:prefix_?)?len(?:gth)?|prefix|(?:net)?mask|cidr|bits", re.IGNORECASE)


class Records:
    """Reads the documents of one file. A record without the field, such as metadata, is passed over."""

    def __init__(self, file: str, field: str | int | None) -> None:
        self._file, self._field = file, None if field is None else str(field)
        self._fields = Choice(file, "fields", self._field)
        self._passed: dict[str, tuple[int, object]] = {}  # the first value of each field that has no address
        self._read = self._found = False

    def entries(self, line: int, document: object) -> Iterator[Row]:
        """A document's only prefix has the number of its line, and several have their positions."""
        if self._field is None and _is_from_ip(document):
            yield from listing.json_entries(line, document)
            return
        leaves = [*_leaves(document)]
        for key, value in leaves:
            if isinstance(value, str) and ADDRESS.fullmatch(value.strip()):
                self._fields.offer(key, value)
                if key in self._passed:
                    number, earlier = self._passed.pop(key)
                    yield number, address_in(earlier, key)
        chosen, length = [], None
        for key, value in leaves:
            if key in self._fields:
                chosen.append(address_in(value, key or "the list"))
            elif self._field is None:
                self._passed.setdefault(key, (line, value))
                length = key if _LENGTH.fullmatch(key) else length
        for position, found in enumerate(chosen, 1):
            if length and isinstance(found, str) and "/" not in found:
                found = InvalidError(f"{length!r} may be the length of {found}; for one address use --field")
            yield position if len(chosen) > 1 else line, found
        self._read, self._found = self._read or bool(leaves), self._found or bool(chosen)

    def finish(self) -> None:
        self._fields.finish()
        if self._read and not self._found:
            raise ConfigError(f"{self._file} is JSON, but no field of it has a prefix")


def _is_from_ip(document: object) -> bool:
    return isinstance(document, list) and any(isinstance(item, dict) and "dst" in item for item in document)


def _leaves(document: object) -> Iterator[tuple[str, object]]:
    """Each value in order, with the name of its field. A name that is an address is a value of "key"."""
    stack = [("", document)]
    while stack:
        key, value = stack.pop()
        if isinstance(value, dict):
            yield from (("key", name) for name in value if ADDRESS.fullmatch(name))
            stack += reversed(value.items())
        elif isinstance(value, list):
            stack += ((key, item) for item in reversed(value))
        elif value is not None:
            yield key, value
