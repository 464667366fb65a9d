"""`shell`: a Python prompt that is connected to the router."""

import builtins
import code
import importlib
import importlib.util
import sys
from contextlib import suppress

from routelet import api, model, packet
from routelet._cli.invocation import Invocation
from routelet._formats.ip.words import Words
from routelet.model._display import Displayed

_PACKETS = ("Packet", "ip", "udp", "tcp", "icmp")


def _show(value: object) -> None:
    """Gives the standard prompt the tables that IPython shows."""
    if isinstance(value, Displayed):
        print(value._text())
        vars(builtins)["_"] = value
    else:
        sys.__displayhook__(value)


def shell(words: Words, invocation: Invocation) -> None:
    invocation.allow()
    words.end()
    router = invocation.router
    banner = f"routelet {router.status().version}: `r` is the router, as owner {router.owner}. Try help(r)."
    names = {name: getattr(module, name) for module in (api, model) for name in module.__all__}
    names |= {name: getattr(packet, name) for name in _PACKETS} | {"r": router}
    if not sys.stdin.isatty():  # a script stops at its first error, which sets the exit status
        exec(compile(sys.stdin.read(), "<stdin>", "exec"), names | {"__name__": "__main__"})
    elif importlib.util.find_spec("IPython"):
        print(banner)
        options = ["--no-banner", "--HistoryManager.hist_file=:memory:"]  # since a line may hold a key
        importlib.import_module("IPython").start_ipython(argv=options, user_ns=names)
    else:
        with suppress(ImportError):  # some builds of Python have no readline
            import readline
            import rlcompleter

            readline.set_completer(rlcompleter.Completer(names).complete)
            readline.parse_and_bind(
                "bind ^I rl_complete" if "libedit" in str(readline.__doc__) else "tab: complete"
            )
        sys.displayhook = _show
        code.interact(banner, local=names, exitmsg="")
