"""The daemon's first steps. DPDK starts while the rest loads, since a restart drops transit meanwhile."""

import atexit
import gc
import importlib
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from attrs import evolve

from routelet import _logs
from routelet._daemon import systemd
from routelet._daemon.configuration.startup import Startup
from routelet._engine import dataplane, opener
from routelet.model import RouterError
from routelet.model._display import printable


def run(file: str, socket: str | None, state: str | None, *, last_good: bool = False) -> None:
    """Routes until a signal ends it. `socket` overrides the configuration's. `state` is a directory."""
    atexit.register(gc.freeze)  # all is closed by then, so there is no need to search for garbage
    _logs.start()
    signal.signal(opener.INTERRUPT, lambda *_: None)
    try:
        _start(Startup(file, state, last_good=last_good), socket)
    except RouterError as error:
        systemd.notify(f"STATUS={printable(error)}\nX_ROUTELET_ERROR={type(error).__name__}")
        raise


def _start(startup: Startup, socket: str | None) -> None:
    config = startup.choose()
    settings = config.dataplane
    if settings.hugepages is None:
        settings = evolve(
            settings, hugepages=any(str(each.port).startswith("pci:") for each in config.interfaces)
        )
    with closing(startup), _ending_signals_held() as signals:
        with ThreadPoolExecutor(1) as beside:
            beside.submit(dataplane.start_dpdk, settings)  # the engine will raise its error again
            from routelet._daemon import lifecycle

            if config.kernel.twins:
                importlib.import_module("routelet._daemon.kernel.namespace")
        lifecycle.route(startup, config, settings, socket or config.api.socket, signals)


@contextmanager
def _ending_signals_held() -> Iterator[set[signal.Signals]]:
    """Blocks them in this thread and all that it starts, so that none interrupts starting or cleaning up."""
    signals = {signal.SIGTERM, signal.SIGINT, signal.SIGUSR2}
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signals.add(signal.SIGHUP)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield signals
    finally:
        while signal.sigtimedwait(signals, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
