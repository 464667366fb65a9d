"""Neighbours. The state holds the permanent ones, and the data plane those that it has learned too."""

from routelet._engine import listing
from routelet._engine.draft import Draft
from routelet._engine.editors.base import Editor
from routelet._engine.store import Store
from routelet._engine.where import converted, matching
from routelet._protocol import Where
from routelet.model import ExistsError, InvalidError, Neighbour, _convert, _fit
from routelet.model._convert import mac_bytes
from routelet.model._kind import diff
from routelet.model._link import NEIGHBOUR_STATES


class NeighbourEditor(Editor[Neighbour]):
    def select(self, store: Store, where: Where) -> list[Neighbour]:
        state, wanted = store.state, converted(Neighbour, where, family=_convert.family)
        names = {state.links[name].id: name for name in listing.names(state, wanted, "dev")}
        learned = self.kind.by_key(
            listing.describe_neighbour(state, names[row[0]], row)
            for row in store.router.list_neighbours()
            if row[0] in names and NEIGHBOUR_STATES[row[2]] != "permanent"
        )
        found = matching((learned | state.objects[self.name]).values(), wanted)
        return sorted(found, key=lambda each: (each.dst.version, each.dev, each.dst.packed))

    def put(self, draft: Draft, new: Neighbour, *, exclusive: bool) -> None:
        _fit.check_not_member(draft.state.link(new.dev).value, "dev")
        if not draft.state.link(new.dev).value._type.is_ethernet:
            raise InvalidError(f"{new.dev} has no port, and so no neighbours", "dev")
        _fit.check_neighbour(new)
        if exclusive and (new.dev, new.dst) in draft.state.objects[self.name]:
            raise ExistsError(f"{new.dev} has a permanent neighbour {new.dst}; use replace", "dst")
        super().put(draft, new, exclusive=False)

    def remove(self, draft: Draft, old: Neighbour) -> None:
        super().remove(draft, old)
        draft.forgotten.add((draft.state.links[old.dev].id, old.dst))
        draft.changed.add(self.name)

    def stage(self, draft: Draft) -> None:
        if self.name not in draft.changed:
            return
        held, links = draft.state.objects[self.name], draft.state.links
        for id, dst in draft.forgotten - {(links[dev].id, dst) for dev, dst in held}:
            draft.router.stage_neighbour(id, dst.packed, None)
        for (dev, dst), _, new in diff(draft.before.objects[self.name], held):
            if new:
                draft.router.stage_neighbour(links[dev].id, dst.packed, mac_bytes(new.lladdr))
