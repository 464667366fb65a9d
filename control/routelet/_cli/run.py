"""`run` and `demo`. They import late, so that the other commands start quickly."""

from routelet._cli.configure import only_file
from routelet._cli.invocation import Invocation
from routelet._formats.ip.words import Words


def run(words: Words, invocation: Invocation) -> None:
    from routelet import _daemon

    file = only_file(words, invocation, "state", "last_good")
    _daemon.run(file, invocation.socket, invocation.state, last_good=invocation.last_good)


def demo(words: Words, invocation: Invocation) -> int:
    from routelet._cli.demo import run as run_demo

    invocation.allow()
    words.end()
    return run_demo()
