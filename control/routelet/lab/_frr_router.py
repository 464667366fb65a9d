"""A lab router that has an FRR of its own."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, Literal, cast, overload

from attrs import evolve

from routelet._protocol import Change
from routelet._testbed import Bind, Container
from routelet._testbed.namespace import empty
from routelet.config import Config
from routelet.lab._router import LabRouter
from routelet.lab._sandbox import Sandbox
from routelet.model import Status, UnreachableError, Vrf

if TYPE_CHECKING:
    from routelet.lab._frr import RouterFrr


class FrrRouter(LabRouter):
    """What `Lab.router(name, frr=...)` gives. Closing it ends its FRR too."""

    _frr: RouterFrr | None = None
    _container: Container | None = None
    _last_addresses: Sequence[tuple[str, str]] = ()

    @property
    def netns(self) -> str:
        """The network namespace of its twins and its FRR, as `ip netns` knows it."""
        return self._own_frr().namespace.name

    @overload
    def vtysh(self, *commands: str, json: Literal[False] = False) -> str: ...

    @overload
    def vtysh(self, *commands: str, json: Literal[True]) -> Any: ...

    def vtysh(self, *commands: str, json: bool = False) -> Any:
        """Runs the commands in one session, and gives their output: text, or with `json` the parsed form."""
        return self._own_frr().vtysh(commands, parse=json)

    def frr_log(self) -> str:
        """What FRR's daemons have logged so far, in order of time."""
        return self._own_frr().log()

    def status(self) -> Status:
        return self._own_frr().status()

    def close(self) -> None:
        self._last_addresses = self._addresses()
        frr, self._frr = self._frr, None
        try:
            if frr:
                frr.close()
        finally:
            super().close()

    def _start_frr(self, sandbox: Sandbox, config: object, daemons: Sequence[str] | None) -> None:
        from routelet.lab._frr import RouterFrr  # it loads netlink, which a lab without FRR does not need

        self._frr = RouterFrr(sandbox, self._engine, self.name, config, daemons)

    def _commit(self, changes: list[Change], confirm_within: float | None) -> object:
        with self._placing(changes) as placed:
            return super()._commit(placed, confirm_within)

    @contextmanager
    def _placing(self, changes: Sequence[Change]) -> Iterator[list[Change]]:
        """Gives the changes to commit, with each VRF in a namespace of the lab's. Then starts their FRRs."""
        frr = self._own_frr()

        def placed(change: Change) -> Change:
            return evolve(change, values=[*map(frr.placed, cast(Iterable[Vrf], change.values))])

        yield [placed(each) if each.kind == "vrfs" else each for each in changes]
        if any(each.kind == "vrfs" for each in changes):
            frr.follow_vrfs()

    def _adapted(self, config: Config) -> Config:
        vrfs = tuple(map(self._frr.placed, config.vrfs)) if self._frr else config.vrfs
        return evolve(super()._adapted(config), vrfs=vrfs, kernel=evolve(config.kernel, twins=True))

    def _contain(self, binds: Iterable[Bind], variables: Mapping[str, str], visible: Path) -> Container:
        """In it, a plain `vtysh` finds this router's FRR, and `routelet` this router."""
        from routelet._daemon.api_socket import listening
        from routelet.lab._node_api import NodeApi

        frr = self._own_frr().main
        vtysh = frr.namespace.directory / "vtysh"
        vtysh.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, frr.vtysh_command()))} "$@"\n')
        vtysh.chmod(0o755)
        listener = self._kept.enter_context(listening(str(self._api_socket), None))
        self._kept.enter_context(closing(NodeApi(listener, self._engine, self.status, self._placing)))
        own = [
            *(
                Bind(frr.directory, PurePath(place, "frr"), shared=True)
                for place in ("/etc", "/run", "/var/log")
            ),
            Bind(self._api_socket.parent, PurePath("/run/routelet"), shared=True),
            Bind(vtysh, PurePath("/usr/local/sbin/vtysh")),
        ]
        seen = [visible, Path(str(frr.vtysh_command()[-1]))]
        self._container = Container(frr.namespace, self.name, [*own, *binds], variables, seen)
        return self._container

    @property
    def _api_socket(self) -> Path:
        return self._own_frr().namespace.directory / "run/api.sock"

    def _stop(self) -> None:
        self._own_frr().stop()
        self._container.empty() if self._container else empty(self.netns)
        super()._stop()

    def _start(self) -> None:
        super()._start()
        self._own_frr().start()

    def _addresses(self) -> Sequence[tuple[str, str]]:
        """Its IP and MAC addresses with their interfaces, which its neighbours remember after it closes."""
        if not self._frr:
            return self._last_addresses
        macs = [(each.mac, each.name) for each in self.interfaces if each.mac]
        return macs + [(str(each.address.ip), each.dev) for each in self.addresses]

    def _own_frr(self) -> RouterFrr:
        if not self._frr:
            raise UnreachableError("the router has been closed")
        return self._frr
