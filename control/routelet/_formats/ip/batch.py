"""A file of commands, as the changes of one transaction."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from attrs import evolve, frozen

from routelet._formats import files
from routelet._formats.folding import Fold
from routelet._formats.ip import commands
from routelet._formats.ip.context import Context
from routelet._formats.ip.words import UsageError, Words
from routelet._protocol import Change, RouteBatch
from routelet.model import ConfigError, InvalidError, NotFoundError, RouterError

_FAMILIES = {"-4": "inet", "-6": "inet6"}
_UP_TO_COMMENT = re.compile(r"""^((?:[^"'#]|"[^"]*"|'[^']*')*)#.*""")


@frozen
class Script:
    """`numbers` has, for each change, the line of each of its values."""

    name: str
    changes: list[Change]
    numbers: list[Sequence[int]]

    def locate(self, error: RouterError) -> RouterError:
        """The router's refusal of these changes, with the line that caused it."""
        if error.index is None:
            return error
        numbers = self.numbers[error.index if len(self.changes) > 1 else 0]
        return type(error)(f"{self.name}:{numbers[error.item or 0]}: {error}")


def read_script(path: files.FileName, context: Context) -> Script:
    script = Script(files.name_of(path), [], [])
    fold, verb = Fold(), "add"

    def close_fold() -> Fold:
        if fold.numbers:
            script.changes.append(Change(verb, "routes", fold.batch()))
            script.numbers.append(fold.numbers)
        return Fold()

    for number, line in _commands(files.lines(script.name, files.chunks(path))):
        if fold.repeat(number, line):
            continue
        try:
            changes = _changes(line, context)
        except (InvalidError, NotFoundError) as error:
            raise ConfigError(f"{script.name}:{number}: {error}") from None
        if len(changes) == 1 and isinstance(routes := changes[0].values, RouteBatch):
            if changes[0].verb != verb:
                fold = close_fold()
                verb = changes[0].verb
            fold.add(number, line, routes.templates[0])
            continue
        fold = close_fold()
        script.changes.extend(changes)
        script.numbers.extend([number] for _ in changes)
    close_fold()
    return script


def _commands(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each command with its first line's number. A backslash continues one."""
    held, first = "", 0
    for number, line in enumerate(lines, 1):
        if "#" in line:
            line = _UP_TO_COMMENT.sub(r"\1", line)
        line = line.strip()
        if not held:
            first = number
            if not line or line[0] == ";":
                continue
        if line.endswith("\\"):
            held += line[:-1] + " "
        else:
            yield first, held + line
            held = ""
    if held:
        yield first, held + "\\"


def _changes(line: str, context: Context) -> list[Change]:
    try:
        split = shlex.split(line) if any(mark in line for mark in "\"'\\") else line.split()
    except ValueError:
        raise UsageError(
            "the command is unfinished; close its quotes, or see if the file is cut off"
        ) from None
    if not split:  # a backslash that continued nothing
        return []
    if split[0] in ("ip", "routelet") and len(split) > 1:
        del split[0]
    if split[0] in _FAMILIES and len(split) > 1:
        context = evolve(context, family=_FAMILIES[split.pop(0)])
    request = commands.parse(Words(split, context))
    if not isinstance(request, list):
        raise UsageError("a batch is one transaction, so it takes only commands that add, change or delete")
    for change in request:
        if change.kind != "routes":  # which are too many to keep
            context.expect(change)
    return request
