"""`config`."""

import difflib
import json
import sys
from collections.abc import Iterator

from routelet._cli.invocation import Invocation, warn
from routelet._formats.ip.words import Keywords, Words
from routelet._protocol import KINDS
from routelet.api._configuration import Configuration
from routelet.config import load
from routelet.config._check import check
from routelet.config._import import from_linux
from routelet.config._schema import schema
from routelet.model import ConfigChange, ConfigDiff, Firewall, Neighbour, Route, Rule, _convert
from routelet.model._display import printable
from routelet.model._revision import Configured
from routelet.model._text import route_text, rule_text
from routelet.model._value import Value, convert, plain


def _check(words: Words, invocation: Invocation) -> None:
    invocation.allow()
    path = words.take("a configuration file")
    words.end()
    warnings = check(load(path))
    if invocation.json:
        invocation.print_json({"warnings": warnings})
    else:
        warn(warnings)
        print(f"{path} is valid")


def _import(words: Words, invocation: Invocation) -> None:
    invocation.allow("partial")
    paths = [words.take("files that hold the output of `ip`, or -"), *words.rest("files")]
    config, warnings = from_linux(paths, words.context.table_numbers, partial=invocation.partial)
    if invocation.json:
        invocation.print_json({"toml": config.to_toml(), "warnings": warnings})
    else:
        warn(warnings)
        _print_toml(config.to_toml())


def _print_toml(text: str) -> None:
    sys.stdout.buffer.write(text.encode())  # TOML is UTF-8, whatever the locale


def _schema(words: Words, invocation: Invocation) -> None:
    invocation.allow()
    words.end()
    print(json.dumps(schema(), indent=2))


def _begin(words: Words, invocation: Invocation, *options: str) -> Configuration:
    """The router is asked only once the command is known to be well formed."""
    invocation.allow(*options)
    words.end()
    return Configuration(invocation.backend)


def _file(words: Words) -> str | None:
    return words.take("a file") if words else None


def _revision(words: Words) -> int | None:
    return convert("revision", _convert.u32, words.take()) if words else None


def _diff(words: Words, invocation: Invocation) -> None:
    file = _file(words)
    _print(_begin(words, invocation, "prune").diff(file, prune=invocation.prune), invocation)


def _apply(words: Words, invocation: Invocation) -> None:
    file, config = _file(words), _begin(words, invocation, "prune", "confirm_within")
    _print(config.apply(file, prune=invocation.prune, confirm_within=invocation.confirm_within), invocation)


def _confirm(words: Words, invocation: Invocation) -> None:
    _begin(words, invocation).confirm()
    if invocation.json:
        invocation.print_json({"confirmed": True})


def _rollback(words: Words, invocation: Invocation) -> None:
    revision, config = _revision(words), _begin(words, invocation, "confirm_within")
    _print(config.rollback(revision, confirm_within=invocation.confirm_within), invocation)


def _show(words: Words, invocation: Invocation) -> None:
    revision = _revision(words)
    text = _begin(words, invocation).show(revision)
    if invocation.json:
        invocation.print_json({"toml": text})
    else:
        _print_toml(text)


def _save(words: Words, invocation: Invocation) -> None:
    _print(_begin(words, invocation).save(), invocation)


def _history(words: Words, invocation: Invocation) -> None:
    revisions = _begin(words, invocation).history()
    if invocation.json:
        invocation.print_json(revisions)
        return
    for each in revisions:
        trial = f" (to confirm within {each.confirm_within:g} s)" if each.confirm_within else ""
        line = f"{each.number:>4}  {each.time}  {each.user or '-':<8}  {each.action:<9}  {each.source or ''}"
        print(line.rstrip() + trial)


def _print(diff: ConfigDiff, invocation: Invocation) -> None:
    if invocation.json:
        invocation.print_json(diff)
        return
    warn(diff.warnings)
    for change in diff.changes:
        print(*_lines(change), sep="\n")
    for key in diff.restart:
        print(f"! {key} needs a restart")
    if invocation.confirm_within:
        print(
            f"this is reverted in {invocation.confirm_within:g} s, unless you run `routelet config confirm`"
        )


def _lines(change: ConfigChange) -> Iterator[str]:
    noun = KINDS[change.section].noun.lower()
    if isinstance(change.previous, Firewall) and isinstance(change.value, Firewall):
        texts = (each.text.splitlines() for each in (change.previous, change.value))
        yield f"~ {noun} {_text(change.value)}"
        yield from (
            f"    {printable(line.expandtabs(4))}"
            for line in [*difflib.unified_diff(*texts, n=1, lineterm="")][2:]
        )
        return
    if change.previous and _name(change.previous):
        were, are = _fields(change.previous), _fields(change.value)
        fields = (f"{key} {were[key]} -> {are[key]}" for key in were if were[key] != are[key])
        yield f"~ {noun} {_name(change.value)}: {', '.join(fields)}"
        return
    if change.previous:
        yield f"- {noun} {_text(change.previous)}"
    yield f"{'-' if change.action == 'delete' else '+'} {noun} {_text(change.value)}"


def _fields(value: Value) -> dict[str, str]:
    """As JSON, with escapes in text that a terminal would not show as it is."""
    return {
        key: "unset" if field is None else json.dumps(field, ensure_ascii=not str(field).isprintable())
        for key, field in plain(value, complete=True).items()
    }


def _name(value: Value) -> str:
    if isinstance(value, Neighbour):
        return f"{value.dst} dev {value.dev}"
    return str(getattr(value, "name", None) or getattr(value, "id", ""))


def _text(value: Value) -> str:
    if isinstance(value, Route):
        return route_text(value)
    if isinstance(value, Rule):
        return f"{value.priority}: {rule_text(value)}" + (f" ({value.family})" if value.family else "")
    if not isinstance(value, Configured):  # a feature's
        return next(kind.line(value) for kind in KINDS.values() if isinstance(value, kind.cls))
    fields = _fields(value)
    naming = ("dst", "dev") if isinstance(value, Neighbour) else ("name",)
    given = [f"{key} {fields[key]}" for key in value.to_dict() if key not in naming]
    return f"{_name(value)}: {', '.join(given)}".removesuffix(": ")


_VERBS = Keywords(
    {
        "check": _check,
        "diff": _diff,
        "apply": _apply,
        "confirm": _confirm,
        "rollback": _rollback,
        "show": _show,
        "save": _save,
        "history": _history,
        "import": _import,
        "schema": _schema,
    }
)


def config(words: Words, invocation: Invocation) -> None:
    _VERBS.take(words, "verb")(words, invocation)
