"""A private FRR inside a namespace."""

import re
import shutil
import socket
import tempfile
import textwrap
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from routelet._testbed.installation import find_installation
from routelet._testbed.namespace import Namespace
from routelet._testbed.process import Process, TestbedError, Word
from routelet.model import ConfigError, MachineError

# The lines that show that a daemon is needed. vtysh drops those of a daemon that is not running, in silence.
_NEEDED_BY = {
    "staticd": r"(ip|ipv6) route ",
    "bgpd": r"router bgp\b",
    "ospfd": r"(router|ip) ospf\b",
    "ospf6d": r"(router|ipv6) ospf6\b",
    "isisd": r"(ip |ipv6 )?router isis ",
    "fabricd": r"(ip |ipv6 )?router openfabric ",
    "ripd": r"router rip\b",
    "ripngd": r"router ripng\b",
    "babeld": r"router babel\b",
    "eigrpd": r"router eigrp ",
    "bfdd": r"((neighbor|ip|ipv6|isis) (.* )?)?bfd\b",
    "pbrd": r"(pbr-map|pbr-policy|nexthop-group) ",
    "vrrpd": r"vrrp ",
    "ldpd": r"mpls ldp\b",
    "nhrpd": r"(ip |ipv6 )?nhrp ",
    "pimd": r"(router|ip) (pim|igmp)\b",
    "pim6d": r"(router pim6|ipv6 pim|ipv6 mld)\b",
    "pathd": r"traffic-eng\b",
}
_FIRST = ("zebra", "mgmtd")  # a daemon that finds either missing waits seconds before it tries again

# FRR has fixed paths for its sockets, state, logs and crash reports. Each is PLACE/frr, and so lands in ours.
_CONFINED = """
    cd "$0" && echo "$1" > /proc/sys/kernel/hostname && shift || exit
    [ ! -d /etc/frr ] || mount -nc --bind frr /etc/frr || exit
    for place in /var/tmp /var/lib /var/log /run; do mount -nc --bind . $place || exit; done
    cd /run/frr && exec "$@"
"""
_INSIDE = Path("/run/frr")
_END_OF_ANSWER = b"\0\0\0"  # and then a byte of status


def needed_daemons(config: str) -> list[str]:
    return [name for name, line in _NEEDED_BY.items() if re.search(rf"^\s*{line}", config, re.M)]


