"""`system`: the appliance's slots, and upgrade, rollback and reset."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from routelet._cli.invocation import Invocation, warn
from routelet._cli.system import bootenv, status, upgrade
from routelet._formats.ip.words import Grammar, Keywords, Words, sets, takes
from routelet.model import RouterError, _convert

_TRIAL_SECONDS = 600
_NO_REBOOT = {"noreboot": sets(reboot=False)}
_UPGRADE = Grammar(_NO_REBOOT | {"timeout": takes("timeout", partial(_convert.integer, low=10, high=43200))})


def _say(invocation: Invocation, text: str) -> None:
    if not invocation.json:
        print(text, flush=True)


def _status(words: Words, invocation: Invocation) -> None:
    words.end()
    _show(invocation)


def _show(invocation: Invocation) -> None:
    slots, problem = status.slots(), status.data_problem()
    if invocation.json:
        invocation.print_json({"slots": [slot._asdict() for slot in slots], "data_problem": problem})
        return
    width = max(len(slot.version or "") for slot in slots)
    for slot in slots:
        facts = [slot.state, *["running"] * slot.running, *["boots next"] * slot.next]
        reason = f": {slot.reason}" if slot.reason else ""
        print(f"slot {slot.name}  {slot.version or '-':{width}}  {', '.join(facts)}{reason}")
    warn(filter(None, [problem]))


def _finish(invocation: Invocation, reboot: bool) -> None:
    _show(invocation)
    if reboot:
        _say(invocation, "rebooting")
        sys.stdout.flush()
        upgrade.reboot()


def _upgrade(words: Words, invocation: Invocation) -> None:
    bundle = Path(words.take("a bundle"))
    options = _UPGRADE.read(words)
    words.end()
    with upgrade.alone():
        version = upgrade.verify(bundle)
        _say(invocation, f"installing {version} in slot {bootenv.other(bootenv.running())}")
        upgrade.install(bundle, version, options.get("timeout", _TRIAL_SECONDS))
        _finish(invocation, options.get("reboot", True))


def _rollback(words: Words, invocation: Invocation) -> None:
    options = Grammar(_NO_REBOOT).read(words)
    words.end()
    with upgrade.alone():
        changes_slot = upgrade.rollback() != bootenv.running()
        _finish(invocation, changes_slot and options.get("reboot", True))


def _reset(words: Words, invocation: Invocation) -> None:
    forced = Grammar({"force": sets(force=True)}).read(words)
    words.end()
    with upgrade.alone():
        if not forced:
            _confirm("this erases all of /data: configuration, history, SSH keys and scripts")
        upgrade.reset()
        _finish(invocation, reboot=True)


def _confirm(consequence: str) -> None:
    if not sys.stdin.isatty():
        raise RouterError(f"{consequence}; if you mean it, use `routelet system reset force`")
    print(f"routelet: {consequence}. Type reset to go on: ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip() != "reset":
        raise RouterError("nothing was erased")


_VERBS: Keywords[Callable[[Words, Invocation], None]] = Keywords(
    {"status show": _status, "upgrade": _upgrade, "rollback": _rollback, "reset": _reset}
)


def system(words: Words, invocation: Invocation) -> None:
    invocation.allow()
    (_VERBS.take(words, "verb") if words else _status)(words, invocation)
