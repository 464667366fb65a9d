"""The changes that take back a transaction, and touch only the objects that it did.

Others may commit meanwhile, so none minds if its object has gone or has come back, and none holds more
routes than share a fate.
"""

import itertools
import sys
from collections import defaultdict
from collections.abc import Iterator

from routelet._engine.draft import Draft
from routelet._engine.editors import editors
from routelet._engine.editors.base import Steps
from routelet._engine.state import State
from routelet._protocol import Change, RouteBatch
from routelet._protocol.batch import RECORD
from routelet.model import InvalidError
from routelet.model._defaults import MIRRORING_OWNERS


def undo(draft: Draft) -> list[Change]:
    """For a draft that has had all its changes."""
    others = (step for editor in editors().values() for step in editor.undo(draft))
    return [*steps_between(draft.state, draft.before, _routes(draft)), *others]


def steps_between(after: State, before: State, routes: Steps) -> list[Change]:
    """From `after` to `before`, with the caller's steps for routes, which a state does not hold."""
    remade = before.remade(after)
    kinds = [routes if name == "routes" else e.steps(after, before, remade) for name, e in editors().items()]
    return [*itertools.chain(*(away for away, _ in reversed(kinds)), *(back for _, back in kinds))]


def _by_template(batch: RouteBatch) -> Iterator[RouteBatch]:
    records = defaultdict[int, bytearray](bytearray)
    for address, version, length, target in RECORD.iter_unpack(batch.records):
        records[target] += RECORD.pack(address, version, length, 0)
    for target, template in enumerate(batch.templates):
        if template.owner == "fpm":
            raise InvalidError(
                "cannot cover FRR's routes, since only FRR can put them back", "confirm_within"
            )
        if template.owner not in MIRRORING_OWNERS:
            yield RouteBatch((template,), bytes(records[target]))


def _routes(draft: Draft) -> Steps:
    staged = draft.router.staged_routes(sys.maxsize)
    assert not isinstance(staged, int)
    # An empty state names each table by its number, which nothing can change.
    old, old_exported, new, new_exported = ([*_by_template(draft.routes.batch(State(), p))] for p in staged)
    away = [Change("withdraw", "routes", each) for each in new + new_exported]
    back = [Change("restore", "routes", each, export=False) for each in old]
    return away, back + [Change("restore", "routes", each, export=True) for each in old_exported]
