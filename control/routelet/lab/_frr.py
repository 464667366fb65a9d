"""The FRR of one lab router. The router stays in this process; its twins and FRR have a namespace.

On a kernel with no vrf driver, each VRF has another namespace and another FRR.
"""

import contextlib
import functools
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, cast

from attrs import evolve

from routelet import config
from routelet._daemon.fpm import FpmServer
from routelet._daemon.kernel import Kernel
from routelet._daemon.lifecycle import full_status
from routelet._engine.engine import Engine
from routelet._formats.files import read_text
from routelet._protocol import Change
from routelet._testbed import Frr, Namespace, TestbedError
from routelet.lab import _frr_vrfs
from routelet.lab._errors import CommandError
from routelet.lab._sandbox import Sandbox
from routelet.model import ConfigError, Interface, InvalidError, NotFoundError, Status, Vrf

_FPM = config.Fpm(hold_time=0)
_ROUTE_MAP_DELAY = 5  # bgpd's default, in seconds


def _read(given: object, router: str) -> tuple[str, str]:
    """The text, and its name in errors. A string of one word is a path, since no command is that short."""
    if not isinstance(given, str | os.PathLike):
        raise InvalidError(f"{given!r} is neither the path of an frr.conf nor its text", "frr")
    if isinstance(given, str) and len(given.split()) != 1 and not os.path.isfile(given):  # noqa: PTH113
        return given, f"{router}'s frr.conf"
    try:
        name, text = read_text(given)
    except ConfigError as error:
        raise ConfigError(str(error), "frr") from None
    return text, name


def _for_the_lab(text: str) -> str:
    """The lab chooses where zebra connects, and where logs go. Every line keeps its number, for errors."""
    text = re.sub(r"^[ \t]*(no )?fpm address\b.*", "!", text.replace("\r\n", "\n"), flags=re.M)
    return re.sub(r"^[ \t]*log file[ \t]+(\S*/)?", "log file /var/log/frr/", text, flags=re.M)


