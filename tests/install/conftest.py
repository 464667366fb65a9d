"""Fresh Debian machines. Each root filesystem is made once, and kept in build/debian."""

import ast
import hashlib
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from recipe.base import SUITES, bootstrap
from recipe.tools import PROJECT, run
from support.container import Container

KEPT = PROJECT / "build/debian"


def _root(suite, packages):
    packages = sorted({"apt", "ca-certificates", *packages})
    root = KEPT / f"{suite}-{hashlib.sha256(repr(packages).encode()).hexdigest()[:12]}"
    if not root.exists():
        partial = root.with_suffix(".partial")
        run("rm", "-rf", "--one-file-system", partial)
        bootstrap(partial, SUITES[suite], packages)
        partial.rename(root)
    return root


def _pip_settings():
    """How this machine reaches its package index, as variables."""
    lines = re.findall(r"^.*\.([\w-]+)=(.*)$", run(sys.executable, "-m", "pip", "config", "list"), re.M)
    settings = {f"PIP_{key.upper().replace('-', '_')}": ast.literal_eval(value) for key, value in lines}
    return settings | {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}


@pytest.fixture
def debian(tmp_path):
    """Makes a Container with these packages, and what is committed in /srv/routelet."""

    def make(suite, *packages):
        KEPT.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds setuid programs
        (KEPT / "ccache").mkdir(exist_ok=True)
        settings = _pip_settings()
        files = {value: value for value in settings.values() if value[:1] == "/" and Path(value).exists()}
        machine = Container(
            _root(suite, packages),
            tmp_path / "machine",
            variables={"LANG": "C.UTF-8", "CCACHE_DIR": "/var/cache/ccache", **settings},
            binds={"/var/cache/ccache": KEPT / "ccache", **files},
        )
        clone = machine.changes / "srv/routelet"
        run("git", "-c", "safe.directory=*", "clone", "--quiet", "--no-local", PROJECT, clone)
        return machine

    yield make
    shutil.rmtree(tmp_path)


@pytest.fixture
def sealed(testbed):
    """A namespace with no way out, for all that is not a download."""
    return testbed.namespace("machine")


@pytest.fixture(scope="session")
def inner_options():
    """For the pytest that runs inside a machine, where a missing tool must fail."""
    return f"--routelet-no-skip {os.getenv('ROUTELET_INNER_PYTEST', '')}"


@pytest.fixture(scope="session")
def documented():
    """The packages that the manual asks for: to `build` routelet, and to run its `wheel`."""
    page = (PROJECT / "docs/learn/install.md").read_text()
    build, wheel = re.findall(r"^sudo apt-get install (\w.*)$", page, re.M)
    return {"build": build.split(), "wheel": run("bash", "-c", f"echo {wheel}").split()}


@pytest.fixture(scope="session")
def tools():
    """The packages that `./dev test` installs for the tests."""
    lists = "\n".join(re.findall(r"^\w+_PACKAGES=\([^)]*\)", (PROJECT / "dev").read_text(), re.M))
    return run("bash", "-c", lists + "\necho ${NETWORK_PACKAGES[@]} ${TEST_PACKAGES[@]}").split()
