"""The C programs that meson builds beside the tests."""

import os
import subprocess
from pathlib import Path

BUILD = Path(os.environ.get("ROUTELET_BUILD", Path(__file__).parents[2] / "build/release"))


def output_of(program, *arguments, input=None):
    command = [BUILD / "tests" / program, *map(str, arguments)]
    done = subprocess.run(command, input=input, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
