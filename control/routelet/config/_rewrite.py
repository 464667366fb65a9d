"""Makes a configuration's text say something else, and keeps its comments and layout.

The text is cut at its headings, so that an entry goes together with the comment above it, and so that only
the entries that change need tomlkit, which is slow.
"""

import re
import tomllib
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import tomlkit
from attrs import evolve

from routelet._protocol import KINDS
from routelet.config._compare import IMPLIED, Speller, canonical, differences
from routelet.config._config import NAMED, SECTIONS, SINGLE, Config, dumps, entry_text, fits_lines, key_of
from routelet.config._read import loads
from routelet.model import ConfigError, Rule
from routelet.model._revision import Configured
from routelet.model._rule import by_priority

_HEADING = re.compile(r"""\s*\[\[?\s*["']?(\w+)["']?\s*(\.|\]\])?""")
_NEXT_HOP = re.compile(r"\s*\[\[\s*routes\s*\.")
# Keys that spell one thing between them, so that none is right without the others.
_TOGETHER = ({"table", "vrf"}, {"via", "dev", "onlink", "nexthops"})


@dataclass
class _Block:
    text: str  # a heading, with the comment above it and the keys below
    gap: str  # the blank lines and loose comments that follow
    section: str | None  # if it is one object under its own heading


def rewritten(old: Config, new: Config) -> Config:
    """`old`, with its text changed to hold the objects of `new`, which is canonical. Its settings stay."""
    if not (changes := differences(canonical(old), new)):
        return old
    # A new address or table can change what an entry means, so none of them is taken on trust.
    sections = {"routes", "rules", *(change.section for change in changes)}
    blocks = [*_blocks(old._source.text)]
    with suppress(ConfigError):
        for section in filter(sections.__contains__, SECTIONS):
            _rewrite_section(blocks, section, old, new)
        text = "".join(block.text + block.gap for block in blocks).rstrip("\n") + "\n"
        result = loads(text, name=old._source.name)
        if not differences(canonical(result), new):
            return result
    plain = evolve(old, **{section: getattr(new, section) for section in SECTIONS})
    return loads(plain.to_toml(), name=old._source.name)


def _blocks(text: str) -> Iterator[_Block]:
    lines: list[str] = []
    section = None
    for line in re.findall(r".*\n", text + "\n"):
        heading = _HEADING.match(line)
        if heading and not _NEXT_HOP.match(line) and _is_whole("".join(lines)):
            start = len(lines)
            while start and _is_comment(lines[start - 1]):
                start -= 1
            yield _block(lines[:start], section)
            lines, section = lines[start:], heading[1] if heading[2] or heading[1] in SINGLE else None
        lines.append(line)
    yield _block(lines, section)


def _is_whole(text: str) -> bool:
    """If it is not, what looks like the next heading is inside a string."""
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return False
    return True


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#") and '"""' not in line and "'''" not in line


def _block(lines: list[str], section: str | None) -> _Block:
    end = len(lines)
    while end and (_is_comment(lines[end - 1]) or not lines[end - 1].strip()):
        end -= 1
    return _Block("".join(lines[:end]), "".join(lines[end:]), section)


def _rewrite_section(blocks: list[_Block], section: str, old: Config, new: Config) -> None:
    spell = Speller(new)
    written = [*spell(old, section)]
    entries = [block for block in blocks if block.section == section]
    if len(entries) != len(written):  # some are inline, and all get headings if any changes
        if {*written} == {*getattr(new, section)} and (section != "rules" or (*written,) == new.rules):
            return
        for block in blocks:
            if section in tomllib.loads(block.text):
                document = tomlkit.parse(block.text)
                del document[section]
                block.text = document.as_string()
        entries, written = [], []
    wanted: dict[Hashable, Configured] = KINDS[section].by_key(getattr(new, section))
    peers = by_priority(new.rules)
    for block, value in zip(entries, written, strict=True):
        if isinstance(value, Rule):  # which stays only if it is next in its priority's order
            in_turn = peers.get(value.priority, [])[:1] == [value]
            successor = wanted.pop(peers[value.priority].pop(0)) if in_turn else None
        else:
            successor = wanted.pop(KINDS[section].key(value), None)
        if successor and (section not in NAMED or key_of(value) == key_of(successor)):
            block.text = block.text if successor == value else _edited(block.text, section, value, successor)
        elif successor:
            block.text = entry_text(section, successor)
        elif value not in IMPLIED:
            block.text, block.gap = "", block.gap.lstrip("\n")
    _append(blocks, section, [_Block(entry_text(section, value), "\n", section) for value in wanted.values()])


def _edited(text: str, section: str, old: Configured, new: Configured) -> str:
    document: Any = tomlkit.parse(text)
    table = document[section]
    if section not in SINGLE:
        table = next(iter(table.values())) if section in NAMED else table[0]
    were, are = old.to_dict(), new.to_dict()
    keys = {key for key in were | are if were.get(key) != are.get(key)}
    keys = keys.union(*(group for group in _TOGETHER if group & keys and section == "routes"))
    for key in keys & table.keys() - are.keys():
        del table[key]
    for key in filter(keys.__contains__, are):
        if key == "nexthops":
            table.pop(key, None)
            table[key] = tomlkit.value(f"[{', '.join(map(_inline, are[key]))}]")
        elif key == "addresses":
            _edit_list(table.setdefault(key, tomlkit.array()), are[key])
        elif table.get(key) != are[key]:
            table[key] = tomlkit.parse(dumps({key: are[key]}, multiline=fits_lines(are[key]))).item(key)
    return str(document.as_string()).rstrip("\n") + "\n"


def _edit_list(written: list[str], wanted: list[str]) -> None:
    """Those that stay keep their lines and comments."""
    index = 0
    while index < len(written):
        if wanted[index : index + 1] == [written[index]]:
            index += 1
        else:
            del written[index]
    written.extend(wanted[index:])


def _inline(fields: dict[str, Any]) -> str:
    return f"{{ {', '.join(dumps(fields).splitlines())} }}"


def _append(blocks: list[_Block], section: str, added: list[_Block]) -> None:
    """After the last of their section, or else at the end."""
    if not added:
        return
    last = max((n for n, block in enumerate(blocks) if block.section == section), default=None)
    before = blocks[-1 if last is None else last]
    if last is None:
        before.gap = before.gap if before.gap.endswith("\n\n") or before.gap == "\n" else before.gap + "\n"
        blocks += added
    else:
        added[-1].gap, before.gap = before.gap or "\n", "\n" if before.text else ""
        blocks[last + 1 : last + 1] = added
