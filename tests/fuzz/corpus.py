"""The inputs that CI replays: for each target a gzipped file, with one input a line, in hexadecimal."""

import gzip
from pathlib import Path

DIRECTORY = Path(__file__).parent / "inputs"
NAMES = sorted(path.stem for path in DIRECTORY.glob("*.gz"))


def read(name):
    lines = gzip.decompress((DIRECTORY / f"{name}.gz").read_bytes()).decode().splitlines()
    return [bytes.fromhex(line) for line in lines]


def write(name, inputs):
    text = "".join(f"{data.hex()}\n" for data in sorted(inputs))
    (DIRECTORY / f"{name}.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
