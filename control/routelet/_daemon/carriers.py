"""Follows the ports' carriers: logs each change, and opens again a device that has failed or been made anew.

A VLAN follows its parent, and so has no line of its own.
"""

import logging
import time

from routelet._daemon.stream_reader import StreamReader
from routelet._engine.engine import Engine
from routelet._protocol import Change
from routelet.model import Event, RouterError
from routelet.model._defaults import SYSTEM

_BACKLOG = 20_000  # a port's change is an event for each of its VLANs too
_RECHECK = 1.0  # seconds between looks at the ports that have no carrier

_log = logging.getLogger(__name__)


class CarrierLog(StreamReader):
    def __init__(self, engine: Engine) -> None:
        super().__init__("carriers", engine, "events", {"kinds": ["interface"], "limit": _BACKLOG})

    def _run(self) -> None:
        due: float | None = 0.0
        while not self._stream.closed:
            if due is not None and due <= time.monotonic():
                due = time.monotonic() + _RECHECK if self._revive() else None
            for event in self._stream.exchange(None, due and max(due - time.monotonic(), 0)) or ():
                _tell(event)
                due = due or 0.0

    def _revive(self) -> bool:
        """Returns whether any port still lacks carrier."""
        with self._engine.locked() as core:
            idle = {
                name: port
                for name, link in core.state.links.items()
                if (port := link.value.port) and not core.router.is_running(link.id)
            }
            failures = {name: core.ports.failure(port) for name, port in idle.items()}
            vacated = [name for name, port in idle.items() if core.ports.vacate(port)]
        for name in vacated:
            with self._engine.opening(idle[name]), self._engine.exclusive():
                with self._engine.locked() as core:
                    if not core.ports.revive(idle[name]):
                        continue
                _log.info("%s: opened %s again, after this: %s", name, idle[name], failures[name])
                try:  # The interface takes the new device's MAC address, and gives it its settings.
                    self._engine.commit([Change("set", "interfaces", where={"name": name})], SYSTEM)
                except RouterError as error:
                    _log.warning("%s: %s", name, error)
        return bool(idle)


def _tell(event: Event) -> None:
    now, before = event.value, event.previous
    if event.lost:
        _log.warning("interfaces changed too fast to log; %d changes were missed", event.lost)
    elif before and now.up != before.up:
        _log.info("%s: %s", now.name, "set up" if now.up else "set down")
    elif before and (now._own_port or now._type.is_tunnel) and now.carrier != before.carrier:
        level, state = (logging.INFO, "has carrier") if now.carrier else (logging.WARNING, "lost carrier")
        _log.log(level, "%s: %s", now.name, state)
