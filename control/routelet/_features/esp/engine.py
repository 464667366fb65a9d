"""Keeps the data plane's states and policies, and reads back how they are used."""

import itertools
from collections.abc import Iterable, Set
from ipaddress import ip_address
from typing import Any, Protocol, cast

import msgspec

from routelet._engine import _native
from routelet._engine.draft import Draft
from routelet._engine.editors.base import Editor
from routelet._engine.state import LOOPBACK, State
from routelet._engine.store import Extension, RawStep, Store
from routelet._engine.timekeeping import SECOND
from routelet._engine.where import converted, matching
from routelet._features.esp.native import Association, Index, Installed, Links, Packed, pack_cipher
from routelet._features.esp.notices import Acquire, Expire, Usage
from routelet._protocol import Change, Where
from routelet.model import ExistsError, InvalidError, TraceStep, XfrmPolicy, XfrmState
from routelet.model._convert import IPAddress
from routelet.model._xfrm import KEYS, unclaimed

_NAME, _STATES, _POLICIES = "esp", "xfrm_states", "xfrm_policies"
_ACQUIRE, _SOFT_EXPIRE, _HARD_EXPIRE = range(3)  # enum rl_xfrm_event
_GRACE = 10 * SECOND  # in which a key manager that deletes a state, to move it, has added it again


class _HandedOver(msgspec.Struct):
    fields: dict[str, Any]
    keys: dict[str, bytes | None]
    born: int


def _links(state: State) -> Links:
    ours = (link for link in state.links.values() if link.value.if_id)
    return {link.value.if_id or 0: (link.id, state.links[link.value.dev or LOOPBACK].id) for link in ours}


class Follower(Protocol):
    """What mirrors the kernel's states and policies, on a router with twins."""

    warnings: tuple[str, ...]

    def check(self, if_ids: Set[int]) -> None: ...


class Ipsec(Extension):
    resumes_first = True  # so that the kernel's states are found to be in use already

    def __init__(self, router: _native.Router) -> None:
        super().__init__(router)
        self.follower: Follower | None = None
        self._index, self._generation = Index((), (), {}, None), 0
        self._staged: tuple[State, Index] | None = None
        self._policies: Iterable[XfrmPolicy] = ()  # with those that no interface has, which the index lacks
        self._serials = itertools.count()
        # The kernel's states by SPI and cipher, and when each of those that have gone was deleted.
        self._kernels: dict[tuple[int, bytes], Association] = {}
        self._deleted: dict[tuple[int, bytes], int] = {}

    def install(self, value: XfrmState, former: Installed | None, born: int | None = None) -> Installed:
        """With the same SPI and keys as a state that it replaces, it carries on from that."""
        if former and former.value is value:
            return former
        cipher = pack_cipher(value)
        kept = former.association if former and former.cipher == cipher else None
        kept = kept or (self._kernels.get((value.spi, cipher)) if value.owner == "kernel" else None)
        born = self._router.now() if born is None else born
        association = kept or Association(self._router.create_association(cipher), born, next(self._serials))
        return Installed(value, cipher, association)

    def knows(self, value: XfrmState) -> bool:
        """Whether it has the sequence numbers of this state of the kernel's. If so, it keeps them a while."""
        self._forget_deleted(now := self._router.now())
        if (key := (value.spi, pack_cipher(value))) in self._deleted:
            self._deleted[key] = now
        return key in self._kernels

    def warnings(self) -> Iterable[str]:
        values: list[XfrmState | XfrmPolicy] = [*(each.value for each in self._index.states), *self._policies]
        yield from unclaimed((each for each in values if each.owner != "kernel"), self._index.links)
        yield from self.follower.warnings if self.follower else ()

    def explain(self, state: State, step: RawStep) -> TraceStep | None:
        """Its steps are a tunnel's, with the state's SPI as their argument."""
        if step.outcome not in ("encapsulate", "decapsulate") or not step.argument:
            return None
        return TraceStep(outcome=step.outcome, dev=state.names_by_id()[step.number], spi=step.argument)

    def _index_of(self, state: State) -> Index:
        packed = {id(each.value): each for each in self._index.policies}
        policies = (packed.get(id(each)) or Packed.of(each) for each in state.objects[_POLICIES].values())
        return Index.of(state.objects[_STATES].values(), policies, _links(state), self._index.kernel_spis)

    def stage(self, state: State) -> None:
        index = self._index_of(state)
        if self.follower and (added := index.links.keys() - self._index.links.keys()):
            self.follower.check(added)
        if index != self._index:
            index.stage(self._router, self._generation + 1)
            self._staged = state, index

    def keep_only(self, state: State) -> None:
        self._adopt_staged(state)
        self._staged, self._policies = None, state.objects[_POLICIES].values()

    def _adopt_staged(self, state: State) -> None:
        if self._staged and self._staged[0] is state:
            self._published(self._staged[1])
            self._staged = None

    def _published(self, index: Index) -> None:
        self._index = index
        self._generation += 1
        present = {
            (each.spi, each.cipher): each.association for each in index.states if each.owner == "kernel"
        }
        now = self._router.now()
        self._deleted = {key: self._deleted.get(key, now) for key in self._kernels.keys() - present.keys()}
        self._kernels |= present
        self._forget_deleted(now)

    def _forget_deleted(self, now: int) -> None:
        for key in [key for key, when in self._deleted.items() if now - when > _GRACE]:
            del self._deleted[key], self._kernels[key]

    def _publish(self, index: Index) -> None:
        """In a transaction of the data plane's alone."""
        try:
            index.stage(self._router, self._generation + 1)
            self._router.prepare(True)
        except BaseException:
            self._router.roll_back()
            raise
        self._router.publish()
        self._published(index)

    def hold_unknown(self, kernels_own: Iterable[int] | None) -> None:
        """Has ESP with any other unknown SPI wait for its state. With None, all of it goes to the twin."""
        spis = None if kernels_own is None else sorted(kernels_own)
        if spis != self._index.kernel_spis:
            self._publish(self._index._replace(kernel_spis=spis))

    def _usages(self) -> dict[Installed, Usage]:
        rows, now = self._router.xfrm_usage(), self._router.now()
        self._forget_deleted(now)
        return {
            state: Usage(*row[:6], None if row[6] is None else max(now - row[6], 0) / SECOND, row[7])
            for state, row in zip(self._index.states, rows, strict=True)
        }

    def usage(self) -> dict[tuple[IPAddress, int], Usage]:
        """By destination and SPI."""
        return {(state.dst, state.spi): usage for state, usage in self._usages().items()}

    def describe(self, state: State, states: list[Installed]) -> list[XfrmState]:
        self._adopt_staged(state)  # since a transaction's events are made before `keep_only` is called
        usages = self._usages() if states else {}
        return [each.value._keyless(**(usages[each]._asdict() if each in usages else {})) for each in states]

    def listen(self) -> int:
        """Starts the notices. Returns an eventfd, which stays the router's, that says when to read them."""
        return self._router.listen_to_xfrm()

    def read_notices(self) -> list[Acquire | Expire]:
        """A policy whose request has been overtaken by a transaction asks again, if it still needs to."""
        rows = self._router.xfrm_notices()
        states = {(each.dst.packed, each.spi): each for each in self._index.states} if rows else {}
        notices: list[Acquire | Expire] = []
        for event, generation, number, src, dst, protocol, ports in rows:
            if event == _ACQUIRE and generation == self._generation:
                policy = self._index.policies[number].value
                notices.append(
                    Acquire(policy, ip_address(src), ip_address(dst), protocol, *divmod(ports, 1 << 16))
                )
            elif event != _ACQUIRE and (state := states.get((dst, number))):
                notices.append(Expire(state.value._keyless(), event == _HARD_EXPIRE))
        return notices

    def hand_over(self, state: State) -> bytes:
        """The states stop first, so that no sequence number is used or accepted twice. It stays in memory."""
        if not self._index.states:
            return b""
        self._router.stop_xfrm()
        usages = self._usages()
        return msgspec.json.encode(
            [
                _HandedOver(
                    each.value._keyless(**usages[each]._asdict()).to_dict(),
                    {name: getattr(each.value, name) for name in KEYS},
                    each.association.born,
                )
                for each in sorted(usages, key=lambda each: each.association.serial)
            ]
        )

    def resume(self, state: State, handed_over: bytes) -> None:
        rows = msgspec.json.decode(handed_over, type=list[_HandedOver])
        states = [self.install(XfrmState.from_dict(row.fields | row.keys), None, row.born) for row in rows]
        resumed = state.copy()
        resumed.objects[_STATES] = {(each.dst, each.spi): each for each in states}
        self._publish(self._index_of(resumed))
        state.objects = resumed.objects


