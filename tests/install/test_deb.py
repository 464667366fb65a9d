"""The Debian package's life, on a minimal machine that systemd has booted."""

import pytest

from recipe.base import own_suite
from recipe.tools import PROJECT, run
from routelet._testbed import wait_until
from support.systemd import new_cgroup

pytestmark = [pytest.mark.root, pytest.mark.timeout(1800)]

APT = "DEBIAN_FRONTEND=noninteractive apt-get --yes --no-install-recommends"
FILE = "/etc/routelet/routelet.toml"
MAIN_PID = "systemctl show --value --property=MainPID routelet"


@pytest.fixture
def machine(debian, sealed, tmp_path):
    """It has /srv/old.deb, a later new.deb with another default file, and their dependencies at hand."""
    machine = debian(own_suite(), "systemd")
    old = max((PROJECT / "dist").glob("routelet_*.deb"), key=lambda path: path.stat().st_mtime)
    run("cp", old, machine.changes / "srv/old.deb")
    run("dpkg-deb", "--raw-extract", old, tree := tmp_path / "tree")
    run("sed", "-i", "s/^Version: .*/&+1/", tree / "DEBIAN/control")
    run("sed", "-i", "1i # A later default.", tree / "usr/share/routelet/routelet.toml")
    run("dpkg-deb", "-Znone", "--build", tree, machine.changes / "srv/new.deb")
    machine.run(f"apt-get update; {APT} install --download-only /srv/old.deb python3-pytest", None)

    machine.variables["container"] = "test"  # which keeps systemd away from the kernel's settings
    with new_cgroup(sealed.name) as cgroup:
        machine.start(["/lib/systemd/systemd", "--unit=basic.target"], sealed, cgroup=cgroup)
        wait_until(
            lambda: not machine.exec("systemctl is-active basic.target", check=False).returncode, "boot"
        )
        yield machine
        print(machine.exec("journalctl --lines=50", check=False).stdout)


def test_it_installs_runs_upgrades_and_purges(machine):
    def sh(script):
        return machine.exec(script, timeout=600).stdout

    sh(f"{APT} install /srv/old.deb python3-pytest")
    assert sh("systemctl is-enabled routelet; systemctl is-active routelet").split() == ["enabled", "active"]
    assert "Done." in sh("routelet demo")
    examples = "/srv/routelet/docs/examples/{test_uplinks,two-isps/test_two_isps}.py"  # the second runs nft
    sh(f"/opt/routelet/bin/python -m pytest {examples} -c /dev/null")
    assert machine.exec("python3 -c 'import msgspec'", check=False).returncode, "its libraries are private"

    sh("routelet route add blackhole 203.0.113.0/24; routelet config save")
    saved, daemon = sh(f"cat {FILE}"), sh(MAIN_PID)
    sh(f"{APT} install /srv/new.deb")
    assert sh(f"cat {FILE}") == saved
    assert sh(MAIN_PID) != daemon
    assert "203.0.113.0/24" in sh("routelet route show")
    assert "save" in sh("routelet config history")

    sh(f"{APT} remove routelet")
    assert (sh(MAIN_PID), sh(f"cat {FILE}")) == ("0\n", saved)
    sh(f"{APT} purge routelet")
    assert sh("find /etc /opt /usr /var/lib -name '*routelet*'") == ""
