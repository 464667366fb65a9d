"""What a save writes, and what it leaves as it was."""

import os
import stat
import sys

import pytest

from routelet import ConfigError, NextHop, Router
from support.configured import BASE, everything, route


def test_a_save_keeps_comments_and_layout_and_a_deleted_entry_takes_its_comment(box):
    r = box.start(BASE + "\n# Abuse.\n" + route("203.0.113.0/24")[1:] + "\n# --- policy ---\n\n[api]\n")
    r.interfaces.set("lan", mtu=1400)
    r.addresses.add("192.0.2.6/29", dev="wan")
    r.interfaces.add("lan.9", parent="lan", vlan=9)
    r.routes.delete("203.0.113.0/24")
    r.routes.replace("default", nexthops=[NextHop(via="192.0.2.2", weight=3), NextHop(via="192.0.2.3")])
    r.rules.add(priority=5, type="prohibit")

    assert len(r.config.save().changes) == 6

    assert box.file.read_text() == (
        """\
# The edge router.
version = 1

[interfaces.lan]  # towards the office
port = "ring:lan"
addresses = ["10.0.0.1/24"]
mtu = 1400

# Paid for until March.
[interfaces.wan]
port = "ring:wan"
addresses = ["192.0.2.1/29", "192.0.2.6/29"]

[interfaces."lan.9"]
parent = "lan"
vlan = 9

# The way out.
[[routes]]
dst = "default"
nexthops = [{ via = "192.0.2.2", dev = "wan", weight = 3 }, { via = "192.0.2.3", dev = "wan" }]

# --- policy ---

[api]

[[rules]]
priority = 5
type = "prohibit"
"""
    )


def test_a_file_of_inline_tables_keeps_what_has_not_changed(box):
    head = "version = 1  # terse\ninterfaces.lan = { port = 'ring:lan' }\n"
    r = box.start(head + "routes = [{ dst = '10.1.0.0/16', dev = 'lan' }]\n")
    r.routes.add("10.2.0.0/16", dev="lan")
    r.config.save()
    assert box.file.read_text().startswith(head)
    assert box.restart().routes.count(dev="lan") == 2


def test_a_save_with_nothing_to_say_leaves_the_file_alone(box):
    box.file.write_bytes(BASE.replace("\n", "\r\n").encode("utf-16"))
    before = box.file.read_bytes()
    assert box.start().config.save().changes == ()
    assert box.file.read_bytes() == before


def test_a_save_holds_nothing_of_other_owners_nor_what_is_derived(box):
    r = box.start(BASE)
    for number, owner in enumerate(("fpm", "kernel", "script"), 1):
        other = box.client(owner)
        other.interfaces.add(f"v{number}", parent="lan", vlan=number)
        other.addresses.add(f"10.{number}.0.1/24", dev="lan")
        other.routes.add(f"10.9.{number}.0/24", via="192.0.2.2", table=number)
        other.rules.add(priority=number, table=number)
        other.neighbours.add(f"10.0.0.1{number}", dev="lan", lladdr="02:00:00:00:00:09")
    before = everything(r)
    r.config.save()
    assert (box.file.read_text(), everything(r)) == (BASE, before)


def test_a_scripts_interface_is_saved_if_the_operators_route_needs_it(box):
    r = box.start(BASE)
    box.client("script").interfaces.add("v9", parent="lan", vlan=9)
    r.routes.add("10.9.0.0/16", dev="v9")
    r.config.save()
    assert box.restart().routes.find("10.9.0.0/16").dev == "v9"


def test_what_was_saved_goes_when_it_is_taken_out_of_the_file(box):
    r = box.start(BASE)
    r.interfaces.add("v9", parent="lan", vlan=9, addresses=["10.0.9.1/24"])
    r.rules.add(priority=5, type="prohibit")
    box.client("script").rules.add(priority=5, type="nop")
    r.config.save()
    assert [rule.owner for rule in r.rules.list(priority=5)] == ["config", "script"]
    r.config.apply(text=BASE)
    assert r.config.show() == BASE


def test_what_could_not_start_is_not_saved(box):
    r = box.start(BASE)
    box.client("dhcp").addresses.add("10.7.0.1/24", dev="wan")
    r.routes.add("10.9.0.0/16", via="10.7.0.2")
    with pytest.raises(ConfigError, match=r"not saved.* 10\.7\.0\.2 is on no network of wan"):
        r.config.save()
    assert box.file.read_text() == BASE
    r.config.apply(text=BASE + route("203.0.113.0/24"), confirm_within=60)
    assert box.restart().config.show() == BASE


def test_a_save_tells_that_a_deleted_default_rule_will_return(box):
    r = box.start(BASE)
    r.rules.delete(priority=32767)
    assert r.config.save().warnings == (
        "the default rule 32767 has been deleted, but a start will bring it back",
    )


def test_settings_that_await_a_restart_stay_and_overwritten_edits_go_to_the_history(box):
    r = box.start(BASE)
    edited = BASE + route("203.0.113.0/24") + "\n[dataplane]\nbuffers_mib = 256\n"
    box.file.write_text(edited)

    assert r.config.save().restart == ("dataplane.buffers_mib",)

    assert box.file.read_text() == BASE + "\n[dataplane]\nbuffers_mib = 256\n"
    overwritten = r.config.history()[1]
    assert (overwritten.action, r.config.show(overwritten.number)) == ("overwrite", edited)


@pytest.mark.parametrize("harm", [os.unlink, lambda file: file.write_text("[[[")])
def test_a_save_mends_a_file_that_is_broken_or_gone(box, harm):
    r = box.start(BASE)
    harm(box.file)
    r.config.save()
    assert box.file.read_text() == BASE


@pytest.mark.root
def test_a_save_keeps_the_mode_the_owner_and_a_symbolic_link(box, tmp_path):
    target = tmp_path / "real.toml"
    box.file.symlink_to(target)
    r = box.start(BASE)
    os.chown(target, 12, 34)
    target.chmod(0o640)
    r.routes.add("203.0.113.0/24", type="blackhole")
    r.config.save()
    status = target.stat()
    assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (12, 34, 0o640)
    assert target.read_text() == BASE + route("203.0.113.0/24")


@pytest.mark.root
def test_a_save_writes_over_a_file_that_is_mounted_by_itself(testbed):
    box = testbed.namespace("box")
    outside, inside, socket = (box.directory / name for name in ("outside", "inside", "api.sock"))
    outside.write_text("version = 1\n" + route("203.0.113.0/24"))
    inside.touch()
    routelet = f"{sys.executable} -m routelet --socket {socket}"
    daemon = box.spawn("sh", "-c", f"mount --bind {outside} {inside} && exec {routelet} run {inside}")
    daemon.wait_ready(socket.exists, "routelet")
    with Router.connect(socket) as r:
        r.config.apply(text="version = 1\n")
        r.config.save()
    assert outside.read_text().strip() == "version = 1"
    assert not [*box.directory.glob(".*")]
