"""`run`, which starts the daemon."""

from routelet import _daemon
from routelet._cli.configure import only_file
from routelet._cli.invocation import Invocation
from routelet._formats.ip.words import Words


def run(words: Words, invocation: Invocation) -> None:
    file = only_file(words, invocation, "state", "last_good")
    _daemon.run(file, invocation.socket, invocation.state, last_good=invocation.last_good)
