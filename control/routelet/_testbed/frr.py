"""A private FRR inside a namespace."""

import json
import re
import shutil
import tempfile
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from routelet._testbed.namespace import Namespace
from routelet._testbed.process import Process, Word, run

FRR_PROGRAMS = Path("/usr/lib/frr")

# The lines of a configuration that show that it needs a daemon.
_NEEDED_BY = {
    "staticd": r"(ip|ipv6) route ",
    "bgpd": r"router bgp ",
    "ospfd": r"router ospf\b",
    "ospf6d": r"router ospf6",
    "isisd": r"router isis ",
    "bfdd": r"(.* )?bfd\b",
    "pbrd": r"(pbr-map|pbr-policy|nexthop-group) ",
}

# Each daemon keeps crash logs under /var/tmp, and leaves them there when it is killed.
_WITH_PRIVATE_TMP = ("sh", "-c", 'mount -t tmpfs tmpfs /var/tmp && exec "$@"', "sh")


class Frr:
    """zebra and the other daemons, whose `processes` are kept by name."""

    def __init__(
        self,
        namespace: Namespace,
        config: str,
        fpm: int | None,
        daemons: Iterable[str],
        zebra_options: Iterable[Word],
    ) -> None:
        self.namespace = namespace
        self.processes: dict[str, Process] = {}
        self.directory = Path(tempfile.mkdtemp(prefix="frr-", dir=namespace.directory))
        shutil.chown(self.directory, "frr", "frr")
        (self.directory / "vtysh.conf").touch()
        self._config = self.directory / "frr.conf"
        self._config.write_text(textwrap.dedent(config) + "\n")
        self._zebra_options = [*zebra_options]
        if fpm is not None:
            self._zebra_options += ["-M", "dplane_fpm_nl"]
            (self.directory / "zebra.conf").write_text(f"fpm address 127.0.0.1 port {fpm}\n")
        needed = [name for name, line in _NEEDED_BY.items() if re.search(rf"^\s*{line}", config, re.M)]
        self._daemons = [*dict.fromkeys(["zebra", *needed, *daemons])]
        self.start()

    def start(self) -> None:
        """Starts the daemons that are not running, and loads the configuration."""
        for name in self._daemons:
            if name not in self.processes or self.processes[name].poll() is not None:
                self._start(name)
        self._vtysh("-f", self._config)

    def _start(self, name: str) -> None:
        config, vty, zserv = (self.directory / file for file in (f"{name}.conf", f"{name}.vty", "zserv.api"))
        config.touch()
        config.chmod(0o644)
        sockets = [vty, zserv] if name == "zebra" else [vty]
        for stale in sockets:
            stale.unlink(missing_ok=True)
        self.processes[name] = self.namespace.spawn(
            *_WITH_PRIVATE_TMP,
            FRR_PROGRAMS / name,
            *("-f", config, "-i", self.directory / f"{name}.pid", "-z", zserv),
            *("--vty_socket", self.directory, "-P", 0, "--log", "stdout", "--log-level", "informational"),
            *(self._zebra_options if name == "zebra" else ()),
            label=name,
        )
        self.processes[name].wait_ready(lambda: all(path.exists() for path in sockets), name)

    def stop(self, *names: str) -> None:
        """Stops these daemons, or all of them, with SIGTERM."""
        for name in names or self._daemons[::-1]:
            self.processes[name].stop()

    def _vtysh(self, *words: Word) -> str:
        return run("vtysh", "--vty_socket", self.directory, "--config_dir", self.directory, *words).stdout

    def vtysh(self, *commands: str) -> str:
        return self._vtysh(*(word for command in commands for word in ("-c", command)))

    def configure(self, *lines: str) -> None:
        self.vtysh("configure terminal", *lines)

    def json(self, command: str) -> Any:
        """The parsed answer to a `show` command."""
        return json.loads(self.vtysh(f"{command} json") or "{}")
