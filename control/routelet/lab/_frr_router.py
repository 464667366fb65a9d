"""A lab router that has an FRR of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from attrs import evolve

from routelet.lab._router import LabRouter
from routelet.lab._sandbox import Sandbox
from routelet.model import Status, UnreachableError

if TYPE_CHECKING:
    from routelet.lab._frr import RouterFrr


class FrrRouter(LabRouter):
    """What `Lab.router(name, frr=...)` gives. Closing it ends its FRR too."""

    _frr: RouterFrr | None = None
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

    def _start_frr(self, sandbox: Sandbox, config: object) -> None:
        from routelet.lab._frr import RouterFrr  # it loads netlink, which a lab without FRR does not need

        for vrf in self.vrfs.list():
            if vrf.netns:  # a setting for the real machine, whose namespaces are not the lab's to enter
                self.vrfs.replace(evolve(vrf, netns=None))
        self._frr = RouterFrr(sandbox, self._engine, self.name, config)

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

    def __repr__(self) -> str:
        return f"<FrrRouter {self.name}>"
