"""What the built files hold, seen without booting them."""

import re
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest

from recipe.tools import MIB, PROJECT, run
from support.appliance import DIST
from support.bundles import unpack


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = unpack(tmp_path_factory.mktemp("image") / "root")
    yield root
    shutil.rmtree(root)


def files_with(pattern, *folders):
    found = subprocess.run(["grep", "-rlIE", "-e", pattern, *folders], capture_output=True, text=True)
    assert not found.stderr
    return found.stdout.splitlines()


def test_the_qcow2_is_under_500_mib():
    assert (DIST / "routelet.qcow2").stat().st_size < 500 * MIB


def test_it_holds_no_key_password_or_identity(root):
    assert not files_with("^-----BEGIN .*PRIVATE KEY-----$", root)
    assert not [*root.glob("etc/ssh/ssh_host_*"), *root.glob("**/authorized_keys")]
    assert not re.search(r"^[^:]+:[^:]*\$", (root / "etc/shadow").read_text(), re.MULTILINE)
    assert not [*root.glob("etc/machine-id"), *root.glob("var/lib/systemd/random-seed")]


def test_it_holds_nothing_of_the_machine_that_built_it(root):
    mirrors = run("apt-get", "indextargets", "--format", "$(REPO_URI)").split()
    traces = {str(PROJECT), *(urlsplit(mirror).hostname for mirror in mirrors)} - {None}
    places = ("etc", "var", "root", "usr/local")
    assert not files_with("|".join(map(re.escape, traces)), *(root / place for place in places))
    assert not any((root / "usr/local/share/ca-certificates").iterdir())


@pytest.mark.parametrize(
    "driver",
    ["e1000e", "igb", "igc", "ixgbe", "i40e", "ice", "mlx5_core", "ena", "gve", "vmxnet3", "hv_netvsc"],
)
def test_it_has_drivers_for_common_nics(root, driver):
    assert any(root.glob(f"usr/lib/modules/*/kernel/drivers/net/**/{driver}.ko*"))


def test_it_has_the_firmware_that_ice_needs(root):
    assert (root / "usr/lib/firmware/intel/ice/ddp/ice.pkg").stat().st_size
