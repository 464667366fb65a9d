"""A lab host that is a network namespace, with Linux's own stack and real programs."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_interface
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrs import evolve

from routelet._engine._native import Port
from routelet._engine.state import made_up_mac
from routelet._testbed import Bind, Container, Namespace, Process, TestbedError, wait_until
from routelet._testbed.namespace import empty
from routelet._testbed.process import environment
from routelet.lab._clock import Clock
from routelet.lab._errors import CommandError
from routelet.lab._host import _gateways
from routelet.lab._link import Attachment
from routelet.lab._ping import Pinger
from routelet.lab._sandbox import Sandbox
from routelet.lab._topology import Leg, Topology
from routelet.model import (
    Echo,
    ExistsError,
    Interface,
    InvalidError,
    NotFoundError,
    UnreachableError,
    _convert,
)
from routelet.model._convert import IPAddress, IPInterface
from routelet.model._value import convert
from routelet.packet import _as_frame, icmp

if TYPE_CHECKING:
    from routelet.lab._tap import Tap

Word = str | int | IPAddress | os.PathLike[str]

_TIMEOUT = 5.0
_REPLY = re.compile(r"bytes from ([\w.:]+)(?:%\S+)?: icmp_seq=1 ttl=(\d+) time=([\d.]+)")
_ERROR = re.compile(r"^From ([\w.:]+)(?:%\S+)? icmp_seq=1 (.*)", re.M)


class Program:
    """What `NamespaceHost.start` gives. It runs until it ends, is stopped, or the lab closes."""

    def __init__(self, _process: Process, _title: str) -> None:
        self._process, self._title = _process, _title
        self.pid = _process.pid

    @property
    def output(self) -> str:
        """All that it has written so far, to standard output and standard error."""
        return self._process.log()

    @property
    def returncode(self) -> int | None:
        return self._process.poll()

    def expect(self, text: str, *, timeout: float = 30) -> None:
        """Waits until it has written `text`."""
        with suppress(TestbedError):
            wait_until(lambda: self.returncode is not None or text in self.output, text, timeout)
        if text not in self.output:
            how = (
                f"in {timeout:g} s" if self.returncode is None else f"and ended with status {self.returncode}"
            )
            raise CommandError(f"{self._title} did not write {text!r} {how}: {self.output.strip()}")

    def wait(self, timeout: float = 60) -> int:
        """Waits for its end, and gives the exit status."""
        try:
            return self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise CommandError(f"{self._title} is still running after {timeout:g} s") from None

    def stop(self) -> int:
        """Sends SIGTERM, or SIGKILL if that is not enough, and gives the exit status."""
        return self._process.stop()

    def __repr__(self) -> str:
        return f"<Program {self._title}>"


class NamespaceHost(Pinger):
    """What `Lab.host(name, namespace=True)` gives. It shares the machine's files, and none of its network."""

    def __init__(
        self,
        _sandbox: Sandbox,
        _clock: Clock,
        _name: str,
        _seed: int,
        _topology: Topology,
        _record: Callable[[NamespaceHost, bytes], None],
    ) -> None:
        self.name = _name
        self._record = _record
        self._container: Container | None = None  # as a topology file's hosts have
        self._namespace: Namespace | None = _sandbox.namespace(_name, "namespace")
        self.netns = self._namespace.name
        self._clock, self._seed, self._topology = _clock, _seed, _topology
        self._taps: dict[str, Tap] = {}
        self._defaults: dict[int, tuple[IPAddress, str]] = {}  # the gateway and interface, by IP version

    def at(
        self,
        name: str,
        *addresses: str | IPInterface,
        mac: str | None = None,
        mtu: int | None = None,
        gateway: str | IPAddress | Iterable[str | IPAddress] = (),
    ) -> Attachment:
        """A new interface, for `Lab.link`. `gateway` is one, or one a family."""
        gateways = convert("gateway", _gateways, gateway)
        interface = Interface(
            name=name, addresses=addresses, mac=mac or made_up_mac(self._seed, name), mtu=mtu
        )
        for each in gateways:
            if not (each.is_link_local or any(each in address.network for address in interface.addresses)):
                raise InvalidError(f"{each} is on none of the networks of {self.name}.{name}", "gateway")
        return Attachment(self, name, {"interface": interface, "gateways": gateways})

    def run(
        self, *command: Word | list[Word], input: str = "", check: bool = True, timeout: float = 60
    ) -> subprocess.CompletedProcess[str]:
        """Runs a program to its end. One string is split as a shell would, but no shell is run."""
        words, title = self._words(command)
        try:
            result = self._place().run(*words, stdin=input, check=False, timeout=timeout)
        except TestbedError:
            raise CommandError(f"{title} did not end within {timeout:g} s") from None
        if check and result.returncode:
            said = (result.stdout + result.stderr).strip()
            raise CommandError(f"{title} ended with status {result.returncode}: {said}")
        result.args = words
        return result

    def start(self, *command: Word | list[Word]) -> Program:
        """Starts a program in the background."""
        words, title = self._words(command)
        return Program(self._place().spawn(*words), title)

    def socket(
        self, family: int = socket.AF_INET, type: int = socket.SOCK_STREAM, proto: int = 0
    ) -> socket.socket:
        """A socket of this host's, for use in this process."""
        return self._open().socket(family, type, proto)

    def traceroute(
        self, dst: str | IPAddress, *, max_hops: int = 30, timeout: float = _TIMEOUT
    ) -> list[IPAddress | None]:
        """Who answers at each distance, up to the destination or an error. None is a silent hop."""
        options = ("-nI", "-q1", "-N1", "-m", max_hops, "-w", f"{timeout:f},0,0")
        address = convert("dst", _convert.address, dst)
        output = self.run("traceroute", *options, address, timeout=max_hops * timeout + 60).stdout
        return [None if hop == "*" else ip_address(hop) for hop in re.findall(r"^ *\d+ +(\S+)", output, re.M)]

    def _echo(self, seq: int, dst: IPAddress, size: int, timeout: float) -> Echo:
        self._record(self, _as_frame(bytes(icmp(dst=dst))))
        options = ("-nc1", "-Mdo", "-s", size, "-W", f"{max(timeout, 0.001):f}")
        result = self.run("ping", *options, dst, check=False, timeout=timeout + 60)
        if reply := _REPLY.search(result.stdout):
            return Echo(
                seq=seq, outcome="reply", sender=reply[1], ttl=int(reply[2]), rtt=float(reply[3]) / 1000
            )
        if error := _ERROR.search(result.stdout):
            return Echo(seq=seq, outcome="error", sender=error[1], explanation=error[2])
        if said := result.stderr.strip().removeprefix("ping: "):
            reason = "too_big" if "too long" in said else "no_route"
            return Echo(seq=seq, outcome="unsent", reason=reason, explanation=said)
        return Echo(seq=seq, outcome="timeout")

    def _open(self) -> Namespace:
        if not self._namespace:
            raise UnreachableError("the lab has been closed")
        return self._namespace

    def _place(self) -> Namespace | Container:
        """Where its programs run."""
        namespace = self._open()
        return self._container or namespace

    def _contain(self, binds: Iterable[Bind], variables: Mapping[str, str], visible: Path) -> Container:
        self._container = Container(self._open(), self.name, binds, variables, [visible])
        return self._container

    def _ask_ip(self, *words: str) -> list[dict[str, Any]]:
        return [*json.loads(self._open().run("ip", "-json", *words, check=False).stdout or "[]")]

    def _devices(self) -> dict[str, Interface]:
        """As they are now, since its programs may have changed them, and with only global addresses."""
        return {
            device["ifname"]: Interface(
                name="device",
                mac=device["address"] if device["ifname"] in self._taps else None,
                addresses=[
                    ip_interface((each["local"], each["prefixlen"]))
                    for each in device["addr_info"]
                    if each["scope"] == "global"
                ],
            )
            for device in self._ask_ip("address")
        }

    def _addresses(self) -> list[IPAddress]:
        return [address.ip for device in self._devices().values() for address in device.addresses]

    def _route(self, dst: IPAddress) -> dict[str, Any] | None:
        return next(iter(self._ask_ip("route", "get", str(dst))), None)

    def _words(self, command: tuple[Word | list[Word], ...]) -> tuple[list[str], str]:
        """The program's arguments, and its name in errors."""
        listed = command[0] if len(command) == 1 and isinstance(command[0], list | tuple) else command
        try:
            split = len(command) == 1 and isinstance(command[0], str)
            words = shlex.split(str(command[0])) if split else [str(word) for word in listed]
        except ValueError as error:
            raise InvalidError(f"cannot split {command[0]!r}: {str(error).lower()}") from None
        if not words:
            raise InvalidError("name a program to run")
        if not self._container and not shutil.which(words[0], path=environment()["PATH"]):
            raise NotFoundError(f"there is no program {words[0]}")
        return words, f"{self.name}: `{shlex.join(words)}`"

    def _attach(self, place: Attachment, port: Port, peer: Attachment) -> None:
        from routelet.lab._tap import Tap

        if place.name in ("lo", *self._taps):
            raise ExistsError(f"{place} exists", "name")
        self._taps[place.name] = Tap(self._open(), place._fields["interface"], port)

    def _detach(self, interface: str) -> None:
        self._taps.pop(interface).close()

    def _interface(self, name: str) -> Interface:
        given = self._taps[name].interface
        if self._container and (now := self._devices().get(name)):
            return evolve(given, mac=now.mac, addresses=now.addresses)
        return given

    def _forwards(self) -> bool:
        is_on = any(map(self._open().is_on, ("ipv4/ip_forward", "ipv6/conf/all/forwarding")))
        if is_on and self._container and len(self._taps) < 2:  # as every node of a topology file has it
            return sum(bool(each.addresses) for name, each in self._devices().items() if name != "lo") > 1
        return is_on

    def _legs(self) -> list[Leg]:
        return [leg for name in [*self._taps] if (leg := self._topology.leg_from(self, name))]

    def _follow_links(self) -> None:
        for leg in self._legs():
            self._taps[leg.start.name].set_carrier(leg.link.carrier)

    def _find_gateways(self, found_for: Callable[[Attachment], list[IPAddress]]) -> None:
        """Each family's default route takes the first gateway that was given, or else the first found."""
        ends = [] if self._container else [leg.start for leg in self._legs()]
        choices = [(via, end.name) for end in ends for via in end._fields["gateways"]]
        choices += [(via, end.name) for end in ends for via in found_for(end)]
        for version, (via, dev) in {choice[0].version: choice for choice in reversed(choices)}.items():
            if self._defaults.get(version) != (via, dev):
                self._defaults[version] = via, dev
                self.run(f"ip route replace default via {via} dev {dev}", check=False)

    def _stop(self) -> None:
        self._container.empty() if self._container else empty(self._open().name)
        self._open().ip("neighbour flush all")

    def _start(self) -> None:
        if self._container:
            self._container.boot()

    def _close(self) -> None:
        self._namespace = None
        for name in [*self._taps]:
            self._detach(name)

    def __repr__(self) -> str:
        return f"<NamespaceHost {self.name}>"


def refuse_namespace(sender: object, purpose: str) -> None:
    if isinstance(sender, NamespaceHost):
        raise InvalidError(
            f"{sender.name} has a namespace, and only a host without one can {purpose}", "sender"
        )
