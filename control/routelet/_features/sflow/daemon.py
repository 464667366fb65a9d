"""Sends the agent's datagrams to the collectors. Only the daemon does, so a lab never reaches a real one."""

import logging
import socket
from collections.abc import Sequence

from routelet import _netns
from routelet._daemon.stream_reader import StreamReader
from routelet._engine.engine import Engine
from routelet._features.sflow.engine import extension
from routelet.model._sflow import split_collector

_log = logging.getLogger("routelet.sflow")


class _Collector:
    """It never waits: a datagram for which the socket has no room is lost."""

    def __init__(self, collector: str, netns: str | None) -> None:
        self._name, self._netns = collector, netns
        self._socket: socket.socket | None = None
        self.trouble: str | None = None

    def send(self, datagrams: Sequence[bytes]) -> int:
        """Returns how many could not be sent."""
        address, port = split_collector(self._name)
        destination, unsent, trouble = (str(address), port), len(datagrams), None
        try:
            if not self._socket:
                with _netns.entered(self._netns):
                    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
                    self._socket = socket.socket(family, socket.SOCK_DGRAM)
            for datagram in datagrams:
                self._socket.sendto(datagram, socket.MSG_DONTWAIT, destination)
                unsent -= 1
        except BlockingIOError:
            pass
        except OSError as error:
            self.close()  # since the namespace may be made again
            missing = isinstance(error, FileNotFoundError)
            cause = f"there is no namespace {self._netns}" if missing else error.strerror
            trouble = f"cannot send sFlow to {self._name}: {cause}; check sflow.collectors and sflow.netns"
            if trouble != self.trouble:
                _log.warning("%s", trouble)
        self.trouble = trouble
        return unsent

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None


class Sender(StreamReader):
    def __init__(self, engine: Engine) -> None:
        self._collectors: dict[tuple[str, str | None], _Collector] = {}
        super().__init__("sflow", engine, "sflow", {})

    def close(self) -> None:
        super().close()
        self._keep([])

    def _keep(self, wanted: Sequence[tuple[str, str | None]]) -> None:
        old = self._collectors
        self._collectors = {key: old.pop(key) if key in old else _Collector(*key) for key in wanted}
        for collector in old.values():
            collector.close()

    def _run(self) -> None:
        with self._engine.locked() as core:
            sflow = extension(core)
        while datagrams := self._stream.exchange(None, None):
            settings = sflow.settings
            self._keep([(each, settings.netns) for each in settings.collectors] if settings else [])
            sflow.unsent += sum(each.send(datagrams) for each in self._collectors.values())
            sflow.troubles = tuple(each.trouble for each in self._collectors.values() if each.trouble)


SERVICES = {"sflow": Sender}
