"""`set`, `off` and `show`, for a kind of which a router has at most one object."""

from collections.abc import Mapping

from routelet._formats.ip.requests import Command, Show, by_verb
from routelet._formats.ip.words import Fields, Keywords, Reader, UsageError, Words
from routelet._protocol import Change


def settings_command(kind: str, rows: Mapping[str, Reader], *, repeated: str, example: str) -> Command:
    """The field `repeated` may come many times, and its values gather under its plural."""
    keywords, plural = Keywords(rows), f"{repeated}s"

    def change(words: Words) -> list[Change]:
        if not words:
            raise UsageError(f"{kind} set needs a setting, such as `{example}`")
        fields: Fields = {}
        while words:
            fields |= keywords.take(words, "word")(words)
            if repeated in fields:
                fields[plural] = (*fields.get(plural, ()), fields.pop(repeated))
        return [Change("set", kind, update=fields)]

    def off(words: Words) -> list[Change]:
        words.end()
        return [Change("flush", kind)]

    def show(words: Words) -> Show:
        words.end()
        return Show(kind, {})

    return by_verb({"set": change, "off": off, "show": show})
