"""What the fuzzers have found worth keeping, through the same targets."""

import importlib

import pytest

from fuzz import corpus


@pytest.mark.parametrize("name", corpus.NAMES)
def test_the_corpus_breaks_no_invariant(name):
    inputs = corpus.read(name)
    assert len(inputs) > 20
    with importlib.import_module(f"fuzz.{name}").target() as attempt:
        for data in inputs:
            try:
                attempt(data)
            except BaseException as error:
                error.add_note(f"the input was {data.hex()}")
                raise
