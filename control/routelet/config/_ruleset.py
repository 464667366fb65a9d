"""Puts the ruleset that a configuration names into its text, so that what is sent and stored is whole.

`ruleset = "FILE"` becomes `text = "..."`, on the same line, so that errors still give the file's lines.
"""

import re
from pathlib import Path
from typing import Any

from routelet._formats.nft import read_ruleset
from routelet.config._config import dumps
from routelet.config._source import Source
from routelet.model import ConfigError

_KEY = ("firewall", "ruleset")
_ASSIGNMENT = re.compile(r"""["']?ruleset["']?\s*=\s*("[^"]+"|'[^']+')""")


def _named(document: dict[str, Any]) -> object:
    return section.get("ruleset") if isinstance(section := document.get("firewall"), dict) else None


def bundled(text: str, name: str) -> str:
    return bundle(text, name).text


def bundle(text: str, name: str) -> Source:
    """The ruleset's path is relative to the file `name`."""
    source = Source(name, text)
    if "ruleset" not in text or (path := _named(document := source.parse())) is None:
        return source
    if "text" in document["firewall"]:
        raise source.error(_KEY, "give a ruleset or its text, not both")
    lines, at = text.split("\n"), (source.line(_KEY) or 1) - 1
    if not isinstance(path, str) or not (found := _ASSIGNMENT.search(lines[at])):
        raise source.error(_KEY, 'is the name of a file, such as "nftables.conf"')
    try:
        ruleset = read_ruleset(Path(name).parent / path)
    except ConfigError as error:
        raise source.error(_KEY, error.message) from None
    lines[at] = lines[at].replace(found[0], dumps({"text": ruleset.text}).strip(), 1)
    return Source(name, "\n".join(lines), ruleset)


def unbundled(text: str, file: str, bundled_file: str) -> str:
    """Names the ruleset as `file` does, if `text` still has the one that `bundled` read for it."""
    for written, read in zip(file.split("\n"), bundled_file.split("\n"), strict=True):
        if written != read:
            return text.replace(read, written, 1)
    return text


def refuse_unbundled(source: Source, document: dict[str, Any]) -> None:
    """So the daemon opens no file that a client names."""
    if _named(document) is not None:
        raise source.error(_KEY, "only a configuration that is read from a file can name one; give its text")
