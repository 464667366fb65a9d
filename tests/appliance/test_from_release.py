"""An appliance that the last release built and configured, through an upgrade to this one and back."""

import shutil

from recipe.tools import PROJECT
from routelet._testbed import wait_until
from support.appliance import DIST, PATIENCE, Guest, Nic
from support.bundles import Bundles, slots, upgrade

RELEASED = PROJECT / "build/released/dist/routelet.qcow2"  # by `./dev test appliance`
BOOTED = "systemctl is-system-running --wait"
SCRIPT = """\
from routelet import Route, Router

with Router.connect(owner="blocklist") as r:
    r.routes.sync([Route(dst="198.18.99.0/24", type="blackhole")])
"""
SEED = {
    "hostname": "edge1",
    "password": "secret",
    "write_files": [{"path": "/data/scripts/blocklist.py", "content": SCRIPT}],
}
CONFIGURE = f"""
    {BOOTED}
    routelet addr add 192.0.2.1/24 dev eth1
    routelet route add blackhole 198.51.100.0/24
    routelet config save
    routelet link add red type vrf table 10
    routelet link add link eth1 name eth1.7 type vlan id 7
    routelet link set eth1.7 master red
    routelet route add default via 192.0.2.2 table 100
    routelet rule add from 192.0.2.128/25 lookup 100 priority 50
    routelet config save
    vtysh -c configure -c 'ip route 203.0.113.0/24 192.0.2.2' -c end -c write
    echo notes >/data/home/admin/notes
"""
FILES = """
    cat /etc/machine-id /data/ssh/*.pub /data/appliance.toml /etc/routelet/routelet.toml /etc/frr/frr.conf
    cat /data/home/admin/notes /data/scripts/blocklist.py
    hostname
    grep ^admin: /etc/shadow | cut -d: -f2
"""
IN_FORCE = "routelet route show table all; routelet rule show"
EXPECTED = (
    *("blackhole 198.51.100.0/24", "blackhole 198.18.99.0/24", "203.0.113.0/24 via 192.0.2.2"),
    *("default via 192.0.2.2 dev eth1 table 100", "from 192.0.2.128/25 lookup 100"),
)


def stored(guest):
    """Its files, its configuration, and its first three revisions with their entries in the history."""
    shown = "; ".join(f"routelet config show {number}" for number in ("", 1, 2, 3))
    return guest.run(f"{FILES}\n{shown}; routelet config history | tail -3").stdout


def await_routing(guest, neighbour):
    guest.run(BOOTED)
    wait_until(lambda: all(map(guest.run(IN_FORCE).stdout.__contains__, EXPECTED)), "the routes", PATIENCE)
    assert neighbour.ping("192.0.2.1", "-W60")


def test_it_upgrades_with_everything_kept_and_rolls_back(testbed, tmp_path):
    bundles = Bundles(tmp_path)
    shutil.copy(DIST / "routelet.raucb", bundles.content)
    neighbour = testbed.namespace("peer")
    nics = [Nic(neighbour, "eth0", "192.0.2.2/24")]
    guest = Guest(testbed, image=RELEASED, user_data=SEED, nics=nics, media=bundles.volume(), cpus=1).wait()
    guest.run(CONFIGURE)
    await_routing(guest, neighbour)
    before = stored(guest)
    assert guest.run("routelet firewall show", check=False).returncode  # which that release lacks

    upgrade(guest, "routelet", "timeout 3600", check=False)
    guest.wait_for_reboot()
    wait_until(lambda: slots(guest)[1]["state"] != "trial", "the trial to end", PATIENCE)
    assert [(slot["state"], slot["running"]) for slot in slots(guest)] == [("good", False), ("good", True)]
    await_routing(guest, neighbour)
    assert stored(guest) == before

    assert guest.run("stat --dereference --format=%a /etc/swanctl/conf.d/..").stdout == "700\n"

    # The first save's revision still applies, and so does the second's.
    guest.run("routelet firewall show; routelet config rollback 2")
    assert "lookup 100" not in guest.run(IN_FORCE).stdout
    guest.run("routelet config rollback 3; routelet config save")

    guest.run("routelet system rollback", check=False)
    guest.wait_for_reboot()
    assert [(slot["state"], slot["running"]) for slot in slots(guest)] == [("good", True), ("good", False)]
    await_routing(guest, neighbour)
    assert stored(guest) == before
    guest.run("/usr/lib/routelet/health")
