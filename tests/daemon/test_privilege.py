"""A member of `api.group` runs the router, but does not choose what the daemon opens."""

import grp
import os
import pwd

import pytest

from routelet import MachineError
from support.api import everything

pytestmark = pytest.mark.root

NOBODY = pwd.getpwnam("nobody")
CONFIG = f"""
[api]
group = "{grp.getgrgid(NOBODY.pw_gid).gr_name}"

[interfaces.lan]
port = "vdev:net_null0,no-rx=1"
addresses = ["10.0.0.1/24"]
"""
SPARE = "vdev:net_null1,no-rx=1"
REFUSAL = "only root and the daemon's user may .*; use sudo"


@pytest.fixture
def root(daemons):
    daemons.directory.chmod(0o755)
    daemons.start(CONFIG)
    with daemons.connect() as root:
        yield root


@pytest.fixture
def member(daemons, root):
    os.setegid(NOBODY.pw_gid)
    os.seteuid(NOBODY.pw_uid)
    try:
        member = daemons.connect()
    finally:
        os.seteuid(0)
        os.setegid(0)
    with member:
        yield member


def test_a_member_opens_closes_and_moves_no_port_by_any_command(root, member, tmp_path):
    port = f"vdev:net_pcap0,tx_pcap={tmp_path}/written"
    text = f"version = 1\n{CONFIG}"

    def transaction(*steps, **options):
        with member.transaction(**options) as tx:
            for step in steps:
                step(tx.interfaces)

    before = everything(root)
    for attempt in [
        lambda: member.interfaces.add("x", port=port),
        lambda: member.interfaces.replace("x", port=port),
        lambda: member.interfaces.delete("lan"),
        lambda: member.interfaces.flush(),
        lambda: transaction(lambda i: i.add("x", port=port), lambda i: i.delete("x"), confirm_within=60),
        lambda: transaction(lambda i: i.delete("lan"), lambda i: i.add("x", port="vdev:net_null0,no-rx=1")),
        lambda: transaction(lambda i: i.delete("lan"), confirm_within=60),
        lambda: member.vrfs.add("red", table=10, netns="red"),
        lambda: member.config.apply(text=f'{text}[interfaces.x]\nport = "{port}"'),
        lambda: member.config.apply(text=text.replace("vdev:net_null0,no-rx=1", port), confirm_within=60),
        lambda: member.config.apply(text=text.partition("[interfaces")[0]),
    ]:
        with pytest.raises(MachineError, match=f"(port|netns): {REFUSAL}"):
            attempt()
        assert (everything(root), root.status().unconfirmed) == (before, None)
    assert not (tmp_path / "written").exists()

    root.interfaces.add("x", port=port)
    assert (tmp_path / "written").exists()


def test_a_member_brings_back_no_port_that_root_has_closed(root, member):
    root.config.apply(text=f'version = 1\n{CONFIG}[interfaces.x]\nport = "{SPARE}"')
    with root.transaction(confirm_within=600) as tx:
        tx.interfaces.delete("x")
    for attempt in (member.revert, lambda: member.interfaces.add("x", port=SPARE)):
        with pytest.raises(MachineError, match=REFUSAL):
            attempt()
    root.confirm()
    with pytest.raises(MachineError, match=REFUSAL):
        member.config.rollback(2)
    assert "x" not in root.interfaces

    root.config.rollback(2)
    assert root.interfaces.find("x").port == SPARE


def test_a_member_changes_all_else(member):
    before = everything(member)
    member.interfaces.set("lan", mtu=1400, urpf="strict")
    member.interfaces.add("guest", parent="lan", vlan=20)
    member.config.apply(text=f"version = 1\n{CONFIG}[vrfs.red]\ntable = 10", confirm_within=600)
    member.config.confirm()
    assert len(member.config.save().changes) == 3
    member.config.rollback(1)
    assert everything(member) == before


def test_a_member_does_not_choose_the_namespace_that_sflow_is_sent_from(member):
    with pytest.raises(MachineError, match=REFUSAL):
        member.sflow.set(collectors=["127.0.0.1"], netns="other")
    assert member.sflow.get() is None


def test_a_member_may_use_openflows_socket_but_not_choose_one(daemons, root, member):
    root.openflow.set(listen=f"unix:{daemons.directory}/openflow")
    assert (daemons.directory / "openflow").stat().st_gid == NOBODY.pw_gid
    member.openflow.set(fail_mode="secure")
    for fields in ({"listen": None}, {"controllers": [f"unix:{daemons.socket}"], "datapath_id": 1}):
        with pytest.raises(MachineError, match=REFUSAL):
            member.openflow.set(**fields)
