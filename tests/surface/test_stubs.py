"""The package says that it is typed, and the one stub that is written by hand is true."""

import ast
import inspect
from importlib import resources

from routelet._engine import fpm_decoder


def test_the_decoders_stub_has_its_signatures():
    tree = ast.parse((resources.files("routelet._engine") / "fpm_decoder.pyi").read_text())
    stubs = {
        node.name: [each.arg for each in node.args.args]
        for node in tree.body
        if isinstance(node, ast.FunctionDef)
    }
    assert stubs == {
        name: [*inspect.signature(getattr(fpm_decoder, name)).parameters]
        for name in ("decode", "split_except")
    }


def test_the_installed_package_says_that_it_is_typed():
    assert (resources.files("routelet") / "py.typed").is_file()