class RouterFrr:
    """The constructor checks the file's syntax. The daemons start meanwhile, and `ready` awaits them.

    With `daemons`, those run in place of the ones that the file needs.
    """

    def __init__(
        self, sandbox: Sandbox, engine: Engine, name: str, given: object, daemons: Sequence[str] | None
    ) -> None:
        self._sandbox, self._name, self._engine, self._daemons = sandbox, name, engine, daemons
        self._map_delay = _ROUTE_MAP_DELAY
        self.maps_apply_at = 0.0  # by time.monotonic()
        self.stopped = False
        text, self._source = _read(given, name)
        self._text = _for_the_lab(text)
        self._namespaces: dict[str | None, Namespace] = {}  # by VRF, as are the instances
        self._instances: dict[str | None, Frr] = {}
        self._starting: list[Future[None]] = []
        with contextlib.ExitStack() as parts:
            parts.callback(self._remove_namespaces)
            self.namespace = self._namespace(None)
            engine.commit([Change("replace", "vrfs", [*map(self.placed, self._vrfs())])], "config")
            self._kernel = Kernel(engine, config.Kernel(twins=True, netns=self.namespace.name))
            parts.callback(self._kernel.close)
            self._kernel.start()
            self._fpm = FpmServer(engine, self._kernel, _FPM)
            parts.callback(lambda: self._fpm.close())  # which `start` replaces
            self._fpm.start()
            parts.callback(self._kill)
            self._starter = parts.enter_context(ThreadPoolExecutor(1))
            self.main = self._add(None)
            self.follow_vrfs()
            self._parts = parts.pop_all()

    def _vrfs(self) -> Sequence[Vrf]:
        return cast(Sequence[Vrf], self._engine.select("vrfs", {}))

    @functools.cached_property
    def _has_vrf_driver(self) -> bool:
        probe = "ip link add name probe type vrf table 1"
        return not self.namespace.run("unshare", "--net", *probe.split(), check=False).returncode

    def _namespace(self, vrf: str | None) -> Namespace:
        if vrf not in self._namespaces:
            self._namespaces[vrf] = self._sandbox.namespace(
                f"{self._name}-{vrf}" if vrf else self._name, "frr"
            )
        return self._namespaces[vrf]

    def placed(self, vrf: Vrf) -> Vrf:
        """A file's `netns` is for the real machine, whose namespaces are not the lab's to enter."""
        return evolve(vrf, netns=None if self._has_vrf_driver else self._namespace(vrf.name).name)

    def follow_vrfs(self) -> dict[str | None, Frr]:
        """Gives the instances that the router has a use for, after starting any that it lacks."""
        apart = (vrf.name for vrf in self._vrfs() if vrf.netns)
        return {vrf: self._instances.get(vrf) or self._add(vrf) for vrf in (None, *apart)}

    def _add(self, vrf: str | None) -> Frr:
        text = self._text
        if vrf or ("vrf" in text and not self._has_vrf_driver):
            text = _frr_vrfs.share_of(text, vrf, self._source)
        frr = self._instances[vrf] = Frr(
            self._namespace(vrf),
            text,
            _FPM._port,
            self._daemons or (),
            source=self._source,
            hostname=self._name,
            exact=self._daemons is not None,
        )
        if not self.stopped:
            self._in_background(frr.start)
        frr.check()
        return frr

    def _in_background(self, start: Callable[[], None]) -> None:
        def run() -> None:
            start()
            self._note(self._text)

        self._starting.append(self._starter.submit(run))

    def _note(self, lines: str) -> None:
        """bgpd acts on a changed route map only after a delay, and shows no sign of waiting."""
        for seconds in re.findall(r"^\s*bgp route-map delay-timer (\d+)", lines, re.M):
            self._map_delay = int(seconds)
        has_bgp = any(frr.running("bgpd") for frr in [*self._instances.values()])
        if has_bgp and re.search(r"^\s*(no )?route-map ", lines, re.M):
            self.maps_apply_at = time.monotonic() + self._map_delay

    def settled(self) -> dict[str | None, Frr]:
        """The instances, once they have started or failed to."""
        instances = self.follow_vrfs()
        wait(self._starting)
        return instances

    @contextlib.contextmanager
    def ready(self) -> Iterator[dict[str | None, Frr]]:
        """Waits for FRR to have started. Errors name the router, and a daemon that has ended."""
        try:
            if self.stopped:
                raise TestbedError("it is stopped")
            instances = self.settled()
            for future in self._starting:
                future.result()
            for frr in instances.values():
                for name, process in frr.processes.items():
                    if process.poll() is not None and name not in frr.killed:
                        last = "\n".join(process.log().splitlines()[-10:])
                        raise TestbedError(f"{name} ended with status {process.returncode}:\n{last}")
            yield instances
        except TestbedError as error:
            raise CommandError(f"{self._name}: {error}") from None

    def has_its_twins(self) -> bool:
        """Whether each is made and set up, in its VRF."""
        made = {
            (i.name, i.vrf) for each in self._kernel.namespaces() for i in [*each.links.interfaces.values()]
        }
        interfaces = cast(Sequence[Interface], self._engine.select("interfaces", {}))
        return all((each.name, each.vrf) in made for each in interfaces if each._type.twin)

    def stop(self) -> None:
        self.stopped = True
        wait(self._starting)
        self._starting.clear()
        for frr in self._instances.values():
            frr.halt()
        self._fpm.close()
        self._fpm.withdraw()

    def start(self) -> None:
        self._fpm = FpmServer(self._engine, self._kernel, _FPM)
        self._fpm.start()
        self.stopped = False
        for frr in self._instances.values():
            self._in_background(frr.start)

    def stop_daemon(self, name: str) -> None:
        for frr in self._with_daemon(name):
            frr.kill(name)

    def start_daemon(self, name: str) -> None:
        for frr in self._with_daemon(name):
            self._in_background(functools.partial(frr.revive, name))

    def _with_daemon(self, name: str) -> list[Frr]:
        if self.stopped:
            raise InvalidError(f"{self._name} is stopped; start it first", "daemon")
        instances = self.settled().values()
        if not (found := [frr for frr in instances if name in frr.processes]):
            names = ", ".join(dict.fromkeys(each for frr in instances for each in frr.processes))
            raise NotFoundError(f"{self._name} has no {name}; its daemons are {names}", "daemon")
        return found

    def vtysh(self, commands: tuple[str, ...], *, parse: bool) -> Any:
        if not all(isinstance(command, str) for command in commands):
            raise InvalidError("each command is a string")
        lines = [line.strip() for command in commands for line in command.splitlines() if line.strip()]
        if not lines:
            raise InvalidError("give a command, such as 'show ip route'")
        if parse and lines[-1].split()[-1] != "json":
            lines[-1] += " json"
        text = "\n".join(lines)
        with self.ready() as instances:
            vrf, own = _frr_vrfs.addressed(lines, [name for name in instances if name])
            instances[vrf].extend(text)
            output = instances[vrf].vtysh(*own)
        self._note(text)
        try:
            return json.loads(output or "{}") if parse else output
        except ValueError:
            raise CommandError(f"{self._name}: `{lines[-1]}` gave no JSON, but: {output.strip()}") from None

    def log(self) -> str:
        """What the daemons have logged, in order of time."""
        lines = (line for frr in self.settled().values() for line in frr.log())
        return "".join(sorted(lines, key=lambda line: line[: len("2000/01/01 00:00:00")]))

    def status(self) -> Status:
        return full_status(self._engine, self._kernel, self._fpm)

    def _kill(self) -> None:
        for namespace in self._namespaces.values():
            namespace.kill()

    def _remove_namespaces(self) -> None:
        for namespace in self._namespaces.values():
            self._sandbox.remove(namespace)

    def close(self) -> None:
        self._parts.close()
