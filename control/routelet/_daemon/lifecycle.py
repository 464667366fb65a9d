"""Starts the daemon's parts in order, waits for a signal, and stops them in reverse."""

import logging
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from attrs import evolve

from routelet._daemon.api_server import ApiServer
from routelet._daemon.api_socket import listening
from routelet._daemon.fpm import FpmServer
from routelet._daemon.kernel import Kernel
from routelet._engine import Engine
from routelet.config import Config
from routelet.model import RouterError, Status

_log = logging.getLogger(__name__)


def run(config: Config, socket: str | None) -> None:
    """Routes until a signal ends it. `socket` overrides the configuration's."""
    logging.basicConfig(format="routelet: %(message)s")
    logging.getLogger("routelet").setLevel(logging.INFO)
    path = socket or config.api.socket
    with _ending_signals_held() as signals, ExitStack() as parts:
        # The socket comes first, so that a second daemon gives up before it touches the first one's ports.
        listener = parts.enter_context(listening(path, config.api.group))
        engine = parts.enter_context(closing(_make_engine(config)))
        config._apply(engine)

        kernel = parts.enter_context(closing(Kernel(engine, config.kernel)))
        if config.kernel.twins:
            kernel.start()
        fpm = parts.enter_context(closing(FpmServer(engine, kernel, config.fpm)))
        fpm.start()
        parts.enter_context(closing(ApiServer(listener, engine, lambda: _status(engine, kernel, fpm))))

        _log.info("ready, with its API at %s", path)
        _notify("READY=1")
        _log.info("stopping on %s", signal.Signals(signal.sigwait(signals)).name)
        _notify("STOPPING=1")


def _make_engine(config: Config) -> Engine:
    ports = {interface.name: interface.port for interface in config.interfaces if interface.port}
    for name, port in ports.items():
        try:
            Engine.check_port(port)
        except RouterError as error:
            raise type(error)(config._source.describe(("interfaces", name, "port"), error.message)) from None
    settings = config.dataplane
    if settings.hugepages is None:
        settings = evolve(settings, hugepages=any(port.startswith("pci:") for port in ports.values()))
    return Engine(settings)


def _status(engine: Engine, kernel: Kernel, fpm: FpmServer) -> Status:
    status = engine.status()
    warnings = (*status.warnings, *kernel.warnings(), *fpm.warnings())
    return evolve(status, twins=kernel.twins(), fpm=fpm.status(), warnings=warnings)


@contextmanager
def _ending_signals_held() -> Iterator[set[signal.Signals]]:
    """Blocks them in this thread and all that it starts, so that none interrupts starting or cleaning up."""
    signals = {signal.SIGTERM, signal.SIGINT}
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signals.add(signal.SIGHUP)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield signals
    finally:
        while signal.sigtimedwait(signals, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _notify(state: str) -> None:
    """Tells systemd or `Router.start`, as sd_notify(3) does."""
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
        try:
            name = "\0" + address[1:] if address.startswith("@") else address
            notify.sendto(state.encode(), socket.MSG_DONTWAIT, name)
        except OSError as error:
            _log.debug("cannot notify %s: %s", address, error)
