"""A warm restart: the daemon ends without cleaning up, and the next takes over from where it was.

Everything passes by the descriptor store: the twins, as after a crash; a dump of the kernel's routes, which
has FRR's; and as JSON the learned neighbours, and which links had carrier.
"""

import logging
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NoReturn

import msgspec

from routelet._daemon import systemd
from routelet._daemon.kernel import Kernel
from routelet._engine.engine import Engine
from routelet._engine.opener import DPDK_KINDS
from routelet.model import Neighbour, RouterError

FORMAT = 1
EXIT_STATUS = 75  # for which the unit starts the daemon again
_NAME = "state"
_FRESH_SECONDS = 60
_CARRIER_SECONDS = 5  # which a NIC may need, after it has been opened

_log = logging.getLogger(__name__)


class _Header(msgspec.Struct):
    format: int


class State(_Header):
    time: float = 0  # since the machine booted
    neighbours: list[tuple[str, str, str]] = []  # interface, address and MAC address
    carriers: list[str] = []


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def hand_over(engine: Engine, kernel: Kernel, store: systemd.DescriptorStore) -> NoReturn:
    """Under systemd it exits, and otherwise it becomes its successor."""
    _log.info("restarting")
    for namespace in kernel.namespaces():
        namespace.hand_over()
    with engine.locked() as core:
        links = core.state.links
        devices = {
            name: port for name in links if (port := links[name].value.port or "").startswith(DPDK_KINDS)
        }
        masters = [name for name in links if links[name].value._type.has_members]
        state = State(
            FORMAT,
            _now(),
            [(each.dev, str(each.dst), str(each.lladdr)) for each in engine.learned_neighbours()],
            [name for name in (*devices, *masters) if core.router.is_running(links[name].id)],
        )
        store.write(_NAME, msgspec.json.encode(state))
        for name, extension in core.extensions.items():
            if content := extension.hand_over(core.state):
                store.write(f"feature/{name}", content)
        # A NIC must stop writing to our memory. Kernel ports are left, so that the kernel stays silent there.
        for port in devices.values():
            core.router.remove_port(core.ports[port].number)
        for descriptor in _packet_sockets():  # each takes tens of milliseconds to close, which can wait
            store.put(f"unused/{descriptor}", descriptor)
        if not store.is_supervised:
            words = [word for word in sys.orig_argv if word != "--last-good"]
            try:
                os.execve(sys.executable, [sys.executable, *words[1:]], store.bequeath())
            except OSError as error:  # and the NICs have gone, so there is no way back
                os.write(2, f"routelet: cannot start {sys.executable}: {error.strerror}\n".encode())
        os._exit(EXIT_STATUS)


def _packet_sockets() -> Iterator[int]:
    for descriptor in systemd.open_descriptors():
        with suppress(OSError):
            probe = socket.socket(fileno=descriptor)
            probe.detach()
            if probe.family == socket.AF_PACKET:
                yield descriptor


def inherit(store: systemd.DescriptorStore) -> State | None:
    """What the last daemon handed over, if it did and that is sound."""
    try:
        return None if (content := store.read(_NAME)) is None else _decode(content)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        _log.warning("starting cold, and setting the last daemon's state aside: %s", error)
        store.is_trusted = False
        return None


def _decode(content: bytes) -> State:
    if (found := msgspec.json.decode(content, type=_Header).format) != FORMAT:
        raise ValueError(f"its format is {found}, and this release reads {FORMAT}")
    state = msgspec.json.decode(content, type=State)
    if not 0 <= (age := _now() - state.time) <= _FRESH_SECONDS:
        raise ValueError(f"it is {age:.0f} s old")
    return state


def resume(engine: Engine, state: State) -> None:
    """Before the twins are attached, since they would pass on to FRR that a link is not up yet."""
    deadline = time.monotonic() + _CARRIER_SECONDS
    for name in state.carriers:
        while time.monotonic() < deadline and engine.count(
            "interfaces", {"name": name, "up": True, "carrier": False}
        ):
            time.sleep(0.01)
    try:
        engine.learn([Neighbour(dev=dev, dst=dst, lladdr=mac) for dev, dst, mac in state.neighbours])
    except RouterError as error:
        _log.warning("the last daemon's neighbours are set aside: %s", error)


def resume_features(engine: Engine, store: systemd.DescriptorStore, *, first: bool = False) -> None:
    """Most do once the kernel has been read, since what it has may decide what they keep."""
    with engine.locked() as core:
        for name, extension in core.extensions.items():
            try:
                if extension.resumes_first == first and (content := store.read(f"feature/{name}")):
                    extension.resume(core.state, content)
            except (OSError, TypeError, ValueError, RouterError, msgspec.DecodeError) as error:
                _log.warning("what the last daemon's %s held is set aside: %s", name, error)
