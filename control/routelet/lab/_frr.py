"""The FRR of one lab router. The router stays in this process; its twins and FRR have a namespace."""

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from routelet import config
from routelet._daemon.fpm import FpmServer
from routelet._daemon.kernel import Kernel
from routelet._daemon.lifecycle import full_status
from routelet._engine.engine import Engine
from routelet._testbed import Frr, TestbedError
from routelet.lab._errors import CommandError
from routelet.lab._sandbox import Sandbox
from routelet.model import ConfigError, InvalidError, Status

_ROUTE_MAP_DELAY = 5  # bgpd's default, in seconds


def _read(given: object, router: str) -> tuple[str, str]:
    """The text, and its name in errors. A string of one word is a path, since no command is that short."""
    if not isinstance(given, str | os.PathLike):
        raise InvalidError(f"{given!r} is neither the path of an frr.conf nor its text", "frr")
    if isinstance(given, str) and len(given.split()) != 1 and not os.path.isfile(given):  # noqa: PTH113
        return given, f"{router}'s frr.conf"
    try:
        return Path(given).read_text(encoding="utf-8-sig", errors="replace"), os.fspath(given)
    except OSError as error:
        raise ConfigError(f"cannot read {os.fspath(given)}: {error.strerror}", "frr") from None


def _for_the_lab(text: str) -> str:
    """The lab chooses where zebra connects. Every line keeps its number, for errors."""
    return re.sub(r"^[ \t]*(no )?fpm address\b.*", "!", text.replace("\r\n", "\n"), flags=re.M)


class RouterFrr:
    """The constructor checks the file's syntax. The daemons start meanwhile, and `ready` awaits them."""

    def __init__(self, sandbox: Sandbox, engine: Engine, name: str, given: object) -> None:
        self._name, self._engine = name, engine
        self._map_delay = _ROUTE_MAP_DELAY
        self.maps_apply_at = 0.0  # by time.monotonic()
        text, source = _read(given, name)
        with contextlib.ExitStack() as parts:
            self.namespace = sandbox.namespace(name, "frr")
            parts.callback(sandbox.remove, self.namespace)
            self._kernel = Kernel(engine, config.Kernel(twins=True, netns=self.namespace.name))
            self._fpm = FpmServer(engine, self._kernel, settings := config.Fpm(hold_time=0))
            for part in (self._kernel, self._fpm):
                parts.callback(part.close)
                part.start()
            self._frr = Frr(self.namespace, _for_the_lab(text), settings._port, source=source, hostname=name)
            parts.callback(self.namespace.kill)
            self._started = parts.enter_context(ThreadPoolExecutor(1)).submit(self._start, text)
            self._frr.check()
            self._parts = parts.pop_all()

    def _start(self, text: str) -> None:
        self._frr.start()
        self._note(text)

    def _note(self, lines: str) -> None:
        """bgpd acts on a changed route map only after a delay, and shows no sign of waiting."""
        for seconds in re.findall(r"^\s*bgp route-map delay-timer (\d+)", lines, re.M):
            self._map_delay = int(seconds)
        if self._frr.running("bgpd") and re.search(r"^\s*(no )?route-map ", lines, re.M):
            self.maps_apply_at = time.monotonic() + self._map_delay

    @contextlib.contextmanager
    def ready(self) -> Iterator[Frr]:
        """Waits for FRR to have started. Errors name the router, and a daemon that has ended."""
        try:
            self._started.result()
            for name, process in self._frr.processes.items():
                if process.poll() is not None:
                    last = "\n".join(process.log().splitlines()[-10:])
                    raise TestbedError(f"{name} ended with status {process.returncode}:\n{last}")
            yield self._frr
        except TestbedError as error:
            raise CommandError(f"{self._name}: {error}") from None

    def vtysh(self, commands: tuple[str, ...], *, parse: bool) -> Any:
        if not all(isinstance(command, str) for command in commands):
            raise InvalidError("each command is a string")
        lines = [line.strip() for command in commands for line in command.splitlines() if line.strip()]
        if not lines:
            raise InvalidError("give a command, such as 'show ip route'")
        if parse and lines[-1].split()[-1] != "json":
            lines[-1] += " json"
        text = "\n".join(lines)
        with self.ready() as frr:
            frr.extend(text)
            output = frr.vtysh(*lines)
        self._note(text)
        try:
            return json.loads(output or "{}") if parse else output
        except ValueError:
            raise CommandError(f"{self._name}: `{lines[-1]}` gave no JSON, but: {output.strip()}") from None

    def log(self) -> str:
        """What the daemons have logged, in order of time."""
        wait([self._started])
        lines = (line for process in self._frr.processes.values() for line in process.log().splitlines(True))
        return "".join(sorted(lines, key=lambda line: line[: len("2000/01/01 00:00:00")]))

    def status(self) -> Status:
        return full_status(self._engine, self._kernel, self._fpm)

    def close(self) -> None:
        self._parts.close()
