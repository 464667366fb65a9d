"""Puts the target that FUZZ_TARGET names under libFuzzer, whose own arguments this takes."""

import importlib
import logging
import os
import sys
from contextlib import nullcontext

import atheris

name = os.environ["FUZZ_TARGET"]
logging.disable()

if name == "ruleset":  # only the compiler need report, and what is already imported is left to run faster
    importlib.import_module("fuzz.network")

# The native code always reports its coverage. In some targets Python only carries frames to it.
with (
    nullcontext()
    if name in ("pipeline", "bond", "tracker", "tunnel")
    else atheris.instrument_imports(include=["routelet"]),
    importlib.import_module(f"fuzz.{name}").target() as attempt,
):
    # libFuzzer runs its first argument through the shell when it merges.
    atheris.Setup([f"{sys.executable} -m fuzz.drive", *sys.argv[1:]], attempt)
    atheris.Fuzz()
