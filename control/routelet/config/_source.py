"""A configuration's text, and the line that each key is on."""

import re
import tomllib
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

from attrs import frozen

from routelet._formats.files import MAX_TEXT
from routelet._formats.nft import Ruleset
from routelet.config._scan import MAX_KEY_PARTS, MAX_WORD, Place, first_excess, lines_of_places
from routelet.model import ConfigError

Keys: TypeAlias = Sequence[str | int]
Finding: TypeAlias = tuple[Keys, str]  # a place, and what is wrong there


def dotted(keys: Keys) -> str:
    def step(key: str | int) -> str:
        if isinstance(key, int):
            return f"[{key}]"
        return f".{key}" if re.fullmatch(r"[\w-]+", key) else f".{key!r}".replace("'", '"')

    return "".join(map(step, keys)).removeprefix(".")


@frozen
class Source:
    name: str = "configuration"
    text: str = ""
    ruleset: Ruleset | None = None  # that the file names, and `text` has in place of that name

    def parse(self) -> dict[str, Any]:
        if len(self.text) > MAX_TEXT:
            raise ConfigError(
                f"{self.name} is longer than {MAX_TEXT >> 20} MiB; use `route load` for large tables"
            )
        if excess := first_excess(self.text):
            raise ConfigError(
                f"{self.name}:{excess}: a key has at most {MAX_KEY_PARTS} dotted parts, "
                f"and a word without quotes at most {MAX_WORD} characters"
            )
        try:
            return tomllib.loads(self.text)
        except RecursionError:
            raise ConfigError(f"{self.name}: not valid TOML: nested too deeply") from None
        except ValueError as error:
            reason, _, place = str(error).partition(" (at ")
        lines = self.text.rstrip("\n").split("\n")
        number = int(found[1]) if (found := re.match(r"line (\d+)", place)) else len(lines)
        line = lines[min(number, len(lines)) - 1].strip()
        if reason.startswith(("Cannot overwrite", "Cannot declare")):
            reason = "this is given twice"
        elif re.search("[\u2018\u2019\u201c\u201d]", line):
            reason = 'use straight quotes (")'
        elif re.fullmatch(r"[\w-]+\s*=\s*[\w/:][^\"'#=]*(#.*)?", line):
            reason = "text and addresses need quotes, and true and false are in lower case"
        raise ConfigError(f"{self.name}:{number}: not valid TOML: {line[:60]!r}: {reason}")

    def describe(self, keys: Keys, message: str) -> str:
        line = self.line(keys)
        return self.blame_ruleset(f"{self.name}{f':{line}' if line else ''}: {dotted(keys)}: {message}")

    def blame_ruleset(self, message: str) -> str:
        """A refusal of a ruleset that the file names gets the key as written, and the ruleset's own line."""
        place, found, refusal = message.partition(": firewall.text: ")
        if not (found and self.ruleset):
            return message
        return f"{place}: firewall.ruleset: {self.ruleset.locate(refusal)}"

    def error(self, keys: Keys, message: str) -> ConfigError:
        return ConfigError(self.describe(keys, message))

    def has(self, keys: Keys) -> bool:
        return tuple(keys) in self._lines

    def line(self, keys: Keys) -> int | None:
        """The line of the last of `keys` that the file has."""
        heads = (tuple(keys[:depth]) for depth in range(len(keys), 0, -1))
        return next(filter(None, map(self._lines.get, heads)), None)

    @cached_property
    def _lines(self) -> dict[Place, int]:
        return lines_of_places(self.text)
