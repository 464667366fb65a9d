"""`restart`."""

from routelet._cli.invocation import Invocation
from routelet._formats.ip.words import Words


def restart(words: Words, invocation: Invocation) -> None:
    invocation.allow()
    words.end()
    invocation.backend.restart()
