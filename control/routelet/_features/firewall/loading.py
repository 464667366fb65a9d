"""From the text that a user gives to tables that the data plane is known to be able to run."""

import functools
import re
from typing import Any, NamedTuple

import msgspec

from routelet._features.firewall import listing, nft
from routelet._features.firewall.compiler import Compiler
from routelet._features.firewall.listing import Key, Table
from routelet._formats.nft import includes, is_json
from routelet.model import InvalidError

# Comments and strings come first, so that nothing inside them is taken for a statement.
_KEPT = r'(#[^\n]*|"[^"]*")|'
# Others' tables must stay, and the data plane is the fast path that a flowtable asks for.
_IDLE = re.compile(
    _KEPT + r"(?<![\w./-])(?:(table)(?=\s)|(flush)\s+ruleset\b[ \t]*\w*|flow\s+(?:add|offload)\s+@[\w./-]+"
    r"|(?:add\s+)?flowtable\s[^{}\n]*\{(?:#[^\n]*+|[^{}]|\{[^{}]*\})*+\})"
)
# Linux lets only root load a rule that writes a header. So it goes as a marked match, and is turned back.
_WRITE = re.compile(
    _KEPT + r"\b(ip6?\s+dscp|tcp\s+option\s+maxseg\s+size)\s+set"
    r"(?:(\s+rt\s+mtu\b)|(?=\s+(?:[$\d]|(?:cs\d|af\d\d|ef|be|va|lephb)\b)))"
)
_MARK = "routelet: set"
_IPTABLES = re.compile(r"(?:#[^\n]*\n|\n)*\*(?:filter|nat|mangle|raw|security)$", re.MULTILINE)


class Loaded(NamedTuple):
    tables: dict[Key, Table]
    text: str  # for the kernel
    devices: set[str]  # that must exist for the kernel to take it


def _refusal(text: str, at: int, why: str) -> InvalidError:
    line = text.count("\n", 0, at) + 1
    return InvalidError(f"line {line}: {why}", "text")


def _without_idle(text: str) -> str:
    after_table = False
    for found in _IDLE.finditer(text):
        after_table |= bool(found[2])
        if found[3] and after_table:
            raise _refusal(text, found.start(), "`flush ruleset` discards the tables above it; put it first")
    return _IDLE.sub(lambda found: found[1] or found[2] or "\n" * found[0].count("\n"), text)


def _disguised(text: str) -> str:
    return _WRITE.sub(
        lambda found: found[1] or f'log prefix "{_MARK}" {found[2]}{" 0" * bool(found[3])}', text
    )


def _undisguise(rule: listing.Rule) -> None:
    mark: dict[str, Any] = {"log": {"prefix": _MARK}}
    while mark in rule.expr:
        at = rule.expr.index(mark)
        del rule.expr[at]
        while not (match := rule.expr[at]["match"])["left"].keys() & {"payload", "tcp option"}:
            at += 1  # past a test that the field implies
        by_path = "tcp option" in match["left"] and match["right"] == 0
        rule.expr[at] = {
            "mangle": {"key": match["left"], "value": {"rt": {"key": "mtu"}} if by_path else match["right"]}
        }
    rule.text = _as_written(rule.text)


def _as_written(disguised: str) -> str:
    text = re.sub(f'log prefix "{_MARK}" (.*?(?:dscp|size)) ', r"\1 set ", disguised)
    return text.replace("size set 0", "size set rt mtu")


def _as_text(json: str) -> str:
    """The kernel is given text, which can be joined to the commands that remove the old tables."""
    listing.parse(json)
    items = [item.get("add", item) for item in msgspec.json.decode(json)["nftables"]]
    for rule in (item["rule"] for item in items if "rule" in item):
        rule["expr"] = [statement for statement in rule.get("expr", ()) if "flow" not in statement]
    kept = [item for item in items if not item.keys() & {"flowtable", "flush"}]
    json = msgspec.json.encode({"nftables": kept}).decode()
    for table in listing.parse(*nft.try_out(json, json=True)[:2]).values():
        for misread in (rule for rule in table.rules() if {"misread": None} in rule.expr):
            raise InvalidError(f"this nft joins two fields' bounds in the rule {misread}; swap them", "text")
    return nft.try_out(json, json=True, whole=True)[1]


def _read(text: str, shared: bool) -> Loaded:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")  # nft takes neither
    if not text.strip():
        return Loaded({}, "", set())
    if is_json(text) and not shared:
        return Loaded(listing.parse(text), "", set())
    if _IPTABLES.match(text):
        raise InvalidError(
            "is iptables-save's output; convert it with `iptables-restore-translate -f`", "text"
        )
    text = _without_idle(_as_text(text) if is_json(text) else text)
    if found := next(includes(text), None):
        raise _refusal(text, found.start(), "the router reads no files, so an include must be expanded first")
    if "\0" in text:
        raise _refusal(text, text.index("\0"), "has a zero byte, at which nft would stop reading")
    privileged = nft.is_privileged()
    try:
        json, named, devices = nft.try_out(text if privileged else _disguised(text))
    except InvalidError as error:
        raise InvalidError(_as_written(error.message), "text") from None
    tables = listing.parse(json, named)
    for rule in (rule for table in tables.values() for rule in table.rules() if not privileged):
        _undisguise(rule)
    return Loaded(tables, text, devices)


@functools.lru_cache(maxsize=4)
def checked(text: str, *, shared: bool) -> Loaded:
    """Raises `InvalidError`. With `shared` the kernel will have it too, and run what is not for transit."""
    loaded = _read(text, shared)
    if refusals := Compiler(loaded.tables, shared=shared, now=0).refusals:
        more = f"; and {len(refusals) - 1} more" * (len(refusals) > 1)
        raise InvalidError(refusals[0] + more, "text")
    return loaded