class Frr:
    """zebra and the other daemons, whose `processes` are kept by name. Nothing runs until `start`.

    `source` names the configuration in errors. `daemons` run besides those that it needs or, with `exact`,
    in their place.
    """

    def __init__(
        self,
        namespace: Namespace,
        config: str,
        fpm: int | None,
        daemons: Iterable[str] = (),
        zebra_options: Iterable[Word] = (),
        source: str = "frr.conf",
        hostname: str | None = None,
        exact: bool = False,
    ) -> None:
        if not (installation := find_installation()):
            raise MachineError("FRR is not installed")
        self._installation = installation
        self.namespace = namespace
        self.processes: dict[str, Process] = {}
        self.killed: set[str] = set()  # on purpose
        self._history: list[Process] = []
        home = Path(tempfile.mkdtemp(prefix="frr-", dir=namespace.directory))
        self.directory = home / "frr"
        self.directory.mkdir()
        for path in (home, self.directory):
            shutil.chown(path, "frr", "frr")
        self._hostname = hostname or namespace.label
        (self.directory / "vtysh.conf").write_text(
            f"hostname {self._hostname}\n" * self._hostname[0].isalpha()
        )
        self._source = source
        self._config = self.directory / "frr.conf"
        self._config.write_text(textwrap.dedent(config) + "\n", "utf-8")
        self._zebra_options = [*zebra_options]
        if fpm is not None:
            self._zebra_options += ["-M", "dplane_fpm_nl"]
            (self.directory / "zebra.conf").write_text(f"fpm address 127.0.0.1 port {fpm}\n")
        self._daemons = [name for name in _FIRST if installation.has(name)]
        self._include(daemons if exact else [*needed_daemons(config), *daemons])

    def _include(self, names: Iterable[str]) -> list[str]:
        new = [name for name in dict.fromkeys(names) if name not in self._daemons]
        for name in new:
            if not self._installation.has(name):
                raise MachineError(f"{self._source} needs {name}, which {self._installation.daemons} lacks")
        self._daemons += new
        return new

    def check(self) -> None:
        """Refuses a configuration that has a line that FRR cannot parse. It needs no daemon."""
        self._load(self._config, "--dryrun")

    def start(self) -> None:
        """Starts the daemons that are not running, and loads the configuration."""
        idle = [name for name in self._daemons if not self.running(name)]
        self._start([name for name in idle if name in _FIRST])
        self._start([name for name in idle if name not in _FIRST])
        self._load(self._config)

    def extend(self, config: str) -> None:
        """Starts the further daemons that these lines need, with the route maps and filters now in force."""
        if new := self._include(needed_daemons(config)):
            present = self.directory / "running.conf"
            present.write_text(self.vtysh("show running-config").partition("configuration:\n!")[2], "utf-8")
            self._start(new)
            for name in new:
                self._load(present, "--daemon", name)

    def kill(self, name: str) -> None:
        """As in a crash, it says no goodbye."""
        self.killed.add(name)
        self.processes[name].kill()
        self.processes[name].wait()

    def revive(self, name: str) -> None:
        """Starts a daemon that has ended, with its own lines of the configuration.

        As under watchfrr, the others restart with zebra, since some would never give it their routes again.
        """
        if self.running(name):
            return
        if name == "zebra":
            for other in [*filter(self.running, self.processes)]:
                self.kill(other)
            self.start()
        else:
            self._start([name])
            self._load(self._config, "--daemon", name)

    def halt(self) -> None:
        """Ends every daemon. zebra alone has notice, so that it takes its routes out of the kernel."""
        for name in self.processes.keys() - {"zebra"}:
            self.kill(name)
        if zebra := self.processes.get("zebra"):
            self.killed.add("zebra")
            zebra.stop()

    def log(self) -> list[str]:
        """The lines of every daemon that has run."""
        return [line for process in self._history for line in process.log().splitlines(keepends=True)]

    def running(self, name: str) -> bool:
        return name in self.processes and self.processes[name].poll() is None

    def _start(self, names: Sequence[str]) -> None:
        for name in names:
            config = self.directory / f"{name}.conf"
            config.touch()
            config.chmod(0o644)
            reads_a_file = name == "zebra" or "mgmtd" not in self._daemons  # mgmtd's clients have no -f
            for stale in self._sockets(name):
                stale.unlink(missing_ok=True)
            self.processes[name] = self.namespace.spawn(
                *("unshare", "--uts", "sh", "-c", _CONFINED, self.directory.parent, self._hostname),
                *(*self._installation.loader, self._installation.daemons / name, *self._installation.options),
                *(("-f", _INSIDE / config.name) if reads_a_file else ()),
                *("-i", _INSIDE / f"{name}.pid", "-z", _INSIDE / "zserv.api"),
                *("--vty_socket", _INSIDE, "-P", 0, "--log", "stdout", "--log-level", "informational"),
                *(self._zebra_options if name == "zebra" else ()),
                label=name,
            )
            self._history.append(self.processes[name])
            self.killed.discard(name)
        for name in names:
            for path in self._sockets(name):
                self.processes[name].wait_ready(partial(self._listens, path), name)

    def _listens(self, path: Path) -> bool:
        """The path exists a moment before that, when vtysh would skip the daemon without a word."""
        if path.suffix != ".vty":  # zebra logs a client that says nothing
            return path.exists()
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(path)) == 0

    def _sockets(self, name: str) -> list[Path]:
        return [self.directory / file for file in [f"{name}.vty", *["zserv.api"] * (name == "zebra")]]

    def vtysh_command(self) -> list[Word]:
        """It finds the daemons at FRR's usual paths, unless it is given others."""
        return ["env", "VTYSH_HISTFILE=/dev/null", *self._installation.loader, self._installation.vtysh]

    def _vtysh(self, *words: Word, prefix: Iterable[Word] = ()) -> tuple[int, str, str]:
        result = self.namespace.run(
            *(*prefix, *self.vtysh_command()),
            *("--vty_socket", self.directory, "--config_dir", self.directory, *words),
            check=False,
        )
        return result.returncode, result.stdout, result.stderr

    def _load(self, file: Path, *options: str) -> None:
        # A daemon's reason comes just before vtysh's complaint. What comes earlier is about other lines.
        status, output, _ = self._vtysh(*options, "-f", file, prefix=("sh", "-c", 'exec "$@" 2>&1', "sh"))
        # From version 9, vtysh feeds each daemon from a child, and may exit with 0 though one has failed.
        if found := re.search(r"^line (\d+): (?:% ([\w ]+))?", output, re.M):
            line = file.read_text("utf-8").split("\n")[int(found[1]) - 1].strip()
            before = reversed(output[: found.start()].splitlines())
            said = next((each for each in before if each.strip() and not each.startswith("[")), "refused")
            raise ConfigError(f"{self._source}:{found[1]}: `{line}`: {(found[2] or said).strip('% ')}")
        if status:
            raise ConfigError(f"{self._source}: {output.strip()}")

    def vtysh(self, *commands: str) -> str:
        status, output, errors = self._vtysh(*(word for command in commands for word in ("-c", command)))
        if status:
            raise TestbedError(f"vtysh refused `{'; '.join(commands)}`: {(output + errors).strip()}")
        return output

    def ask(self, daemon: str, command: str) -> str:
        """One daemon's answer to a `show` command. This suits polling, since vtysh takes 50 ms to start."""
        try:
            with socket.socket(socket.AF_UNIX) as vty:
                vty.settimeout(30)
                vty.connect(str(self._sockets(daemon)[0]))
                _exchange(vty, "enable")
                return _exchange(vty, command)
        except OSError as error:
            raise TestbedError(f"{daemon} does not answer: {error}") from None


def _exchange(vty: socket.socket, command: str) -> str:
    vty.sendall(command.encode() + b"\0")
    answer = bytearray()
    while answer[-4:-1] != _END_OF_ANSWER:
        if not (more := vty.recv(1 << 16)):
            raise ConnectionResetError("it closed the connection")
        answer += more
    return answer[:-4].decode(errors="replace")
