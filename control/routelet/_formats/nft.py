"""An nftables ruleset's file, with what it includes."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from routelet._formats.files import MAX_TEXT, FileName, read_text
from routelet.model import ConfigError

_MOST_DEPTH = 16  # as in nft
_SEARCHED = Path("/etc")  # after the including file's folder, and those of the files that led to it
# Comments and strings come first, so that nothing inside them is taken for the keyword.
_TOKEN = re.compile(r'#[^\n]*|"[^"]*"|include(?:\s|\\)*(?:"([^"]*)"|\$)')


class Ruleset(NamedTuple):
    text: str
    places: list[str]  # each line's file and number

    def locate(self, refusal: str) -> str:
        """The router's refusal, with the file's own name and line."""
        if (found := re.match(r"line (\d+)", refusal)) and int(found[1]) <= len(self.places):
            return self.places[int(found[1]) - 1] + refusal[found.end() :]
        return f"{self.places[0].rpartition(':')[0]}: {refusal}"


def is_json(text: str) -> bool:
    return text.lstrip().startswith("{")


def includes(text: str) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text) if token[0].startswith("include"))


def read_ruleset(file: FileName) -> Ruleset:
    name, text = read_text(file)
    if not text.strip():  # as a failed export leaves it, which must not open the firewall
        raise ConfigError(f"{name} is empty; if there are to be no rules, write `flush ruleset` in it")
    return expanded(name, text)


def expanded(name: str, text: str) -> Ruleset:
    """With each `include` replaced by its files' text."""
    lines: list[str] = []
    places: list[str] = []
    size = 0
    for place, line in _lines(name, text, ()):
        if (size := size + len(line) + 1) > MAX_TEXT:
            raise ConfigError(f"{name} is longer than {MAX_TEXT >> 20} MiB, with what it includes")
        lines.append(line)
        places.append(place)
    return Ruleset("\n".join(lines), places)


def _lines(name: str, text: str, above: tuple[Path, ...]) -> Iterator[tuple[str, str]]:
    at, number, folders = 0, 1, (Path(name).parent, *above)
    for found in [*(() if is_json(text) else includes(text)), None]:
        piece = text[at : found.start() if found else None].split("\n")
        yield from ((f"{name}:{n}", line) for n, line in enumerate(piece, number))
        if not found:
            return
        at, number = found.end(), number + len(piece) - 1
        if not found[1]:
            raise ConfigError(f"{name}:{number}: include takes a file's name in quotes")
        if len(above) == _MOST_DEPTH:
            raise ConfigError(
                f"{name}:{number}: includes are nested {_MOST_DEPTH} deep; does a file include itself?"
            )
        for path in _files(folders, found[1]):
            try:
                included = read_text(path)
            except ConfigError as error:
                raise ConfigError(f"{name}:{number}: {error.message}") from None
            yield from _lines(*included, folders)


def _files(folders: tuple[Path, ...], pattern: str) -> list[Path]:
    """Only a pattern with a wildcard may find nothing."""
    for folder in (*folders, _SEARCHED):
        # Path.glob takes no absolute pattern, and finds hidden files.
        found = (folder / name for name in glob.glob(pattern, root_dir=folder))  # noqa: PTH207
        if files := sorted(filter(Path.is_file, found)):
            return files
    return [] if re.search(r"[*?[]", pattern) else [folders[0] / pattern]
