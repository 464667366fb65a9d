"""The list of features. The core names a feature nowhere else, and reaches one only through `declared`.

A feature is a folder under `_features`, with whichever of these parts it needs:

| Part | May declare | Loaded |
|---|---|---|
| `model` | `LINK_TYPES`, `KINDS` | by every client, so it imports only `routelet.model` |
| `words` | `OBJECTS`, its `ip` commands, and `TOPICS`, their help | by the command line |
| `engine` | `EDITORS`, `EXTENSIONS`, `SOURCES` | with the data plane |
| `daemon` | `SERVICES`, each made from the engine and closed at the end | by the daemon |
| `metrics` | `METRICS`, each a function from a `Scrape` to its families | when Prometheus first asks |
| `lab` | `SERVICES` of a lab's router, likewise | by labs |
| `kernel` | `FOLLOWERS` of the twins' namespace, which start before transit flows | with twins |
"""

from importlib import import_module
from typing import Any

FEATURES = {
    "bond": ("model", "engine", "metrics"),
    "capture": ("engine",),
    "esp": ("model", "words", "engine", "kernel", "metrics"),
    "firewall": ("model", "engine", "kernel", "metrics"),
    "gpu": ("engine", "daemon", "metrics"),
    "hook": ("engine", "metrics"),
    "openflow": ("model", "words", "engine", "daemon", "lab", "metrics"),
    "sflow": ("model", "words", "engine", "daemon", "metrics"),
    "tunnel": ("model",),
}


def declared(part: str, name: str) -> dict[str, Any]:
    """All the features' dictionaries of this name in this part, merged."""
    having = (feature for feature, parts in FEATURES.items() if part in parts)
    modules = (import_module(f"routelet._features.{feature}.{part}") for feature in having)
    return {key: value for module in modules for key, value in getattr(module, name, {}).items()}
