"""The engine's device part alone, through the C programs beside this file."""

import os
import re
import subprocess
from pathlib import Path

from gpu.make_kit import libraries_of, make_kit
from support.programs import output_of

OUR_HEADER = Path(__file__).parents[2] / "dataplane/lookup/gpu/opencl.h"
TOOLCHAIN = re.compile(r"lib(asan|ubsan|gcc_s|stdc\+\+)\.so")  # in the sanitized build


def test_answers_that_were_on_their_way_during_a_change_are_refused_and_all_others_are_right():
    assert int(output_of("gpu/gpu_check")) > 100_000


def test_the_benchmark_compares_each_batch_size_with_the_cpu():
    prefixes = "".join(f"10.{n}.{n}.0/24\n2001:db8:{n:x}::/48\n" for n in range(200))
    report = output_of("gpu/gpu_bench", 4096, input=prefixes)
    assert re.findall(r"(?m)^ +(\d+) .*x$", report) == ["64", "256", "1024"] * 2


def test_the_kit_needs_nothing_of_the_machine_but_glibc_and_the_device_part_nothing_of_dpdk(tmp_path):
    make_kit(tmp_path, {4: 10, 6: 10})

    def folders(program, **variables):
        found = libraries_of(tmp_path / program, {"PATH": os.defpath, **variables})
        return {Path(path).parent for name, path in found.items() if not TOOLCHAIN.match(name)}

    assert folders("engine_check", LD_LIBRARY_PATH=tmp_path / "lib") == {tmp_path / "lib"}
    assert folders("gpu_check") == folders("gpu_bench") == set()


def test_our_declarations_agree_with_the_standard_headers():
    """C allows a second declaration or definition only if it says the same as the first."""
    source = f"""
        #define CL_TARGET_OPENCL_VERSION 120
        #include <CL/cl.h>
        #include "{OUR_HEADER}"
        #define DECLARE(result, name, ...) result name(__VA_ARGS__);
        RL_OPENCL_CALLS(DECLARE)
    """
    command = ["cc", "-fsyntax-only", "-Werror", "-Wsystem-headers", "-xc", "-"]
    assert subprocess.run(command, input=source, text=True).returncode == 0
