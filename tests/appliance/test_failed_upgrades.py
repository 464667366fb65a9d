"""However the new slot fails, the router comes back in the old one. The tests share one guest."""

import pytest

from support.appliance import Guest
from support.bundles import MOUNT, Bundles, slots, unpack, upgrade
from support.testbed import Testbed


def make_media(directory):
    bundles, root = Bundles(directory), directory / "root"

    bundles.add("no-kernel", unpack(root, "boot/slot.cfg", "boot/initrd"))

    script = unpack(root, "boot") / "boot/slot.cfg"
    script.write_text(script.read_text().replace("$arguments", "$arguments root=PARTUUID=0"))
    bundles.add("hangs", root)

    (unpack(root) / "etc/systemd/system/frr.service").symlink_to("/dev/null")
    bundles.add("unhealthy", root)
    return bundles.volume()


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    media = make_media(tmp_path_factory.mktemp("bundles"))
    with Testbed() as testbed:
        yield Guest(testbed, user_data={"ssh_pwauth": False}, media=media).wait()


@pytest.fixture
def guest(booted):
    yield booted
    print(booted.console()[-8000:])


def outcome(guest):
    old, new = slots(guest)
    assert (old["state"], old["running"], old["next"], new["state"]) == ("good", True, True, "failed")
    return new["version"], new["reason"]


def test_an_unhealthy_slot_is_left_with_the_reason(guest):
    # Time enough to get as far as the health check, at whatever speed this machine has.
    booted_in = guest.run("systemctl show --value --property=ActiveEnterTimestampMonotonic ssh").stdout
    upgrade(guest, "unhealthy", f"timeout {int(booted_in) // 10**6}", check=False)
    guest.expect("reboot: Restarting system")

    guest.wait_for_reboot()

    version, reason = outcome(guest)
    assert version == "unhealthy"
    assert "frr is inactive" in reason
    assert "slot b failed its trial" in guest.run("routelet system rollback", check=False).stderr


def test_a_slot_that_does_not_load_is_passed_over(guest):
    upgrade(guest, "no-kernel", check=False)

    guest.expect("Slot b does not start")

    assert outcome(guest.wait())[0] == "no-kernel"


def test_a_slot_that_hangs_is_reset_by_the_watchdog(guest):
    upgrade(guest, "hangs", "timeout 10", check=False)

    guest.expect("softdog: Initiating system reboot")

    assert outcome(guest.wait())[0] == "hangs"


def test_a_pending_upgrade_can_be_cancelled(guest):
    guest.run(f"{MOUNT}; install --owner=admin /mnt/hangs.raucb ~admin")  # as if it had come by scp
    assert "use sudo" in guest.run("routelet system upgrade hangs.raucb", root=False, check=False).stderr
    assert "Rejected" in guest.run("rauc install hangs.raucb 2>&1", root=False, check=False).stdout
    guest.run("routelet system upgrade hangs.raucb noreboot")
    assert [slot["next"] for slot in slots(guest)] == [False, True]

    guest.run("routelet system rollback")

    assert [(slot["state"], slot["next"]) for slot in slots(guest)] == [("good", True), ("empty", False)]


def test_after_all_these_boots_only_the_seeds_key_lets_anybody_in(guest):
    assert guest.run("getent shadow admin").stdout.startswith("admin:*:")
    assert "passwordauthentication no" in guest.run("sshd -T").stdout.splitlines()
