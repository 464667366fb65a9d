"""The native parts of the traffic generator."""

import os

from routelet import _netns
from routelet._engine import _native, machine
from routelet._engine.dataplane import native_errors, start_dpdk
from routelet._engine.ports import create_port
from routelet.model import ConfigError, InvalidError, NotFoundError
from routelet.model._settings import Dataplane


def create_tester(*, virtual: bool) -> _native.Tester:
    start_dpdk(Dataplane())
    with native_errors():
        return _native.Tester(virtual)


def open_port(port: str, netns: str | None) -> _native.Port:
    if netns is not None and not (_netns.DIRECTORY / netns).is_file():
        raise NotFoundError(f"there is no namespace {netns}; `ip netns` lists them", "netns")
    needs_hugepages = port.startswith("pci:")
    if needs_hugepages:
        machine.check_port_exists(port)
    start_dpdk(Dataplane(hugepages=needs_hugepages))
    with native_errors("port"), _netns.entered(netns):
        return create_port(port, workers=1)


def read_capture(path: str | os.PathLike[str], filter: str, mtu: int) -> _native.Replay:
    try:
        with native_errors():
            return _native.Replay(os.fsencode(path), filter, mtu)
    except InvalidError as error:
        raise ConfigError(f"{os.fspath(path)}: {error}") from None
