"""The `[openflow]` section. A transaction opens what it names, and so is refused if that cannot be done."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from routelet._engine import _native, privilege
from routelet._engine.draft import Draft
from routelet._engine.editors.base import SingleEditor
from routelet._engine.state import State
from routelet._engine.store import Extension, Store
from routelet._engine.timekeeping import VirtualTime
from routelet._features.openflow.channel.fail_mode import FailMode
from routelet._features.openflow.channel.peer import Peer, Plan
from routelet._features.openflow.switch import Switch, switch_of
from routelet.model import InvalidError, OpenFlow, OpenFlowStatus
from routelet.model._openflow_channel import TLS_FILES

if TYPE_CHECKING:
    from routelet._engine.engine import Engine
    from routelet._features.openflow.channel.transport import Transport

_KIND = "openflow"
_OFF = OpenFlow()
_IDENTITY = ("datapath_id", "netns", *TLS_FILES)  # a change to any ends every connection
_PRIVILEGED = ("controllers", "listen", "netns", *TLS_FILES)


def _settings(state: State) -> OpenFlow:
    return state.single(_KIND) or _OFF


def _changed(old: OpenFlow, new: OpenFlow, keys: Iterable[str]) -> list[str]:
    return [key for key in keys if getattr(old, key) != getattr(new, key)]


class Channel(Extension):
    """It opens nothing until `serve`, and has no thread until there is an address."""

    resumes_first = True

    def __init__(self, router: _native.Router) -> None:
        super().__init__(router)
        self._plan = self._staged = Plan(_OFF)
        self._fail_mode = FailMode()
        self._switch: Switch | None = None
        self._engine: Engine | None = None
        self._transport: Transport | None = None

    def serve(self, engine: "Engine", store: Store) -> None:
        self._engine = engine
        with switch_of(store).batch():
            self.stage(store)
        self.keep_only(store.state)

    def stop(self) -> "Transport | None":
        """The caller closes the transport, once it has let go of the lock."""
        self._engine = None
        self._adopt(Plan(self._plan.settings))
        transport, self._transport = self._transport, None
        return transport

    def stage(self, store: Store) -> None:
        """In a batch of the switch, so that no frame meets a new port under the old `fail_mode`."""
        new, old = _settings(store.state), self._plan
        self._switch = switch_of(store)
        self._fail_mode.stage(self._switch, new)
        # A lab may be given a real router's file, and must not pose as that router to its controllers.
        if not self._engine or not new._addresses or (store.ports.in_lab and new.owner == "config"):
            self._staged = Plan(new)
            return
        if isinstance(self._engine.time, VirtualTime):
            raise InvalidError(
                'a controller keeps real time, so it needs Lab(clock="real")',
                "controllers" if new.controllers else "listen",
            )
        from routelet._features.openflow.channel.endpoints import Listener, Tls

        same = not _changed(old.settings, new, _IDENTITY)
        kept = {(peer.address, peer.passive): peer for peer in old.peers if same}
        keys = ((address, address == new.listen) for address in new._addresses)
        peers = tuple(kept.get(key) or Peer(*key) for key in keys)
        tls = ((old.tls if same else None) or Tls.load(new)) if new._uses_tls else None
        listener = old.listener if new.listen else None
        if new.listen and not (listener and listener.serves(new.listen, new.netns)):
            listener = Listener(new.listen, new.netns, self._engine.socket_group)
        self._staged = Plan(new, peers, listener, tls)

    def keep_only(self, state: State) -> None:
        staged, self._staged = self._staged, self._plan
        if staged is self._plan:
            return
        if staged.settings is _settings(state):
            self._adopt(staged)
            self._fail_mode.adopt(staged.settings)
        elif staged.listener and staged.listener is not self._plan.listener:
            staged.listener.withdraw()
            staged.listener.socket.close()

    def _adopt(self, plan: Plan) -> None:
        old, self._plan, self._staged = self._plan, plan, plan
        for peer in {*old.peers} - {*plan.peers}:
            peer.is_retired = True
        if old.listener and old.listener is not plan.listener:
            old.listener.withdraw()
        if self._engine and plan.peers and not self._transport:
            from routelet._features.openflow.channel.transport import Transport  # asyncio is slow to load

            self._transport = Transport(self._engine, self._fail_mode)
        if self._transport:
            self._transport.follow(plan)

    def hand_over(self, state: State) -> bytes:
        return b"controlled" * self._fail_mode.controlled

    def resume(self, state: State, handed_over: bytes) -> None:
        self._fail_mode.controlled = True

    def status(self) -> dict[str, OpenFlowStatus | None]:
        if not self._switch or self._plan.settings is _OFF:
            return {_KIND: None}
        controllers = tuple(peer.status() for peer in self._plan.peers)
        return {_KIND: OpenFlowStatus(standalone=self._switch.standalone, controllers=controllers)}

    def warnings(self) -> Iterable[str]:
        if self._engine and self._plan.settings._addresses and not self._plan.peers:
            yield "a lab does not open the addresses in a file's [openflow]; call openflow.set() to open them"
        for peer in self._plan.peers:
            if not peer.passive and not peer.sessions and peer.error:
                yield f"the controller {peer.address} is not connected: {peer.error}; the switch keeps trying"


def channel_of(store: Store) -> Channel:
    return cast(Channel, store.extensions[_KIND])


class ChannelEditor(SingleEditor[OpenFlow]):
    def stage(self, draft: Draft) -> None:
        old, new = _settings(draft.before), _settings(draft.state)
        if new is not old:
            for key in _changed(old, new, _PRIVILEGED):
                privilege.require("choose the sockets and files that OpenFlow uses", key)
            switch_of(draft).join(draft)
            channel_of(draft).stage(draft)
