"""Reads a command's words by a table of keywords.

A spelling such as "pri[ority] order" gives a keyword's synonyms, and how far each may be shortened.
Where two keywords share an abbreviation the earlier one has it, as in `ip`.
"""

import difflib
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any, Generic, TypeAlias, TypeVar

from routelet._formats.ip.context import Context
from routelet.model import InvalidError, _convert
from routelet.model._value import Converter, convert
from routelet.model._xfrm import without_keys

T = TypeVar("T")
Fields: TypeAlias = dict[str, Any]
Reader: TypeAlias = Callable[["Words"], Fields]


class UsageError(InvalidError):
    """The words are not a command that routelet has."""


CURSOR = "(the word that is being completed)"  # known by its identity, so that no argument can be it


class Expected(Exception):
    """A reader has come to the `CURSOR`, where it would take one of `keywords`, or else a value.

    `what` is the value's field, or how a message would describe it. Completion learns the grammar from
    this, so a command must read all its words before it acts.
    """

    def __init__(
        self, keywords: "Keywords[Any] | None" = None, what: str = "", converter: Converter = str
    ) -> None:
        self.keywords, self.what, self.converter = keywords, what, converter


class Words:
    """What is left of a command. `last` is the word that was taken most recently."""

    def __init__(self, words: Iterable[str], context: Context) -> None:
        self._rest = deque(words)
        self.context = context
        self.last = ""

    def __bool__(self) -> bool:
        return bool(self._rest)

    def peek(self) -> str:
        return self._rest[0] if self._rest else ""

    def offer(self, keywords: "Keywords[Any]") -> None:
        if self.peek() is CURSOR:
            raise Expected(keywords)

    def take(self, what: str = "a value") -> str:
        if not self._rest:
            raise UsageError(f"{self.last!r} needs {what} after it")
        if self._rest[0] is CURSOR:
            raise Expected(what=what)
        self.last = self._rest.popleft()
        return self.last

    def rest(self, what: str = "a value") -> list[str]:
        return [self.take(what) for _ in range(len(self._rest))]

    def end(self) -> None:
        if self.peek() is CURSOR:
            raise Expected
        if self._rest:
            raise UsageError(f"unexpected {self.peek()!r} after {self.last!r}")


class Keywords(Generic[T]):
    """Maps each spelling and abbreviation of the keywords in `rows` to its meaning."""

    def __init__(self, rows: Mapping[str, T]) -> None:
        self._meanings: dict[str, T] = {}
        self.synonyms: list[list[str]] = []  # each supported keyword's whole spellings
        for spellings, meaning in rows.items():
            whole = []
            for spelling in spellings.split():
                stem, _, ending = spelling[1:].partition("[")
                stem, ending = spelling[0] + stem, ending.removesuffix("]")
                whole.append(stem + ending)
                for length in range(len(ending) + 1):
                    self._meanings.setdefault(stem + ending[:length], meaning)
            if not isinstance(meaning, refused):
                self.synonyms.append(whole)

    def get(self, word: str) -> T | None:
        return self._meanings.get(word)

    def take(self, words: Words, what: str, advice: str = "") -> T:
        words.offer(self)
        if (meaning := self.get(words.take(f"a {what}"))) is None:
            raise self.unknown(words.last, what, advice)
        return meaning

    def unknown(self, word: str, what: str, advice: str = "") -> UsageError:
        nearest = difflib.get_close_matches(word.lower(), [*chain(*self.synonyms)], n=1)
        hint = f"did you mean {nearest[0]}?" if nearest else advice or "see `routelet help`"
        return UsageError(f"unknown {what} {without_keys(word)!r}; {hint}")


class Grammar(Keywords[Reader]):
    """Keywords in any order, each of which reads its own arguments. `bare` reads a word without one."""

    def __init__(self, rows: Mapping[str, Reader], bare: Reader | None = None) -> None:
        super().__init__(rows)
        self._bare = bare

    def read(self, words: Words, until: str | None = None) -> Fields:
        fields: Fields = {}
        bare = self._bare
        while words and words.peek() != until:
            word = words.peek()
            if word is CURSOR:
                self._offer(words, bare)
            if reader := self.get(word):
                words.take()
            elif bare:
                reader, bare = bare, None
            else:
                raise self.unknown(word, "word", self._missing_keyword(word, fields))
            for key, value in reader(words).items():
                if fields.setdefault(key, value) != value:
                    raise UsageError(f"{word!r} contradicts an earlier word")
        return fields

    def _missing_keyword(self, word: str, fields: Fields) -> str:
        """Advice for those who leave `dev` or `via` out."""
        for keyword, keys, what, converter in (
            ("via", {"via"}, "a gateway", _convert.unicast),
            ("dev", {"dev", "name"}, "an interface", _convert.device_name),
        ):
            with suppress(ValueError):
                converter(word)
                wanted = self.get(keyword) and keys.isdisjoint(fields)
                return f"for {what}, write `{keyword} {word}`" if wanted else ""
        return ""

    def _offer(self, words: Words, bare: Reader | None) -> None:
        try:
            (bare or Words.end)(words)
        except Expected as value:
            raise Expected(self, value.what, value.converter) from None


def takes(key: str, converter: Converter = str) -> Reader:
    """The next word is the value of `key`."""

    def read(words: Words) -> Fields:
        if words.peek() is CURSOR:
            raise Expected(what=key, converter=converter)
        return {key: convert(key, converter, words.take())}

    return read


def sets(**fields: object) -> Reader:
    """The keyword stands alone. With no fields, it says what is always so."""
    return lambda _: dict(fields)


def only(*values: str) -> Reader:
    """A setting that routelet does not have, accepted where it asks for what routelet does anyway."""

    def read(words: Words) -> Fields:
        keyword = words.last
        if words.take().lower() not in map(str.lower, values):
            raise UsageError(f"'{keyword} {words.last}' is not supported, only '{keyword} {values[0]}'")
        return {}

    return read


def skips(words: Words) -> Fields:
    """A remark in `ip`'s output, whose value has no bearing on forwarding."""
    words.take()
    return {}


class refused:
    """A word that `ip` has and routelet does not."""

    def __init__(self, advice: str = "") -> None:
        self._advice = advice and f"; {advice}"

    def __call__(self, words: Words, *_: object) -> Any:
        raise UsageError(f"{words.last!r} is not supported{self._advice}")


def require(fields: Fields, command: str, **needed: str) -> None:
    for key, what in needed.items():
        if fields.get(key) is None:
            raise UsageError(f"{command} needs {what}")


def switch(word: str) -> bool:
    return _convert.choice(word, ("on", "off")) == "on"
