"""What declares a kind of object, and the one way in which two sets of objects are compared."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeVar

from attrs import frozen

from routelet.model._value import Value

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


@frozen
class Kind:
    """Its name, such as "routes", is that of its collection and of its section in a configuration."""

    cls: type[Value]  # its first field is `add`'s argument, and a feature's needs an `owner`
    noun: str  # for one of them; in lower case, the kind of its events
    key: Callable[[Any], Hashable]  # what stays the same when an object is changed and not replaced
    needs: tuple[str, ...] = ()  # the kinds that it may name, which are therefore added first
    section: Literal["named", "listed", "single"] | None = "listed"  # [kind.NAME], [[kind]] or [kind]
    key_noun: str = "key"  # as in "has the same key as"
    line: Callable[[Any], str] = repr  # as `show` and `monitor` print one
    check: Callable[[Any, bool], object] = lambda value, twins: None  # what `config check` can tell of one
    key_fields: tuple[str, ...] = ()  # if `key` is a tuple of these, which then find an object at once

    def by_key(self, values: Iterable[V]) -> dict[Hashable, V]:
        return {self.key(value): value for value in values}


def diff(old: Mapping[K, V], new: Mapping[K, V]) -> Iterator[tuple[K, V | None, V | None]]:
    """The key, the old value and the new value of each object that differs: first those that `old` has."""
    return ((key, old.get(key), new.get(key)) for key in {**old, **new} if old.get(key) != new.get(key))
