"""An nftables ruleset's file, with what it includes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from routelet._formats.files import MAX_TEXT, FileName, read_text
from routelet.model import ConfigError, InvalidError

_MOST_DEPTH = 16  # as in nft
_SEARCHED = Path("/etc")  # after the including file's own folder
# Comments and strings come first, so that nothing inside them is taken for the keyword.
_TOKEN = re.compile(r'#[^\n]*|"[^"]*"|include(?:\s|\\)*(?:"([^"]*)"|\$)')


class Ruleset(NamedTuple):
    text: str
    places: list[str]  # each line's file and number

    def locate(self, error: InvalidError) -> ConfigError:
        """The router's refusal, with the file's own name and line."""
        if (found := re.match(r"line (\d+)", error.message)) and int(found[1]) <= len(self.places):
            return ConfigError(self.places[int(found[1]) - 1] + error.message[found.end() :])
        return ConfigError(f"{self.places[0].rpartition(':')[0]}: {error.message}")


def is_json(text: str) -> bool:
    return text.lstrip().startswith("{")


def includes(text: str) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text) if token[0].startswith("include"))


def read_ruleset(file: FileName) -> Ruleset:
    return expanded(*read_text(file))


def expanded(name: str, text: str) -> Ruleset:
    """With each `include` replaced by its files' text."""
    lines: list[str] = []
    places: list[str] = []
    size = 0
    for place, line in _lines(name, text, 0):
        if (size := size + len(line) + 1) > MAX_TEXT:
            raise ConfigError(f"{name} is longer than {MAX_TEXT >> 20} MiB, with what it includes")
        lines.append(line)
        places.append(place)
    return Ruleset("\n".join(lines), places)


def _lines(name: str, text: str, depth: int) -> Iterator[tuple[str, str]]:
    at, number = 0, 1
    for found in [*(() if is_json(text) else includes(text)), None]:
        piece = text[at : found.start() if found else None].split("\n")
        yield from ((f"{name}:{n}", line) for n, line in enumerate(piece, number))
        if not found:
            return
        at, number = found.end(), number + len(piece) - 1
        if not found[1]:
            raise ConfigError(f"{name}:{number}: include takes a file's name in quotes")
        if depth == _MOST_DEPTH:
            raise ConfigError(
                f"{name}:{number}: includes are nested {depth} deep; does a file include itself?"
            )
        for path in _files(Path(name).parent, found[1]):
            yield from _lines(*read_text(path), depth + 1)


def _files(folder: Path, pattern: str) -> list[Path]:
    """Only a pattern with a wildcard may find nothing."""
    for path in (folder.absolute() / pattern, _SEARCHED / pattern):
        found = Path(path.anchor).glob(str(path.relative_to(path.anchor)))
        if files := sorted(each for each in found if each.is_file() and not each.name.startswith(".")):
            return files
    return [] if re.search(r"[*?[]", pattern) else [folder / pattern]
