"""Gathers the `gpu` engine's checks and benchmark into a folder that needs only glibc and a driver."""

import gzip
import re
import shutil
import subprocess
import sys
from ipaddress import ip_address
from pathlib import Path

from routelet._cli.bench.table import FULL_SIZE, synthetic_table
from routelet._protocol.batch import RECORD
from support.programs import BUILD

PROGRAMS = ("lookup/engine_check", "gpu/gpu_check", "gpu/gpu_bench")
GLIBC = re.compile(r"lib(c|m|dl|pthread|rt)\.so")
LOADER = "libOpenCL.so.1"


def libraries_of(program, env=None):
    found = re.findall(r"(\S+) => (/\S+)", subprocess.check_output(["ldd", program], text=True, env=env))
    return {name: path for name, path in found if not GLIBC.match(name)}


def make_kit(folder, sizes=FULL_SIZE):
    for part in ("lib", "loader"):
        (folder / part).mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("run_kit.sh"), folder / "run")
    for program in PROGRAMS:
        for name, path in libraries_of(shutil.copy(BUILD / "tests" / program, folder)).items():
            shutil.copy(path, folder / "lib" / name)
    loader = subprocess.check_output(["cc", f"-print-file-name={LOADER}"], text=True).strip()
    shutil.copy(loader, folder / "loader" / LOADER)
    with gzip.open(folder / "prefixes.gz", "wt", compresslevel=1) as file:
        for version, size in sizes.items():
            for address, _, length, _ in RECORD.iter_unpack(synthetic_table(version, size)):
                file.write(f"{ip_address(address[:4] if version == 4 else address)}/{length}\n")


if __name__ == "__main__":
    make_kit(Path(sys.argv[1]))
