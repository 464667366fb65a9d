"""The process that holds a lab. Its arguments are the lab's name, its file and the lock's descriptor."""

import json
import logging
import os
import signal
import sys
import tempfile
import traceback
import warnings
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Listener
from pathlib import Path
from typing import Any

from attrs import asdict

from routelet._cli.lab.home import Home
from routelet._daemon.api_server import ApiServer
from routelet._daemon.api_socket import listening
from routelet._testbed import signals
from routelet.lab import ConvergenceError, FrrRouter, Lab, LabRouter, NamespaceHost, Switch, _frr_state
from routelet.lab._convergence import pending_now
from routelet.lab._faults import Faults
from routelet.lab._link import Node
from routelet.model import InvalidError, NotFoundError, RouterError

_TURN = 5  # seconds that one request may wait for convergence, since all the others wait for it


class Server:
    """Each public method answers the request of its name."""

    def __init__(self, lab: Lab, home: Home, file: Path, parts: ExitStack) -> None:
        self._lab, self._file = lab, file
        self._sockets: dict[Node, Path] = {}  # the routers' APIs
        for number, node in enumerate(lab.nodes.values()):
            if isinstance(node, LabRouter) and node._closed:
                continue
            if isinstance(node, FrrRouter | NamespaceHost) and not node._container:  # a script's
                node._contain((), {}, file.parent)
            if isinstance(node, FrrRouter):
                self._sockets[node] = node._api_socket
            elif isinstance(node, LabRouter):
                self._sockets[node] = path = home.folder / str(number)
                listener = parts.enter_context(listening(str(path), None))
                parts.enter_context(closing(ApiServer(listener, node._engine, node.status)))

    def status(self) -> dict[str, Any]:
        try:
            pending = pending_now(self._lab.nodes.values(), self._lab._topology)
        except RouterError as error:
            pending = [str(error)]
        return {
            "file": str(self._file),
            "nodes": [*map(self._describe, self._lab.nodes.values())],
            "links": [{"ends": [*map(str, link.ends)], "carrier": link.carrier} for link in self._lab.links],
            "pending": pending,
            "warnings": self.warnings(),
        }

    def _describe(self, node: Node) -> dict[str, Any]:
        running = node not in self._lab._stopped
        return {
            "name": node.name,
            "kind": "router"
            if isinstance(node, LabRouter)
            else "switch"
            if isinstance(node, Switch)
            else "host",
            "running": running,
            "socket": str(self._sockets[node]) if node in self._sockets else None,
            "sessions": [*_frr_state.sessions(node)] if running and isinstance(node, FrrRouter) else [],
        }

    def warnings(self) -> list[str]:
        routers = (
            node for node in self._sockets if isinstance(node, LabRouter) and node not in self._lab._stopped
        )
        present = (f"{router.name}: {each}" for router in routers for each in router.status().warnings)
        return [*dict.fromkeys([*self._lab.warnings, *present])]

    def enter(self, name: str, command: list[str], folder: str, terminal: str) -> list[str]:
        """The words that run the command in the node."""
        if (node := self._lab._node(name, "node")) in self._lab._stopped:
            raise InvalidError(f"{name} is stopped; run `routelet lab start {name}`")
        if isinstance(node, FrrRouter | NamespaceHost) and node._container:
            script = (
                'cd "$1" 2>/dev/null; shift; [ $# != 0 ] || set -- "$(command -v bash || echo sh)"; exec "$@"'
            )
            shell = ("sh", "-c", script, name, folder)
            return [*node._container.command("--pid"), f"TERM={terminal}", *shell, *command]
        if node in self._sockets and command[:1] == ["routelet"]:
            return [sys.executable, "-Pm", "routelet", "--socket", str(self._sockets[node]), *command[1:]]
        only = "; only `routelet` runs there" * (node in self._sockets)
        raise InvalidError(f"{name} has no namespace to run programs in{only}")

    def draw(self) -> str:
        return self._lab.draw()

    def converge(self) -> list[str]:
        """What is still to happen after one turn."""
        try:
            self._lab.converge(timeout=_TURN)
        except ConvergenceError as error:
            return [*error.pending]
        return []

    def ping(self, sources: list[str], targets: list[str]) -> dict[str, Any]:
        result = self._lab.ping_all(sources or None, targets or None)
        return {"failed": result.failed, "text": str(result)}

    def power(self, action: str, name: str, daemon: str | None) -> None:
        getattr(self._lab, action)(name, daemon=daemon)

    def link(self, name: str, dev: str, action: str, faults: dict[str, Any]) -> None:
        """Sets it up or down or, for netem, replaces the faults of what that end sends."""
        if not (leg := self._lab._topology.leg_from(self._lab._node(name, "node"), dev)):
            raise NotFoundError(f"{name} has no link on {dev}")
        if action == "netem":
            leg.link.set(sender=leg.start, **asdict(Faults(**faults)))
        else:
            leg.link._set_up(action == "up")

    def _answer(self, request: bytes) -> bytes:
        verb, arguments = json.loads(request)
        try:
            answer = None, getattr(self, verb)(**arguments)
        except RouterError as error:
            return json.dumps([str(error), None]).encode()
        except Exception as error:  # which must not take the lab down
            traceback.print_exc()
            return json.dumps([f"the lab could not do that: {error!r}", None]).encode()
        return json.dumps(answer).encode()


def main(name: str, file: str, lock: str) -> None:
    home = Home(name)
    os.set_inheritable(int(lock), False)
    tempfile.tempdir = str(home.folder)  # so that even a crash leaves nothing elsewhere
    # `lab up` shows the log so far, and then the lab's warnings, which these two would repeat.
    warnings.filterwarnings("ignore", category=UserWarning)
    logging.getLogger("routelet").addHandler(quiet := logging.NullHandler())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with suppress(KeyboardInterrupt), signals.unwinding(), ExitStack() as parts:
        try:
            server = Server(parts.enter_context(closing(Lab.load(file))), home, Path(file).absolute(), parts)
        except RouterError as error:
            sys.exit(str(error))
        sys.stdout.flush()
        listener = parts.enter_context(Listener(str(home.socket), backlog=64))
        home.ready.touch()
        logging.getLogger("routelet").removeHandler(quiet)
        while True:
            with listener.accept() as client, suppress(OSError, EOFError):
                client.send_bytes(server._answer(client.recv_bytes()))


if __name__ == "__main__":
    main(*sys.argv[1:])
