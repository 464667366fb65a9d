"""Starts the daemon's parts in order, waits for a signal, and stops them in reverse."""

import logging
import os
import signal
import sys
from collections.abc import Iterable
from contextlib import ExitStack, closing

from attrs import evolve

from routelet import _registry
from routelet._daemon import restart, systemd
from routelet._daemon.api_server import ApiServer
from routelet._daemon.api_socket import listening
from routelet._daemon.carriers import CarrierLog
from routelet._daemon.configuration.manager import ConfigManager
from routelet._daemon.configuration.startup import Startup
from routelet._daemon.fpm import FpmServer
from routelet._daemon.kernel import Kernel
from routelet._daemon.owners import reserved_owners
from routelet._engine import machine, privilege
from routelet._engine.engine import Engine
from routelet.config import Config, Dataplane
from routelet.model import MachineError, RouterError, Status

_log = logging.getLogger(__name__)


def route(
    startup: Startup, config: Config, settings: Dataplane, path: str, signals: set[signal.Signals]
) -> None:
    """`path` is the API socket's, and `signals` are blocked."""
    with ExitStack() as parts:
        store = systemd.DescriptorStore()
        store.open()
        parts.callback(store.discard_untaken)
        inherited = restart.inherit(store)
        # The socket comes first, so that a second daemon gives up before it touches the first one's ports.
        listener = parts.enter_context(listening(path, config.api.group))
        _check_ports(config)  # worth hearing of before all else that the machine lacks
        engine = parts.enter_context(closing(Engine(settings)))
        engine.socket_group = config.api.group
        kernel = parts.enter_context(closing(Kernel(engine, config.kernel, store)))
        fpm = parts.enter_context(closing(FpmServer(engine, kernel, config.fpm)))
        # No transit may pass before the kernel's firewall has been read, or by a wider route than FRR's.
        with engine.slow_path.starting():
            if inherited:
                restart.resume_features(engine, store, first=True)
            config._apply(engine)
            if inherited:
                restart.resume(engine, inherited)
            with engine.exclusive():  # or the twins' thread would compete with the rest
                if config.kernel.twins:
                    kernel.start()
                fpm.start()
            if inherited:
                restart.resume_features(engine, store)
        store.discard_untaken()
        manager = parts.enter_context(closing(ConfigManager(engine, config, startup)))
        manager.start()
        engine.config_handler = manager.call

        def status() -> Status:
            return full_status(engine, kernel, fpm, manager.warnings())

        def restart_on_request() -> None:
            privilege.require("restart the router", None)
            with manager.restarting() as chosen:
                _check_ports(chosen)
                if store.is_supervised:
                    systemd.restart_service()
                elif not os.access(sys.executable, os.X_OK):
                    raise MachineError(f"cannot restart, because {sys.executable} has gone")
                else:
                    restart.hand_over(engine, kernel, store)

        for service in (CarrierLog, *_registry.declared("daemon", "SERVICES").values()):
            parts.enter_context(closing(service(engine)))
        # The API comes after them, since clients take its first answer to mean that the router is ready.
        api = ApiServer(listener, engine, status, reserved_owners(config), restart_on_request)
        parts.enter_context(closing(api))
        if config.metrics.listen:
            from routelet._daemon import metrics  # most daemons can spare themselves the library

            parts.enter_context(metrics.serving(config.metrics, engine, status))

        _log.info("ready, with its API at %s", path)
        systemd.notify("READY=1")
        if (received := _await_signal(signals, engine)) == signal.SIGUSR2:  # from `systemctl restart`
            restart.hand_over(engine, kernel, store)
        _log.info("stopping on %s", received.name)
        systemd.notify("STOPPING=1")


def _await_signal(signals: set[signal.Signals], engine: Engine) -> signal.Signals:
    """Meanwhile feeds the watchdog, which takes a running interpreter and an engine that answers."""
    if not (period := systemd.watchdog_period()):
        return signal.Signals(signal.sigwait(signals))
    # If the process was stopped as the time ran out, Python 3.11 gives a signal that never came.
    while not (received := signal.sigtimedwait(signals, period)) or received.si_signo not in signals:
        with engine.locked():
            pass
        systemd.notify("WATCHDOG=1")
    return signal.Signals(received.si_signo)


def _check_ports(config: Config) -> None:
    for each in config.interfaces:
        try:
            machine.check_port_exists(each.port or "")
        except RouterError as error:
            raise type(error)(
                config._source.describe(("interfaces", each.name, "port"), error.message)
            ) from None


def full_status(engine: Engine, kernel: Kernel, fpm: FpmServer, more: Iterable[str] = ()) -> Status:
    status = engine.status()
    warnings = (*status.warnings, *kernel.warnings(), *fpm.warnings(), *more)
    return evolve(status, twins=kernel.twins(), fpm=fpm.status(), warnings=warnings)
