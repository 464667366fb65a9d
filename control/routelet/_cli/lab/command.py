"""The verbs of `routelet lab`."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from routelet._cli.invocation import Invocation, warn
from routelet._cli.lab.home import Home
from routelet._formats.ip.words import Keywords, UsageError, Words
from routelet._formats.netem import read_options
from routelet._testbed import lacking, wait_until
from routelet._testbed.process import environment
from routelet._testbed.testbed import REMEDIES, remove_abandoned
from routelet.model import MachineError, NotFoundError, RouterError, UnreachableError
from routelet.model._display import Section, printable

_LONGEST_NAME = 40  # sockets' paths hold it
_CONVERGE_SECONDS = 90  # by default OSPF waits 40 before it elects, and then some more


def lab(words: Words, invocation: Invocation) -> int | None:
    invocation.allow("name")
    return _VERBS.take(words if words else Words(["status"], words.context), "verb")(words, invocation)


def _name_of(given: str) -> str:
    """A lab is named after its file."""
    stem = re.sub(r"([.-]clab)?\.(ya?ml|py)$", "", Path(given).name)
    return re.sub(r"[^\w.-]", "_", stem, flags=re.ASCII)[:_LONGEST_NAME] or "lab"


def _homes(name: str | None) -> list[Home]:
    if os.geteuid():
        raise MachineError("a lab that stays up needs root; run it with sudo")
    homes = Home.all()
    chosen = [home for home in homes if not name or home.name == _name_of(name)]
    if name and not chosen:
        others = f"; those that are up are {', '.join(home.name for home in homes)}" * bool(homes)
        raise NotFoundError(f"no lab named {_name_of(name)} is up{others}")
    return chosen


def _chosen(name: str | None) -> Home:
    if not (homes := _homes(name)):
        raise UnreachableError("no lab is up; start one with `routelet lab up FILE`")
    if len(homes) > 1:
        raise UsageError(f"choose a lab with --name: {', '.join(home.name for home in homes)}")
    return homes[0]


def _up(words: Words, invocation: Invocation) -> None:
    file = words.take("a topology file or a script")
    words.end()
    if missing := lacking(frr=False):
        raise MachineError(f"a lab that stays up needs {missing}; {REMEDIES.get(missing, 'install it')}")
    home = Home(_name_of(invocation.name or file))
    lock = home.claim()
    with home.log.open("wb") as log:
        server = subprocess.Popen(
            [sys.executable, "-Pm", "routelet._cli.lab.server", home.name, file, str(lock)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock],
            start_new_session=True,
        )
    os.close(lock)
    try:
        home.pid.write_text(str(server.pid))
        wait_until(lambda: home.ready.exists() or server.poll() is not None, "the lab", float("inf"))
        said = home.log.read_text("utf-8", errors="replace")
        if server.returncode is not None:
            raise RouterError(said.strip() or f"the lab ended with status {server.returncode}")
    except BaseException:
        home.remove()
        remove_abandoned()
        raise
    server.returncode = 0  # it outlives this process, which Popen would warn of
    print(said, end="", file=sys.stderr)
    warn(map(printable, home.ask("warnings")))
    print(f"{home.name} is up; see `routelet lab status`, or enter a node with `routelet lab exec NODE`")


def _down(words: Words, invocation: Invocation) -> None:
    name = words.take("a lab's name or file") if words else invocation.name
    words.end()
    if _homes(name):
        _chosen(name).remove()
    remove_abandoned()


def _status(words: Words, invocation: Invocation) -> None:
    words.end()
    labs = [{"name": home.name, **_status_of(home)} for home in _homes(invocation.name)]
    if invocation.json:
        invocation.print_json(labs)
        return
    print("\n\n".join("\n".join(_section(each).lines()) for each in labs) or "no lab is up")


def _status_of(home: Home) -> dict[str, Any]:
    try:
        return dict(home.ask("status"))
    except UnreachableError as error:
        return {"error": str(error)}


def _section(lab: dict[str, Any]) -> Section:
    if "error" in lab:
        return Section(lab["error"])
    rows: list[dict[str, object]] = []
    for node in lab["nodes"]:
        first, *others = node["sessions"] or [""]
        state = "running" if node["running"] else "stopped"
        rows.append({"node": node["name"], "kind": node["kind"], "state": state, "sessions": first})
        rows += [{"sessions": each} for each in others]
    notes = [
        *(f"no carrier: {' - '.join(link['ends'])}" for link in lab["links"] if not link["carrier"]),
        *(f"not converged: {line}" for line in lab["pending"]),
        *(f"warning: {line}" for line in lab["warnings"]),
    ]
    return Section(f"{lab['name']}, from {lab['file']}", rows, notes)


def _exec(words: Words, invocation: Invocation) -> None:
    name, command = words.take("a node"), words.rest("a command")
    whole = _chosen(invocation.name).ask(
        "enter",
        name=name,
        command=command[command[:1] == ["--"] :],
        folder=str(Path.cwd()),
        terminal=os.environ.get("TERM", "dumb"),
    )
    os.execvpe(whole[0], whole, os.environ if whole[0] == sys.executable else environment())


def _draw(words: Words, invocation: Invocation) -> None:
    file = words.take("a file") if words else None
    words.end()
    from routelet.lab import Drawing

    drawing = Drawing(_chosen(invocation.name).ask("draw"))
    drawing._save(file) if file else print(drawing, end="")


def _ping(words: Words, invocation: Invocation) -> int:
    names = words.rest("a node")
    if len(names) > 2:
        raise UsageError(f"unexpected {names[2]!r} after a source and a target")
    home, deadline = _chosen(invocation.name), time.monotonic() + _CONVERGE_SECONDS
    while (pending := home.ask("converge")) and time.monotonic() < deadline:
        pass
    warn(f"not converged: {printable(line)}" for line in pending)
    result = {"pending": pending, **home.ask("ping", sources=names[:1], targets=names[1:])}
    invocation.print_json(result) if invocation.json else print(result["text"])
    return int(bool(result["failed"]))


def _power(action: str, words: Words, invocation: Invocation) -> None:
    name, daemon = words.take("a node"), words.take("a daemon") if words else None
    words.end()
    _chosen(invocation.name).ask("power", action=action, name=name, daemon=daemon)


def _link(words: Words, invocation: Invocation) -> None:
    name, _, dev = (end := words.take("NODE:INTERFACE")).partition(":")
    if not dev:
        raise UsageError(f"{end!r} is not NODE:INTERFACE")
    verb, faults = _LINK_VERBS.take(words, "verb"), {}
    if verb == "netem":
        try:
            qdisc = read_options(dev, "netem", words.rest("an impairment"))
        except ValueError as error:
            raise UsageError(str(error)) from None
        if qdisc.ignored:
            raise UsageError(f"a link has nothing for `{' '.join(qdisc.ignored)}`; see `routelet lab help`")
        faults = qdisc.faults
    words.end()
    _chosen(invocation.name).ask("link", name=name, dev=dev, action=verb, faults=faults)


_LINK_VERBS = Keywords({verb: verb for verb in ("up", "down", "netem")})
_VERBS: Keywords[Callable[[Words, Invocation], int | None]] = Keywords(
    {
        "up": _up,
        "down": _down,
        "status": _status,
        "exec": _exec,
        "draw": _draw,
        "ping": _ping,
        "link": _link,
        **{action: partial(_power, action) for action in ("stop", "start", "restart")},
    }
)
