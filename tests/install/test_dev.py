"""The README's first two commands, in a clean clone on a Debian 12 that has little more than apt.

Each runs twice: with the machine's network, to download what it lacks, and then sealed, to do its work.
"""

import pytest

PATIENCE = 2 * 3600

pytestmark = [pytest.mark.root, pytest.mark.timeout(PATIENCE)]


def test_the_demo_and_the_tests_succeed_in_a_clean_clone(debian, sealed, inner_options):
    machine = debian("bookworm", "ccache")

    def sh(script, namespace):
        return machine.run(f"cd /srv/routelet; {script}", namespace, timeout=PATIENCE).stdout

    # As in a container that is not privileged, where the demo keeps to one process.
    unprivileged = sh("setpriv --bounding-set=-sys_admin ./dev demo", None)
    assert "Done. Left out for want of the privilege to make namespaces" in unprivileged
    assert "Done, and everything is removed again." in sh("./dev demo", sealed)

    sh("PYTEST_ADDOPTS=--help ./dev test", None)
    machine.variables["PYTEST_ADDOPTS"] = inner_options
    print(output := sh("./dev test", sealed))
    assert "dev: passed" in output
