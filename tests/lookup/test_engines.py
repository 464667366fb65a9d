"""The lookup engines alone, through the C program beside this file."""

import pytest

from support.programs import output_of

ENGINES = [
    ("dir24_8", 4),
    ("lpc", 4),
    ("lpc", 6),
    ("trie256", 4),
    ("trie256", 6),
    ("trie256_wide", 4),
    ("trie256_wide", 6),
    ("trie256_dir24", 6),
    ("gpu", 4),
    ("gpu", 6),
]


def answers_compared(*arguments):
    return int(output_of("lookup/engine_check", *arguments))


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(("engine", "version"), ENGINES)
def test_an_engine_agrees_with_a_naive_reference(engine, version, seed):
    assert answers_compared("reference", engine, version, seed) > 10_000


@pytest.mark.parametrize("seed", [3, 4])
def test_dir24_8_agrees_with_a_table_that_rte_lpm_add_fills(seed):
    assert answers_compared("stock", "dir24_8", 4, seed) > 10_000


@pytest.mark.parametrize("seed", [7, 8])
@pytest.mark.parametrize("version", [4, 6])
def test_lpc_puts_off_a_resize_that_finds_no_memory_and_still_answers_rightly(version, seed):
    assert answers_compared("starved", "lpc", version, seed) > 10_000


@pytest.mark.parametrize("seed", [5, 6])
@pytest.mark.parametrize(("engine", "version"), ENGINES)
def test_a_concurrent_reader_never_sees_a_wrong_answer(engine, version, seed):
    assert answers_compared("concurrent", engine, version, seed) >= 2_000_000
