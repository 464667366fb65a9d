"""`routelet system` with a make-believe boot partition. tests/appliance has the real thing."""

import io
import os

import pytest

from routelet._cli.system import bootenv, upgrade


class Appliance:
    def __init__(self, file):
        self.file, self.running, self.reboots = file, "a", 0

    def holds(self, **variables):
        lines = "".join(f"{name}={value}\n" for name, value in variables.items())
        self.file.write_text(f"# GRUB Environment Block\n{lines}".ljust(1024, "#"))

    def reboot(self):
        self.reboots += 1


@pytest.fixture
def appliance(monkeypatch, tmp_path):
    appliance = Appliance(tmp_path / "grubenv")
    appliance.holds(slot="a", version_a="1.0")
    monkeypatch.setattr(bootenv, "STATE", tmp_path)
    monkeypatch.setattr(bootenv, "_FILE", appliance.file)
    monkeypatch.setattr(bootenv, "_remount", lambda mode: None)
    monkeypatch.setattr(bootenv, "argument", lambda name: appliance.running)
    monkeypatch.setattr(upgrade, "reboot", appliance.reboot)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    return appliance


@pytest.mark.parametrize("words", ["", "status", "upgrade x.raucb", "rollback", "reset force"])
def test_it_is_refused_off_the_appliance(cli, monkeypatch, tmp_path, words):
    monkeypatch.setattr(bootenv, "STATE", tmp_path / "absent")
    assert "not a routelet appliance" in cli.fails(f"system {words}")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("upgrade", "needs a bundle"),
        ("update x", "did you mean upgrade?"),
        ("rollback now", "unknown word 'now'"),
        ("reset noreboot", "unknown word 'noreboot'"),
    ],
)
def test_bad_usage_is_explained(cli, appliance, words, complaint):
    assert complaint in cli.fails(f"system {words}", status=2)


def test_the_status_says_why_an_upgrade_failed(cli, appliance):
    appliance.holds(slot="a", version_a="1.0", tried="b", trial_version="1.10", reason="frr is failed")
    assert cli("system") == ["slot a  1.0   good, running, boots next", "slot b  1.10  failed: frr is failed"]


def test_a_rollback_can_itself_be_rolled_back(cli, appliance):
    appliance.holds(slot="a", version_a="2.0", version_b="1.0")
    cli("system rollback")
    assert (bootenv.read().slot, appliance.reboots) == ("b", 1)

    appliance.running = "b"
    cli("system rollback noreboot")
    assert (bootenv.read().slot, appliance.reboots) == ("a", 1)


def test_a_rollback_keeps_the_slot_that_was_chosen_from_the_boot_menu(cli, appliance):
    appliance.holds(slot="b", version_a="1.0", version_b="2.0")
    cli("system rollback")
    assert (bootenv.read().slot, appliance.reboots) == ("a", 0)


def test_a_slot_on_trial_can_only_be_left(cli, appliance):
    appliance.running = "b"
    appliance.holds(slot="a", version_a="1.0", tried="b", trial_version="2.0")
    assert "on trial" in cli.fails("system upgrade x.raucb")
    assert "on trial" in cli.fails("system reset force")

    assert cli("system rollback")[1] == "slot b  2.0  failed, running: it was rolled back by hand"
    assert appliance.reboots == 1


@pytest.mark.parametrize(("answer", "reboots"), [("reset\n", 1), ("y\n", 0), ("", 0)])
def test_a_reset_needs_its_name_typed(cli, appliance, monkeypatch, answer, reboots):
    keyboard = io.StringIO(answer)
    keyboard.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", keyboard)
    cli.run("system reset")
    assert appliance.reboots == bool(bootenv.read().reset) == reboots


def test_one_command_works_at_a_time(cli, appliance):
    with upgrade.alone():
        assert "another" in cli.fails("system rollback")


def test_a_change_fits_one_sector_and_keeps_what_a_later_release_wrote(appliance):
    appliance.holds(slot="a", version_a="1.0", novelty="7")
    with bootenv.changing() as env:
        env.tried, env.reason = "b", "naïve\\\nslot=b " * 200

    content = appliance.file.read_bytes()
    assert content[512:] == b"#" * 512
    assert b"\nnovelty=7\n" in content
    assert (bootenv.read().slot, bootenv.read().tried) == ("a", "b")
