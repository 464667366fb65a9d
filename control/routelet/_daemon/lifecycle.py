"""Starts the daemon's parts in order, waits for a signal, and stops them in reverse."""

import logging
import signal
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager

from attrs import evolve

from routelet import _logs, _registry
from routelet._daemon import systemd
from routelet._daemon.api_server import ApiServer
from routelet._daemon.api_socket import listening
from routelet._daemon.carriers import CarrierLog
from routelet._daemon.configuration.manager import ConfigManager
from routelet._daemon.configuration.startup import Startup
from routelet._daemon.fpm import FpmServer
from routelet._daemon.kernel import Kernel
from routelet._daemon.owners import reserved_owners
from routelet._engine import machine, opener
from routelet._engine.engine import Engine
from routelet.config import Config
from routelet.model import RouterError, Status
from routelet.model._display import printable

_log = logging.getLogger(__name__)


def run(file: str, socket: str | None, state: str | None, *, last_good: bool = False) -> None:
    """Routes until a signal ends it. `socket` overrides the configuration's. `state` is a directory."""
    _logs.start()
    signal.signal(opener.INTERRUPT, lambda *_: None)
    try:
        _route(Startup(file, state, last_good=last_good), socket)
    except RouterError as error:
        systemd.notify(f"STATUS={printable(error)}\nX_ROUTELET_ERROR={type(error).__name__}")
        raise


def _route(startup: Startup, socket: str | None) -> None:
    config = startup.choose()
    path = socket or config.api.socket
    with closing(startup), _ending_signals_held() as signals, ExitStack() as parts:
        store = systemd.DescriptorStore()
        store.open()
        parts.callback(store.discard_untaken)
        # The socket comes first, so that a second daemon gives up before it touches the first one's ports.
        listener = parts.enter_context(listening(path, config.api.group))
        engine = parts.enter_context(closing(_make_engine(config)))
        # With twins, this holds back transit until `start` has read the kernel's firewall.
        kernel = parts.enter_context(closing(Kernel(engine, config.kernel, store)))
        config._apply(engine)

        if config.kernel.twins:
            kernel.start()
        store.discard_untaken()
        fpm = parts.enter_context(closing(FpmServer(engine, kernel, config.fpm)))
        fpm.start()
        manager = parts.enter_context(closing(ConfigManager(engine, config, startup)))
        manager.start()
        engine.config_handler = manager.call

        def status() -> Status:
            return full_status(engine, kernel, fpm, manager.warnings())

        api = ApiServer(listener, engine, status, reserved_owners(config))
        parts.enter_context(closing(api))
        if config.metrics.listen:
            from routelet._daemon import metrics  # most daemons can spare themselves the library

            parts.enter_context(metrics.serving(config.metrics, engine, status))
        for service in (CarrierLog, *_registry.declared("daemon", "SERVICES").values()):
            parts.enter_context(closing(service(engine)))

        _log.info("ready, with its API at %s", path)
        systemd.notify("READY=1")
        _log.info("stopping on %s", _await_signal(signals, engine).name)
        systemd.notify("STOPPING=1")


def _await_signal(signals: set[signal.Signals], engine: Engine) -> signal.Signals:
    """Meanwhile feeds the watchdog, which takes a running interpreter and an engine that answers."""
    if not (period := systemd.watchdog_period()):
        return signal.Signals(signal.sigwait(signals))
    while not (received := signal.sigtimedwait(signals, period)):
        with engine.locked():
            pass
        systemd.notify("WATCHDOG=1")
    return signal.Signals(received.si_signo)


def _make_engine(config: Config) -> Engine:
    ports = {interface.name: interface.port for interface in config.interfaces if interface.port}
    for name, port in ports.items():
        try:
            machine.check_port_exists(port)  # worth hearing of before all else that the machine lacks
        except RouterError as error:
            raise type(error)(config._source.describe(("interfaces", name, "port"), error.message)) from None
    settings = config.dataplane
    if settings.hugepages is None:
        settings = evolve(settings, hugepages=any(port.startswith("pci:") for port in ports.values()))
    return Engine(settings)


def full_status(engine: Engine, kernel: Kernel, fpm: FpmServer, more: Iterable[str] = ()) -> Status:
    status = engine.status()
    warnings = (*status.warnings, *kernel.warnings(), *fpm.warnings(), *more)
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
