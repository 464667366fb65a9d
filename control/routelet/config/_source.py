"""A configuration's text, and the line that each key is on."""

import bisect
import re
import tomllib
from collections.abc import Sequence
from typing import Any, TypeAlias

from attrs import frozen

from routelet.model import ConfigError

Keys: TypeAlias = Sequence[str | int]
Finding: TypeAlias = tuple[Keys, str]  # a place, and what is wrong there


def dotted(keys: Keys) -> str:
    def step(key: str | int) -> str:
        if isinstance(key, int):
            return f"[{key}]"
        return f".{key}" if re.fullmatch(r"[\w-]+", key) else f".{key!r}".replace("'", '"')

    return "".join(map(step, keys)).removeprefix(".")


def _depth(document: Any, keys: Keys) -> int:
    """How many of `keys` can be followed."""
    for depth, key in enumerate(keys):
        try:
            document = document[key]
        except (LookupError, TypeError):
            return depth
    return len(keys)


@frozen
class Source:
    name: str = "configuration"
    text: str = ""

    def parse(self) -> dict[str, Any]:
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
        line = self._line(keys)
        return f"{self.name}{f':{line}' if line else ''}: {dotted(keys)}: {message}"

    def error(self, keys: Keys, message: str) -> ConfigError:
        return ConfigError(self.describe(keys, message))

    def _line(self, keys: Keys) -> int | None:
        """The line of the last of `keys` that the file has.

        tomllib keeps no positions, so this looks for the shortest head of the file that holds the key.
        """
        lines = self.text.split("\n")

        def depth_in_head(count: int) -> int:
            for end in range(count, 0, -1):
                for closing in ("", "\n]", "\n]}]"):
                    try:
                        return _depth(tomllib.loads("\n".join(lines[:end]) + closing), keys)
                    except tomllib.TOMLDecodeError:
                        continue
            return 0

        depth = depth_in_head(len(lines))
        return bisect.bisect_left(range(len(lines)), depth, key=depth_in_head) if depth else None
