"""Logs each change of a port's carrier. A VLAN follows its parent, and so has no line of its own."""

import logging
import threading

from routelet._engine import Engine
from routelet.model import Event

_BACKLOG = 20_000  # a port's change is an event for each of its VLANs too

_log = logging.getLogger(__name__)


class CarrierLog:
    def __init__(self, engine: Engine) -> None:
        self._events = engine.open("events", {"kinds": ["interface"], "limit": _BACKLOG})
        self._thread = threading.Thread(target=self._follow, name="carriers", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._events.close()
        self._thread.join()

    def _follow(self) -> None:
        while not self._events.closed:
            for event in self._events.exchange(None, None) or ():
                _tell(event)


def _tell(event: Event) -> None:
    now, before = event.value, event.previous
    if event.lost:
        _log.warning("interfaces changed too fast to log; %d changes were missed", event.lost)
    elif before and now.up != before.up:
        _log.info("%s: %s", now.name, "set up" if now.up else "set down")
    elif before and now.port and now.carrier != before.carrier:
        level, state = (logging.INFO, "has carrier") if now.carrier else (logging.WARNING, "lost carrier")
        _log.log(level, "%s: %s", now.name, state)
