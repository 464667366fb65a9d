"""A router in a lab."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Unpack

from attrs import evolve

from routelet import _registry
from routelet._engine._native import Port
from routelet._engine.dataplane import create_wire
from routelet._engine.engine import Engine
from routelet._protocol import Change, Where
from routelet.api import Router
from routelet.config import Config, loads
from routelet.lab._link import Attachment
from routelet.model import ExistsError, Interface, InvalidError, NotFoundError, TraceStep, UnreachableError
from routelet.model._convert import IPInterface
from routelet.model._keywords import InterfaceSettings, spelled_out
from routelet.model._tags import Tags

if TYPE_CHECKING:
    from routelet._daemon.configuration.manager import ConfigManager


def _port_for(interface: str) -> str:
    """A port of this kind that no link is plugged into has no carrier."""
    return f"ring:{interface}"


class LabRouter(Router):
    """A `Router` that links can join. It is the same data plane that the daemon runs."""

    def __init__(self, _engine: Engine, _name: str) -> None:
        super().__init__(_engine)
        self._engine = _engine
        self.name = _name
        self._configured: set[str] = set()  # interfaces that came from the file
        self._linked: set[str] = set()
        # A state, and its interfaces by port and tags.
        self._listed: tuple[object, dict[tuple[str, Tags], list[Interface]]] = None, {}
        self._config: Config | None = None
        self._manager: ConfigManager | None = None
        self._kept = ExitStack()
        self._closed = False
        self._unplug: Callable[[], None] = lambda: None  # the lab's, for when it closes
        _engine.config_handler = self._keep
        with _engine.locked() as core:
            core.ports.in_lab = True
        for service in _registry.declared("lab", "SERVICES").values():
            self._kept.enter_context(closing(service(_engine)))

    @spelled_out
    def at(self, name: str, *ips: str | IPInterface, **fields: Unpack[InterfaceSettings]) -> Attachment:
        """A new interface, for `Lab.link`, with these addresses and any other fields of an `Interface`.

        With only a `name`, it may be one of the configuration file's.
        """
        return Attachment(self, name, {"addresses": ips, **fields} if ips else fields)

    def _configure(self, config: Config) -> None:
        self._adapted(config)._apply(self._engine)
        self._config = config
        self._configured = {interface.name for interface in config.interfaces}

    def _adapted(self, config: Config) -> Config:
        interfaces = tuple(evolve(i, port=_port_for(i.name)) if i.port else i for i in config.interfaces)
        return evolve(config, interfaces=interfaces)

    def _keep(self, verb: str, arguments: Where, user: str | None) -> Any:
        """Answers `config`. The history begins with the first call, and the file is never written."""
        from routelet._daemon.configuration.manager import ConfigManager
        from routelet._daemon.configuration.startup import Startup
        from routelet.config._compare import canonical
        from routelet.config._rewrite import rewritten

        def adapt(config: Config) -> Config:
            adapted = self._adapted(config)
            if adapted.kernel != config.kernel:  # a rewritten text keeps its settings
                return loads(adapted.to_toml(), name=config._source.name)
            return rewritten(config, canonical(adapted))

        if not self._manager:
            state = self._kept.enter_context(TemporaryDirectory(prefix="routelet-"))
            startup = self._kept.enter_context(closing(Startup(None, state)))
            config = adapt(self._config or loads(Config().to_toml(), name=self.name))
            self._manager = self._kept.enter_context(
                closing(ConfigManager(self._engine, config, startup, adapt))
            )
            self._manager.start()
        before = {interface.name for interface in self.interfaces}
        result = self._manager.call(verb, arguments, user)
        self._configured |= {interface.name for interface in self.interfaces} - before
        return result

    def close(self) -> None:
        """Ends it for good, and takes the carrier from its links."""
        if not self._closed:
            self._interfaces_on("", ())  # for hosts to remember their gateway by
            self._closed = True
            self._unplug()
        self._kept.close()
        super().close()

    def _stop(self) -> None:
        for state in {each.state for each in self.neighbours} - {"permanent"}:
            self._engine.commit([Change("flush", "neighbours", where={"state": state})], self.owner)
        self.connections.flush()

    def _start(self) -> None:
        """A ruleset that is loaded again has its counters, limits and changing sets afresh."""
        if rulesets := self._engine.select("firewall", {}):
            self._commit([Change("replace", "firewall", rulesets)], None)

    def _attach(self, place: Attachment, port: Port, peer: Attachment | None) -> None:
        if place.name in self._linked and self.interfaces.find(place.name):
            raise ExistsError(f"{place} has a link already", "name")
        if place.name in self._configured and self.interfaces.find(place.name):
            self._check_free(place)
            self._replug(place.name, port)
        elif taken := self.interfaces.find(place.name):
            hint = f"link its parent, {taken.parent}" if taken.parent else "at() makes the interface itself"
            raise ExistsError(f"{place} exists; {hint}", "name")
        elif self._configured and not place._fields:
            ports = ", ".join(each.name for each in self.interfaces if each.port)
            raise NotFoundError(
                f"{self.name}'s configuration has no interface {place.name}; those with ports are {ports}",
                "name",
            )
        else:
            with self._engine.plugged(_port_for(place.name), port):
                self.interfaces.add(place.name, port=_port_for(place.name), **place._fields)
            self._configured.discard(place.name)
        self._linked.add(place.name)

    def _check_free(self, place: Attachment) -> None:
        interface = self._interface(place.name)
        if place._fields:
            cure = "change it with interfaces.set or addresses.add"
            raise ExistsError(
                f"{place} comes from the configuration, so at() takes only its name; {cure}", "name"
            )
        if not interface.port:
            hint = f"; link its parent, {interface.parent}" if interface.parent else ""
            hint = "; link its members" if interface._type.has_members else hint
            raise InvalidError(f"{place} has no port{hint}", "name")

    def _replug(self, interface: str, port: Port) -> None:
        with self._engine.locked() as core:
            core.ports.replace(_port_for(interface), port)

    def _detach(self, interface: str) -> None:
        self._linked.remove(interface)
        if interface in self._configured:
            self._replug(interface, create_wire().open(False))
        else:
            self.interfaces.delete(interface)

    def _interface(self, name: str) -> Interface:
        if not (interface := self.interfaces.find(name)):
            raise NotFoundError(f"{self.name} no longer has the interface {name}")
        return interface

    def _interfaces_on(self, name: str, tags: Tags) -> list[Interface]:
        """The one for frames that come to this port with these tags, after its macvlans that are up.

        Hosts ask for each packet, so the list lasts until the next commit, and its `carrier` is stale.
        """
        if self._closed:
            return self._listed[1].get((name, tags), [])
        with self._engine.locked() as core:
            if core.state is not self._listed[0]:
                ways = defaultdict(list)
                for each in sorted(self.interfaces, key=lambda each: not each._is_macvlan):
                    if not each.master and (core.state.links[each.name].up or not each._is_macvlan):
                        ports, its_tags = self._ways_out(each.name)
                        for port in ports:
                            ways[port, its_tags].append(each)
                self._listed = core.state, ways
            return self._listed[1].get((name, tags), [])

    def _ways_out(self, name: str) -> tuple[list[str], Tags]:
        """The interfaces with ports that this one's frames may leave by, and their tags."""
        with self._engine.locked() as core:
            state, lowest = core.state, core.state.stack(name)[-1].value
        links = state.links.items() if lowest._type.has_members else ()
        members = [each for each, link in links if link.value.master == lowest.name]
        return members or [lowest.name], state.tags(name)

    def _keys(self, step: TraceStep) -> set[bytes]:
        """Of the IPsec states that a step may have used, with their algorithms. Two may share an SPI."""
        with self._engine.locked() as core:
            state = core.state
        own = {each.address.ip for addresses in state.addresses.values() for each in addresses}
        wanted = step.spi, state.links[str(step.dev)].value.if_id, step.outcome == "decapsulate"
        held = state.objects["xfrm_states"].values()
        return {each.cipher for each in held if (each.spi, each.value.if_id, each.dst in own) == wanted}

    def _is_active(self, port: str) -> bool:
        """Whether it carries frames, as far as any bond is concerned."""
        return self._closed or not (member := self.stats().members.get(port)) or member.state == "active"

    def _follow_links(self) -> None:
        with suppress(UnreachableError), self._engine.locked() as core:
            core.router.follow_links()

    def _close(self) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}{', closed' * self._closed}>"
