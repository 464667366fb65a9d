"""One router's life, on different hardware at each stage, so that few boots cover every firmware and bus."""

import shutil

from recipe import bundle, disk
from recipe.tools import MIB, run
from routelet._testbed import wait_until
from support.appliance import DIST, PATIENCE, Guest
from support.branch import RECIPE
from support.bundles import Bundles, slots, unpack, upgrade

BOOTED = "systemctl is-system-running --wait"
CONFIGURE = f"""
    {BOOTED}
    routelet route add blackhole 198.51.100.0/24
    routelet config save
    printf '[firewall]\\nruleset = "nftables.conf"\\n' >>/etc/routelet/routelet.toml
    routelet config apply
    echo 'connections {{ }}' >/etc/swanctl/conf.d/site.conf
    sync /etc/routelet/*.conf /etc/routelet/routelet.toml /etc/swanctl/conf.d/site.conf
    vtysh -c configure -c 'ip route 203.0.113.0/24 blackhole' -c end -c write
"""
IDENTITY = "cat /etc/machine-id /data/ssh/*.pub"


def make_media(directory):
    bundles = Bundles(directory)
    shutil.copy(DIST / "routelet.raucb", bundles.content)
    bundles.add("foreign", unpack(directory / "root", "boot"), bundle.make_signer(directory / "keys"))
    tampered = bundles.add("tampered", unpack(directory / "root", "boot"))
    content = bytearray(tampered.read_bytes())
    (bundles.content / "truncated.raucb").write_bytes(content[:-100])
    content[len(content) // 2] ^= 1
    tampered.write_bytes(content)
    return bundles.volume()


def kept(guest):
    """Whether each thing that the test configures is in force."""
    ours = guest.run(f"{BOOTED}; routelet route show; routelet firewall show").stdout
    frrs = guest.run("vtysh -c 'show running-config'").stdout
    services = guest.run("systemctl is-active dhcpcd dnsmasq strongswan", check=False).stdout.split()
    found = ["198.51.100.0/24" in ours, "masquerade" in ours, "203.0.113.0/24" in frrs]
    return found + [state == "active" for state in services]


def states(guest):
    return [(slot["state"], slot["running"], slot["next"]) for slot in slots(guest)]


def test_saved_configuration_survives_everything_but_a_reset(testbed, tmp_path):
    guest = Guest(testbed, size="6G", firmware="bios", bus="ide", cpus=1).wait()
    assert int(guest.run("findmnt --bytes --noheadings --output SIZE /data").stdout) > 3 << 30
    assert "nothing to go back to" in guest.run("routelet system rollback", check=False).stderr
    identity = guest.run(IDENTITY).stdout
    guest.run("touch /etc/scribble")
    assert kept(guest) == [False] * 6
    for name in ("nftables.conf", "dhcpcd.conf", "dnsmasq.conf"):
        guest.copy(RECIPE / name, f"/etc/routelet/{name}")
    guest.run(CONFIGURE)

    # A power cut.
    guest.stop()
    guest.start(make_media(tmp_path), firmware="uefi", bus="nvme")
    guest.wait()
    guest.run("test -d /sys/firmware/efi -a ! -e /etc/scribble")
    assert kept(guest) == [True] * 6

    # An upgrade.
    upgrade(guest, "routelet", "timeout 3600", check=False)
    guest.wait_for_reboot()
    wait_until(lambda: slots(guest)[1]["state"] != "trial", "the trial to end", PATIENCE)
    upgraded = [("good", False, False), ("good", True, True)]
    assert states(guest) == upgraded
    assert guest.run("cat /sys/class/watchdog/watchdog0/state").stdout == "inactive\n"
    assert kept(guest) == [True] * 6

    # Bad bundles, which must leave the old slot there to go back to.
    assert "is damaged or has been altered" in upgrade(guest, "tampered", check=False).stderr
    assert "not a bundle that this router trusts" in upgrade(guest, "foreign", check=False).stderr
    assert "not a bundle that this router trusts" in upgrade(guest, "truncated", check=False).stderr
    assert states(guest) == upgraded

    # A rollback, by a clean reboot, from a release that has raised the data's format.
    guest.run("echo 2 >/data/format; routelet system rollback", check=False)
    guest.wait_for_reboot()
    assert states(guest) == [("good", True, True), ("good", False, False)]
    assert kept(guest) == [True] * 6
    assert guest.run(IDENTITY).stdout == identity
    assert "/data has format 2" in guest.run("routelet system").stderr
    guest.run("grep -qx ro /proc/fs/ext4/nvme0n1p5/options")

    # A reset. The seed is still attached, and lets us in again.
    assert "reset force" in guest.run("routelet system reset", check=False).stderr
    guest.run("routelet system reset force", check=False)
    guest.wait_for_reboot()
    assert kept(guest) == [False] * 6
    assert not set(guest.run(IDENTITY).stdout.splitlines()) & set(identity.splitlines())
    assert guest.run("cat /data/format; routelet system >/dev/null").stdout == "1\n"
    assert "reset=1" not in guest.run("cat /boot/efi/grub/grubenv").stdout


def test_it_routes_and_says_why_when_its_data_is_destroyed(testbed):
    guest = Guest(testbed)
    guest.stop()
    run("qemu-io", "-c", f"write -z {disk.DATA.start * MIB} {disk.DATA.size * MIB}", guest.disk)
    guest.start(firmware="uefi", bus="sata")

    guest.wait().run(f"{BOOTED}; routelet status")

    assert "/data is damaged beyond repair" in guest.run("routelet system").stderr
