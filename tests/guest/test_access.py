"""Who can log in after a boot, by the real chpasswd, on an /etc and a /data of the test's own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import routelet_guest

pytestmark = pytest.mark.root

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
HASH = "$6$salt$hash"

# The root as the image has it, the part of `boot` that concerns logins, and then what a login would find.
BOOT = """
import contextlib, sys
from pathlib import Path
from routelet_guest import places

home = Path(sys.argv[1])
for name, path in vars(places).copy().items():
    if isinstance(path, Path) and path.is_relative_to("/data"):
        setattr(places, name, home / path.relative_to("/"))
Path("/etc/passwd").write_text("root:x:0:0::/:\\nadmin:x:1000:1000::/:\\n")
Path("/etc/group").write_text("admin:x:1000:\\n")
Path("/etc/shadow").write_text("admin::1::::::\\n")

from routelet_guest import boot, notices, provision

provision._VOLUMES, provision._mounted = [home / "seed"], contextlib.nullcontext
boot.admit()
notices.update_console()
print(Path("/etc/shadow").read_text().split(":")[1], Path("/run/issue").read_text(), sep="\\n")
"""


@pytest.fixture
def boot(tmp_path):
    """Gives admin's hash, and what the console shows."""

    def boot(user_data=None, instance=1):
        if user_data is not None:
            (tmp_path / "seed").mkdir(exist_ok=True)
            (tmp_path / "seed/meta-data").write_text(f"instance-id: {instance}")
            (tmp_path / "seed/user-data").write_text(f"#cloud-config\n{user_data}")
        mounts = 'mount -t tmpfs none /run && mount -t tmpfs none /etc && exec "$@"'
        command = ["unshare", "--mount", "sh", "-c", mounts, "sh", sys.executable, "-c", BOOT, tmp_path]
        environment = os.environ | {"PYTHONPATH": str(Path(routelet_guest.__file__).parents[1])}
        shown = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
        return shown.split("\n", 1)

    return boot


def test_with_no_credential_the_console_asks_for_none(boot):
    hashed, console = boot("hostname: edge1")
    assert (hashed, "with no password" in console, "!" in console) == ("", True, False)


def test_a_seeded_key_closes_the_console_until_there_is_a_password(boot):
    for hashed, console in (boot(f"ssh_authorized_keys: [{KEY}]"), boot()):
        assert (hashed, "over SSH, with your key" in console) == ("*", True)
    for hashed, console in (boot(f"password: {HASH}", instance=2), boot()):
        assert (hashed, "Log in as admin.\n" in console) == (HASH, True)


@pytest.mark.parametrize(("text", "hashed"), [(f"# mine\n{KEY}\n", "*"), (f"\n # {KEY}\n", "")])
def test_so_does_a_key_that_was_there_already(boot, tmp_path, text, hashed):
    (tmp_path / "data/home/admin/.ssh").mkdir(parents=True)
    (tmp_path / "data/home/admin/.ssh/authorized_keys").write_text(text)
    assert boot()[0] == hashed


def test_the_password_holds_though_the_rest_cannot_be_prepared(boot, tmp_path):
    boot(f"password: {HASH}")
    (tmp_path / "data/scripts").rmdir()
    (tmp_path / "data/scripts").write_text("in the way")
    hashed, console = boot()
    assert (hashed, "cannot prepare logins" in console) == (HASH, True)


def test_ssh_pwauth_lasts_until_another_seed_changes_it(boot, tmp_path):
    for instance, (user_data, answer) in enumerate(
        [("ssh_pwauth: no", "no"), ("", "no"), ("ssh_pwauth: on", "yes")]
    ):
        boot(user_data, instance)
        assert (tmp_path / "data/ssh/passwords.conf").read_text() == f"PasswordAuthentication {answer}\n"
