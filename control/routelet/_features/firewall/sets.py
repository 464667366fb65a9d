"""A set's or a map's elements, in the data plane's form."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from routelet._features.firewall import listing
from routelet._features.firewall.program import NEVER, SECOND, VALUE_SIZE, Unsupported, packed
from routelet._features.firewall.symbols import Type

_DEFAULT_SIZE, _GREATEST_SIZE = 65_535, 1 << 24
Span = tuple[int, int]
Row = tuple[int, int, bool, int, bytes, int | None]  # an rl_set_spec


def _parts(written: Any, types: Sequence[Type]) -> list[Span]:
    if written == "*":
        return [(0, type.ones) for type in types]
    parts = written["concat"] if len(types) > 1 else [written]
    return [type.span(part) for type, part in zip(types, parts, strict=True)]


def lifetime(seconds: int | None) -> int | None:
    """In nanoseconds. nft's JSON rounds down to whole seconds."""
    return None if seconds is None else max(seconds, 1) * SECOND


def expiry(record: bytes) -> int:
    return int.from_bytes(record[-VALUE_SIZE:][:8], "little")


class Elements:
    """A map has two values for each of its data's fields: the least and the greatest.

    `verdict` gives the number for a verdict map's data.
    """

    def __init__(
        self,
        set: listing.Set,
        keys: Sequence[Type],
        data: Sequence[Type],
        *,
        dynamic: bool,
        now: int,
        verdict: Callable[[Any], int] | None = None,
    ) -> None:
        if any("counter" not in statement for statement in set.stmt):
            raise Unsupported(f"a statement in the definition of the set {set.name}")
        self.set, self.keys, self.data, self.dynamic = set, tuple(keys), tuple(data), dynamic
        self.has_verdicts = verdict is not None
        self.metered = False  # its elements have limits, which each side keeps for itself
        self.transit = False
        self.data_values = 2 if verdict else 2 * len(data)
        rows = [self._read(element, now, verdict) for element in set.elem]
        self.ranged = "interval" in set.flags or any(a != b for key, _, _ in rows for a, b in key)
        if dynamic and (self.ranged or verdict):
            raise Unsupported(f"changing the set {set.name}")
        # By key. A catch-all comes first, since of two that cover as much the data plane finds the later.
        self.records: dict[bytes, bytes] = {}
        for element, row in zip(set.elem, rows, strict=True):
            key, record = self.record(*row)
            if self._key(element) == "*":
                self.records = {b"*": record} | self.records
            else:
                self.records[key] = record
        self._swept = len(self.records)
        self.hull = (
            (min(key[0][0] for key, _, _ in rows), max(key[0][1] for key, _, _ in rows)) if rows else None
        )

    def _key(self, element: Any) -> Any:
        """A map may be used as the set of its keys."""
        key = element[0] if self.data_values or self.set.map else element
        return key["elem"]["val"] if isinstance(key, dict) and "elem" in key else key

    def _read(
        self, element: Any, now: int, verdict: Callable[[Any], int] | None
    ) -> tuple[list[Span], list[Span], int]:
        data: list[Span] = []
        key = _parts(self._key(element), self.keys)
        if self.data_values or self.set.map:
            element, written = element
        if self.data_values:
            data = [(verdict(written), 0)] if verdict else _parts(written, self.data)
        seconds = self.set.timeout
        if isinstance(element, dict) and "elem" in element:
            details = element["elem"]
            seconds = details.get("timeout", seconds) or (seconds and None)
            if "expires" in details:
                seconds = min(details["expires"] + 1, seconds or NEVER)
        return key, data, min(now + (lifetime(seconds) or NEVER), NEVER)

    def record(self, key: Sequence[Span], data: Sequence[Span], expires: int) -> tuple[bytes, bytes]:
        """What identifies the element, and all of it."""
        start = b"".join([packed(low) for low, _ in key])
        whole = start + b"".join([packed(high) for _, high in key]) if self.ranged else start
        values = b"".join([packed(value) for span in data for value in span])
        # The kernel deletes a plain interval by its start.
        return start if len(key) == 1 else whole, whole + values + packed(expires)

    def change(self, records: Iterable[tuple[bytes, bytes]], now: int) -> None:
        """One that expires at 0 is a deletion. Those that have timed out go when the set has doubled."""
        for key, record in records:
            if expiry(record):
                self.records[key] = record
            else:
                self.records.pop(key, None)
        if len(self.records) > 2 * self._swept:
            self.records = {key: record for key, record in self.records.items() if expiry(record) > now}
            self._swept = len(self.records)

    def split(self, records: bytes) -> Iterable[bytes]:
        size = (len(self.keys) + self.data_values + 1) * VALUE_SIZE
        return (records[at : at + size] for at in range(0, len(records), size))

    def is_like(self, other: "Elements") -> bool:
        return (self.keys, self.data, self.dynamic) == (other.keys, other.data, other.dynamic)

    def row(self, former: int | None = None) -> Row:
        capacity = min(max(self.set.size or _DEFAULT_SIZE, 1), _GREATEST_SIZE) if self.dynamic else 0
        records = b"" if former is not None else b"".join(self.records.values())
        return len(self.keys), self.data_values, self.ranged, capacity, records, former
