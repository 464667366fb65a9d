"""Flows, groups and meters in transactions. They are kept by the switch, since a state is copied for each."""

from collections.abc import Iterable
from typing import Any

from routelet._engine.draft import Draft, V
from routelet._engine.editors.base import Editor
from routelet._engine.store import Store
from routelet._engine.where import converted, matching, nothing_matches
from routelet._features.openflow.channel.editor import Channel, ChannelEditor
from routelet._features.openflow.numbered import Numbered
from routelet._features.openflow.program import Attachment
from routelet._features.openflow.switch import Switch, switch_of
from routelet._protocol import Change, Where
from routelet.model import ExistsError, Flow, Group, InUseError, Meter, NotFoundError, _convert
from routelet.model._flows.values import Selection, u64

_ALL_COOKIE = (1 << 64) - 1
_SELECTORS = {"out_port": _convert.u32, "out_group": _convert.u32, "cookie_mask": u64}  # no fields of a flow


def _precedence(flow: Flow) -> tuple[int, int]:
    return flow.table, -flow.priority


class _SwitchEditor(Editor[V]):
    def edit(self, draft: Draft, change: Change) -> None:
        switch_of(draft).join(draft)
        super().edit(draft, change)

    def survey(self, store: Store) -> dict[Any, V]:
        return {}  # the switch tells of its own changes


class FlowEditor(_SwitchEditor[Flow]):
    more_verbs = ("sync", "restore", "withdraw")

    @staticmethod
    def _selection(where: Where, *, strict: bool = False) -> tuple[Selection, Where]:
        """With the fields that a selection does not cover."""
        wanted = converted(Flow, where, **_SELECTORS)
        wanted = {key: value for key, value in wanted.items() if value is not None}
        if "cookie" in wanted:
            wanted.setdefault("cookie_mask", _ALL_COOKIE)
        own = {key: wanted.pop(key) for key in Selection._fields if key in wanted}
        return Selection(**own, strict=strict and "match" in own), wanted

    def select(self, store: Store, where: Where) -> list[Flow]:
        selection, rest = self._selection(where)
        return matching(sorted(switch_of(store).flows.report(selection), key=_precedence), rest)

    def _find(self, store: Store, where: Where, *, strict: bool = False) -> list[Flow]:
        selection, rest = self._selection(where, strict=strict)
        return matching(switch_of(store).flows.find(selection), rest)

    def count(self, store: Store, where: Where) -> int:
        return len(self._find(store, where))

    def chosen(self, draft: Draft, change: Change) -> list[Flow]:
        if change.verb == "flush":
            return self._find(draft, change.where)
        if not (found := self._find(draft, change.where, strict=True)):
            wanted = {
                key: str(value) or "anything"
                for key, value in converted(Flow, change.where, **_SELECTORS).items()
            }
            missing = nothing_matches("flow", wanted)
            raise NotFoundError(f"{missing.message}; to delete all that a match covers, use flush")
        return [min(found, key=_precedence)]

    def put(self, draft: Draft, new: Flow, *, exclusive: bool) -> None:
        switch = switch_of(draft)
        if exclusive and new in switch.flows:
            raise ExistsError(
                f"table {new.table} has a flow with this match and priority; use replace", "match"
            )
        switch.flows.add(new._reported(owner=draft.owner_of(new.owner)))

    def remove(self, draft: Draft, old: Flow) -> None:
        switch_of(draft).flows.delete(old)

    def sync(self, draft: Draft, change: Change) -> None:
        switch, marks = switch_of(draft), []
        own = self.kind.by_key(switch.flows.find(Selection(owner=draft.owner)))
        wanted = self.kind.by_key(draft.values(change, Flow))
        gone = [own[key] for key in own if key not in wanted]
        for old in gone:
            switch.flows.delete(old)

        def put(new: Flow) -> None:
            draft.check_syncable(new.owner)
            old = own.get(self.kind.key(new))
            stays = old == new._reported(owner=draft.owner) if old else new in switch.flows
            marks.append("=" if stays else "~" if old else "+")
            if not stays:
                self.put(draft, new, exclusive=False)

        draft.for_each(change, Flow, put)
        if change.report:
            draft.outcome = "".join(marks), gone

    def restore(self, draft: Draft, change: Change) -> None:
        draft.for_each(change, Flow, lambda old: switch_of(draft).flows.add(old, checked=True))

    def stage(self, draft: Draft) -> None:
        """The switch's ports follow the interfaces."""
        touched = (each.links.get(name) for each in (draft.before, draft.state) for name in draft.touched)
        if not any(link and link.value.openflow_port for link in touched):
            return
        ports: dict[int, Attachment] = {}
        for name, link in draft.state.links.items():
            if number := link.value.openflow_port:
                if number in ports:
                    other = ports[number].name
                    error = InUseError(f"{other} and {name} cannot both be port {number}", "openflow_port")
                    raise draft.blame(error, name if name in draft.touched else other)
                ports[number] = Attachment(
                    name, link.id, draft.ports[str(link.port)].number, str(link.mac), link.up
                )
        switch_of(draft).join(draft).set_ports(ports)

    def undo(self, draft: Draft) -> Iterable[Change]:
        """For the groups and the meters too, since they take turns in one journal."""
        for step in reversed(switch_of(draft).ledger.journal):
            kind = f"{type(step.value).__name__.lower()}s"
            if step.old:
                yield Change("restore" if kind == self.name else "replace", kind, (step.old.value,))
            else:
                yield Change("withdraw", kind, (step.value,))

    def withdraw(self, draft: Draft, change: Change) -> None:
        for flow in draft.values(change, Flow):
            if flow in switch_of(draft).flows:
                self.remove(draft, flow)


class _NumberedEditor(_SwitchEditor[Any]):
    """For groups and meters, of which many may go at once."""

    more_verbs = ("withdraw",)

    def _objects(self, store: Store) -> Numbered[Any]:
        return switch_of(store).groups if self.cls is Group else switch_of(store).meters

    def select(self, store: Store, where: Where) -> list[Any]:
        wanted = converted(self.cls, where)
        return matching(self._objects(store).report(wanted.get("id")), wanted)

    def edit(self, draft: Draft, change: Change) -> None:
        if change.verb in ("add", "replace"):
            super().edit(draft, change)
            return
        switch_of(draft).join(draft)
        objects = self._objects(draft)
        doomed = draft.values(change, self.cls) if change.verb == "withdraw" else self.chosen(draft, change)
        objects.delete({each.id for each in doomed if each.id in objects})

    def put(self, draft: Draft, new: Group | Meter, *, exclusive: bool) -> None:
        objects, new = self._objects(draft), new._reported(owner=draft.owner_of(new.owner))
        (objects.modify if new.id in objects and not exclusive else objects.add)(new)


EDITORS = {
    "meters": _NumberedEditor,
    "groups": _NumberedEditor,
    "flows": FlowEditor,
    "openflow": ChannelEditor,
}
# The switch is first, so that it has ended a transaction before the channel hears of that.
EXTENSIONS = {"flows": Switch, "openflow": Channel}
