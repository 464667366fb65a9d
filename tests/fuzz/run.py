"""`./dev fuzz NAME SECONDS|keep`. What a run learns stays in build/fuzz-runs/NAME for the next."""

import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from fuzz import corpus

LONGEST_INPUT = 1024


def libfuzzer(name, findings, *arguments):
    flags = [
        f"-artifact_prefix={findings}/",
        f"-max_len={LONGEST_INPUT}",
        "-len_control=0",  # these targets are too slow to work their way up from short inputs
        "-timeout=25",
        "-rss_limit_mb=4096",
    ]
    command = [sys.executable, "-m", "fuzz.drive", *flags, *arguments]
    return subprocess.run(command, env=os.environ | {"FUZZ_TARGET": name}, check=False).returncode


def main(name, seconds):
    inputs, findings = (Path("build/fuzz-runs", name, each) for each in ("inputs", "findings"))
    for directory in (inputs, findings):
        directory.mkdir(parents=True, exist_ok=True)
    for data in corpus.read(name):
        (inputs / hashlib.sha1(data).hexdigest()).write_bytes(data)

    if seconds != "keep":
        # Earlier findings are tried first, so a run is clean only once they have been mended.
        status = libfuzzer(
            name, findings, f"-max_total_time={int(seconds)}", "-print_final_stats=1", inputs, findings
        )
        print(
            f"fuzz: {name}: "
            + (f"FAILED; any input that caused it is in {findings}" if status else "nothing found")
        )
        return status
    with tempfile.TemporaryDirectory() as least:
        if status := libfuzzer(name, findings, "-merge=1", "-use_counters=0", least, inputs):
            return status
        kept = {path.read_bytes() for directory in (Path(least), findings) for path in directory.iterdir()}
    corpus.write(name, kept)
    print(f"fuzz: {name}: kept {len(kept)} inputs")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
