"""The lab and the plugin work for the user nobody, given only the installed package and what it declares."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from importlib.util import cache_from_source
from pathlib import Path

import pytest
from packaging.requirements import Requirement

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


def install(name, site):
    """Copies a distribution and those that it needs, since nobody may be unable to read where they are."""
    installed = distribution(name)
    compiled = (Path(cache_from_source(file)) for file in installed.files if file.suffix == ".py")
    for file in (*installed.files, *compiled):
        if (
            ".." not in file.parts
            and (source := installed.locate_file(file)).exists()
            and not (site / file).exists()
        ):
            (site / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, site / file)
    for needed in map(Requirement, installed.requires or ()):
        if not needed.marker or needed.marker.evaluate({"extra": ""}):
            install(needed.name, site)


@pytest.fixture
def python_as_nobody():
    """Whoever runs the tests without root is unprivileged enough."""
    nobody = pwd.getpwnam("nobody")
    user = {} if os.geteuid() else {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        home = Path(directory)
        for name in ("routelet", "pytest"):
            install(name, home / "site")
        shutil.copytree(EXAMPLES, home, dirs_exist_ok=True)
        subprocess.run(["chmod", "-R", "a+rX", home], check=True)

        def run(*words):
            command = [Path(sys.executable).resolve(), "-S", *words]
            variables = {"PYTHONPATH": home / "site", "HOME": nobody.pw_dir}
            done = subprocess.run(command, cwd=home, env=variables, capture_output=True, text=True, **user)
            assert (done.returncode, done.stderr) == (0, ""), done.stdout
            return done.stdout

        yield run


def test_a_lab_script_and_a_test_with_traffic_run_without_privilege(python_as_nobody):
    assert python_as_nobody("-c", "import os; print(os.geteuid())") != "0\n"
    python_as_nobody("policy_lab.py")
    assert "1 passed" in python_as_nobody("-m", "pytest", "-pno:cacheprovider", "test_uplinks.py")


def test_a_branchs_firewall_and_nat_pass_their_tests_without_privilege(python_as_nobody):
    assert "4 passed" in python_as_nobody("-m", "pytest", "-pno:cacheprovider", "two-isps")


def test_the_root_of_a_user_namespace_is_told_what_it_lacks(python_as_nobody):
    script = """
from routelet import MachineError
from routelet.lab import Lab
try:
    Lab(clock="real").host("a", namespace=True)
except MachineError as error:
    print(error)
"""
    again = (
        "import os, sys; os.execv('/usr/bin/unshare', ['unshare', '-r', sys.executable, '-S', *sys.argv[1:]])"
    )
    said = python_as_nobody("-c", again, "-c", script)
    assert "needs the right to write in /run; run it with sudo, and not as the root of a user" in said