def extension(store: Store) -> Ipsec:
    return cast(Ipsec, store.extensions[_NAME])


class StateEditor(Editor[XfrmState]):
    """The router holds each as an `Installed`, and answers queries with values that have no keys."""

    more_verbs = ("sync", "restore")
    undo_verb = "restore"

    def select(self, store: Store, where: Where) -> list[XfrmState]:
        if key := next((name for name in KEYS if name in where), None):
            raise InvalidError("cannot be searched by; a state is known by its dst and spi", key)
        wanted = converted(XfrmState, where)
        found = self.candidates(store, wanted)
        for name in wanted.keys() - Usage._fields:
            found = [each for each in found if getattr(each.value, name) == wanted[name]]
        if isinstance(store, Draft) and wanted.keys().isdisjoint(Usage._fields):
            return [each.value._keyless() for each in found]  # or each deletion would read all the counters
        return matching(extension(store).describe(store.state, found), wanted)

    def put(self, draft: Draft, new: XfrmState, *, exclusive: bool) -> None:
        held, key = draft.state.objects[self.name], self.kind.key(new)
        for name in KEYS[: 1 if new.aead else 2]:
            if getattr(new, name) is None:
                raise InvalidError("is required", name)
        if exclusive and key in held:
            raise ExistsError(
                f"a state to {new.dst} has the SPI {new.spi:#010x}; update or replace it", "spi"
            )
        former = held.get(key) or draft.before.objects[self.name].get(key)
        held[key] = extension(draft).install(self.owned(draft, new), former)

    def restore(self, draft: Draft, change: Change) -> None:
        """For undo, which brings a state back as far on as it had got."""
        for each in cast(Iterable[object], change.values):
            if not isinstance(each, Installed):
                raise InvalidError("only undo can restore a state")
            draft.state.objects[self.name][self.kind.key(each)] = each

    def stage(self, draft: Draft) -> None:
        if draft.changed & {_STATES, _POLICIES, "interfaces"}:
            extension(draft).stage(draft.state)

    def identify(self, held: Installed) -> Where:
        return {"dst": held.dst, "spi": held.spi, "owner": held.owner}


EDITORS = {_STATES: StateEditor}
EXTENSIONS = {_NAME: Ipsec}
