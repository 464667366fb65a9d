"""`run`, which starts the daemon."""

from routelet import _daemon
from routelet._cli.invocation import Invocation
from routelet._formats.ip.words import Words


def run(words: Words, invocation: Invocation) -> None:
    invocation.allow("state", "last_good")
    file = words.take("a configuration file")
    words.end()
    _daemon.run(file, invocation.socket, invocation.state, last_good=invocation.last_good)
