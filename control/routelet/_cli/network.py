"""Carries out what the commands of `ip` ask for."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from routelet._cli import show
from routelet._cli.invocation import Invocation, warn
from routelet._formats.files import Progress
from routelet._formats.ip.batch import read_script
from routelet._formats.ip.context import Context
from routelet._formats.ip.requests import Command, Follow, Load, Show
from routelet._formats.ip.words import Words
from routelet._formats.routefile import read_routes
from routelet._protocol import Change
from routelet.model import RouterError, Rule, XfrmPolicy, XfrmState, _fit, _xfrm

_SKIPS_SHOWN = 20


def execute(command: Command, words: Words, invocation: Invocation) -> None:
    request = command(words)
    if isinstance(request, Load):
        _load(request, words.context, invocation)
        return
    invocation.allow()
    if isinstance(request, Show):
        show.objects(request, words.context, invocation)
    elif isinstance(request, Follow):
        show.journey(request, invocation)
    else:
        invocation.commit(*request)
        _warn_of(request, words.context, invocation)


def batch(words: Words, invocation: Invocation) -> None:
    invocation.allow()
    path = words.take("a file, or -")
    words.end()
    script = read_script(path, words.context)
    try:
        invocation.commit(*script.changes)
    except RouterError as error:
        raise script.locate(error) from None
    _warn_of(script.changes, words.context, invocation)


def _warn_of(changes: Iterable[Change], context: Context, invocation: Invocation) -> None:
    """Says where committed changes do less than their author may expect."""
    warn(dict.fromkeys(context.warnings))
    added = [each for change in changes if change.kind != "routes" for each in change.values]
    if rules := [rule for rule in added if isinstance(rule, Rule) and (rule.iif or rule.oif)]:
        names = {link.name for kind in ("interfaces", "vrfs") for link in invocation.select(kind)}
        warn(_fit.idle_rules(rules, names))
    if xfrm := [each for each in added if isinstance(each, XfrmState | XfrmPolicy)]:
        warn(_xfrm.unclaimed(xfrm, {link.if_id for link in invocation.select("interfaces")}))


def _load(request: Load, context: Context, invocation: Invocation) -> None:
    invocation.backend.status()  # a missing router should be found before a long read
    with _progress_bar(request.path) as progress:
        file = read_routes(
            request.path,
            partial=invocation.partial,
            field=invocation.field,
            progress=progress,
            context=context,
            **request.fields,
        )
        loaded = file.submit(invocation.commit, export=invocation.export)
    if invocation.json:
        invocation.print_json(loaded)
        return
    warn(loaded.warnings)
    warn(loaded.skipped[:_SKIPS_SHOWN])
    if len(loaded.skipped) > _SKIPS_SHOWN:
        warn([f"and {len(loaded.skipped) - _SKIPS_SHOWN:,} more, which --json lists"])
    print(f"loaded {loaded.routes:,} route{'s' * (loaded.routes != 1)}")


@contextmanager
def _progress_bar(label: str) -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, markup, progress  # slow to import

    with progress.Progress(console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task(markup.escape(label), total=None)
        yield lambda done, size: bar.update(task, completed=done, total=size)
