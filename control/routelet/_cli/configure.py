"""The commands that need no running router. They import late, so that the others start quickly."""

from routelet._cli.invocation import Invocation, warn
from routelet._iproute.words import Keywords, Words


def _only_file(words: Words, invocation: Invocation) -> str:
    invocation.allow()
    path = words.take("a configuration file")
    words.end()
    return path


def run(words: Words, invocation: Invocation) -> None:
    from routelet import _daemon
    from routelet.config import load

    _daemon.run(load(_only_file(words, invocation)), invocation.socket)


def demo(words: Words, invocation: Invocation) -> int:
    from routelet import _demo

    invocation.allow()
    words.end()
    return _demo.run()


def _check(words: Words, invocation: Invocation) -> None:
    from routelet.config import load
    from routelet.config._check import check

    path = _only_file(words, invocation)
    warnings = check(load(path))
    if invocation.json:
        invocation.print_json({"warnings": warnings})
    else:
        warn(warnings)
        print(f"{path} is valid")


def _import(words: Words, invocation: Invocation) -> None:
    from routelet.config._import import from_linux

    invocation.allow("partial")
    paths = [words.take("files that hold the output of `ip`, or -"), *words.rest()]
    config, warnings = from_linux(paths, words.context.table_numbers, partial=invocation.partial)
    if invocation.json:
        invocation.print_json({"toml": config.to_toml(), "warnings": warnings})
    else:
        warn(warnings)
        print(config.to_toml(), end="")


_VERBS = Keywords({"check": _check, "import": _import})


def config(words: Words, invocation: Invocation) -> None:
    _VERBS.take(words, "verb")(words, invocation)
