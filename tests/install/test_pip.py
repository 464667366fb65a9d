"""pip installs routelet from each kind of source, with only the packages that the manual names."""

import pytest

from recipe.base import own_suite
from recipe.tools import PROJECT

pytestmark = [pytest.mark.root, pytest.mark.timeout(3600)]

PIP = "python3 -m venv /opt/lab; /opt/lab/bin/pip install"
AS_NOBODY = "setpriv --reuid=nobody --regid=nogroup --clear-groups env HOME=/tmp"


@pytest.fixture
def builder(debian, documented):
    return debian("bookworm", *documented["build"], "git", "ccache")


def assert_the_demo_runs(machine, sealed):
    output = machine.run(f"rm -r /srv/routelet; {AS_NOBODY} /opt/lab/bin/routelet demo", sealed).stdout
    assert "Done. Left out for want of root" in output


def test_a_source_package_installs(builder, sealed):
    builder.run(f"{PIP} build; /opt/lab/bin/python -m build --sdist --outdir /tmp /srv/routelet", None)
    builder.run(f"rm -r /srv/routelet/* /opt/lab; {PIP} /tmp/routelet-*.tar.gz", None)
    assert_the_demo_runs(builder, sealed)


def test_a_git_url_installs(builder, sealed):
    builder.run(f"{PIP} git+file:///srv/routelet", None)
    assert_the_demo_runs(builder, sealed)


@pytest.mark.skipif(own_suite() != "bookworm", reason="the manual's packages are Debian 12's")
def test_a_wheel_installs_with_no_compiler(debian, documented, sealed):
    machine = debian("bookworm", *documented["wheel"])
    machine.binds["/srv/wheel"] = PROJECT / "build/wheel"
    machine.run(f"! type cc || exit; {PIP} /srv/wheel/*.whl", None)
    assert_the_demo_runs(machine, sealed)


@pytest.mark.parametrize("package", ["libdpdk-dev", "libipsec-mb-dev", "libpcap-dev", "python3-dev"])
def test_missing_headers_are_named_by_their_package(builder, package):
    # Debian keeps the headers in a package on which the one that users name depends.
    inner = {"libpcap-dev": "libpcap0.8-dev", "python3-dev": "libpython3-dev libpython3.11-dev"}
    builder.run(f"dpkg --purge --force-depends {package} {inner.get(package, '')}", None)
    result = builder.run(f"{PIP} /srv/routelet 2>&1", None, check=False)
    assert result.returncode
    assert package in result.stdout.partition("run: apt-get install")[2].partition("\n")[0].split()


def test_debian_13_builds_with_no_warning_and_passes_the_tests_that_need_no_root(
    debian, documented, tools, sealed, inner_options
):
    machine = debian("trixie", *documented["build"], *tools, "ccache")
    machine.run("cd /srv/routelet; CI=true ./dev build; chown -R nobody .", None)
    pytest_ = f".venv/bin/pytest -q -n auto -m 'not root and not frr and not slow' {inner_options}"
    print(machine.run(f"cd /srv/routelet; {AS_NOBODY} {pytest_}", sealed).stdout)
