"""The stubs say what the native modules have. stubtest would not see pybind11's signatures."""

import ast
import inspect
import re
from importlib import resources

import pytest

from routelet._engine import _native, fpm_decoder

PLAIN = ("None", "bool", "bytes", "float", "int", "str")


def stub_of(module):
    name = module.__name__.rpartition(".")[2]
    return ast.parse((resources.files("routelet._engine") / f"{name}.pyi").read_text())


def declared(tree):
    """By name: its classes, functions and variables, and not the aliases that exist only for checkers."""
    return {
        getattr(node, "name", None) or node.target.id: node
        for node in tree.body
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
        or (isinstance(node, ast.AnnAssign) and node.value is None)
    }


def parameters(function):
    """Each one's name, or None if it can only be given by position, and whether it is optional."""
    given = function.args
    positional = [None] * len(given.posonlyargs) + [each.arg for each in given.args]
    optional = [False] * (len(positional) - len(given.defaults)) + [True] * len(given.defaults)
    keywords = zip(given.kwonlyargs, given.kw_defaults, strict=True)
    return [
        *zip(positional, optional, strict=True),
        *((each.arg, bool(default)) for each, default in keywords),
    ]


def compare(stub, real):
    signature = re.sub(r"<[^<>]*>", "...", real.__doc__.partition("\n")[0])  # a default's repr
    bound = ast.parse(f"def {signature}: ...").body[0]
    assert len(parameters(stub)) == len(parameters(bound)), signature
    for (name, optional), (real_name, really) in zip(parameters(stub), parameters(bound), strict=True):
        assert (name or real_name, optional) == (real_name, really), signature
    if (returned := ast.unparse(bound.returns)) in PLAIN:
        assert ast.unparse(stub.returns) == returned, signature


def walk(tree, real):
    stubs = declared(tree)
    assert {name for name in vars(real) if not name.startswith("_")} == stubs.keys() - {"__init__"}
    for name, stub in stubs.items():
        if isinstance(stub, ast.ClassDef):
            yield from walk(stub, getattr(real, name))
        elif isinstance(stub, ast.FunctionDef):
            yield stub, getattr(real, name)


def test_the_data_planes_stub_has_its_names_and_signatures():
    pairs = [*walk(stub_of(_native), _native)]
    for stub, real in pairs:
        compare(stub, real)
    assert len(pairs) > 80


def test_a_stub_that_has_drifted_is_noticed():
    with pytest.raises(AssertionError, match="start_dpdk"):
        compare(ast.parse("def start_dpdk(hugepages: bool, /) -> None: ...").body[0], _native.start_dpdk)


def test_the_decoders_stub_has_its_signatures():
    for name, stub in declared(stub_of(fpm_decoder)).items():
        assert [each for each, _ in parameters(stub)] == [
            *inspect.signature(getattr(fpm_decoder, name)).parameters
        ]


def test_the_installed_package_says_that_it_is_typed():
    assert (resources.files("routelet") / "py.typed").is_file()
