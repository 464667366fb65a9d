"""The engine's half of each kind: how its objects are listed, changed, staged and taken back."""

import functools
from typing import Any

from routelet import _registry
from routelet._engine.editors.addresses import AddressEditor
from routelet._engine.editors.base import Editor
from routelet._engine.editors.interfaces import InterfaceEditor
from routelet._engine.editors.neighbours import NeighbourEditor
from routelet._engine.editors.routes import RouteEditor
from routelet._engine.editors.rules import RuleEditor
from routelet._engine.editors.tables import TableEditor, VrfEditor
from routelet._protocol import KINDS


@functools.cache
def editors() -> dict[str, Editor[Any]]:
    """In the order of `KINDS`. Loaded late, since features import this package."""
    own: dict[str, type[Editor[Any]]] = {
        "tables": TableEditor,
        "vrfs": VrfEditor,
        "interfaces": InterfaceEditor,
        "addresses": AddressEditor,
        "neighbours": NeighbourEditor,
        "routes": RouteEditor,
        "rules": RuleEditor,
    }
    classes = own | _registry.declared("engine", "EDITORS")
    return {name: classes.get(name, Editor)(name) for name in KINDS}
