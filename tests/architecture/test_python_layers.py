"""No Python module imports itself by way of others. lint-imports checks the layers, from pyproject.toml."""

import graphlib

import grimp

from routelet import _registry

GRAPH = grimp.build_graph("routelet", cache_dir=None)  # with imports inside functions, and those for types


def test_modules_make_no_circle():
    imports = {module: GRAPH.find_modules_directly_imported_by(module) - {module} for module in GRAPH.modules}
    assert len([*graphlib.TopologicalSorter(imports).static_order()]) > 200


def test_the_list_has_every_feature_and_part():
    found = {
        feature.rpartition(".")[2]: {part.rpartition(".")[2] for part in GRAPH.find_children(feature)}
        & {"model", "words", "engine", "kernel", "daemon", "metrics", "lab"}
        for feature in GRAPH.find_children("routelet._features")
    }
    assert found == {name: set(parts) for name, parts in _registry.FEATURES.items()}
