"""The manual's limits are the code's, and a router that reaches one stays as it was."""

import gzip
import re
from pathlib import Path

import pytest

from routelet import ConfigError, InvalidError, LimitError, NextHop, Rule, config
from routelet._daemon.api_server import MAX_CLIENTS
from routelet._daemon.configuration.plan import MAX_UNSAVED_ROUTES
from routelet._daemon.configuration.store import MAX_REVISIONS
from routelet._formats import files
from routelet._protocol.wire import MAX_MESSAGE
from routelet.config._scan import MAX_KEY_PARTS
from routelet.model._convert import MAX_DEVICE_NAME, MAX_NAME
from routelet.model._link import MAX_DESCRIPTION, MAX_MTU
from routelet.model._route import MAX_NEXTHOPS
from routelet.model._settings import MAX_WORKERS
from support.families import V4
from support.rig import Rig

ROOT = Path(__file__).parents[2]


def native(name):
    headers = "".join(path.read_text() for path in (ROOT / "dataplane").rglob("*.h"))
    ((number, shift),) = re.findall(rf"#define RL_MAX_{name} \(?(\d+)(?:U << (\d+))?", headers)
    return int(number) << int(shift or 0)


def test_the_manual_states_the_limits_that_the_code_has():
    rows = re.findall(
        r"^\| (.+?) \| ([\d,]+) \|", (ROOT / "docs/reference/limits.md").read_text(), re.MULTILINE
    )
    assert {what: int(number.replace(",", "")) for what, number in rows} == {
        "Parts in a key of the configuration": MAX_KEY_PARTS,
        "Workers": native("WORKERS"),
        "Ports and bonds": native("PORTS"),
        "Tunnels that a packet enters or leaves in a row": native("DEPTH"),
        "Interfaces, VLANs included": native("INTERFACES"),
        "MTU": native("MTU"),
        "Characters in an interface's or VRF's name": MAX_DEVICE_NAME,
        "Characters in another name": MAX_NAME,
        "Characters in a description": MAX_DESCRIPTION,
        "VRFs": native("VRFS"),
        "Tables in use": native("TABLES"),
        "Rules, the default ones included": native("RULES"),
        "Hooks": native("HOOKS"),
        "Captures at once": native("CAPTURES"),
        "Characters in a capture's filter": native("FILTER"),
        "Next hops in a route": native("MEMBERS"),
        "Distinct sets of next hops": native("GROUPS"),
        "Learned neighbours": native("NEIGHBOURS"),
        "Of those, hosts that have not answered": native("GUESSES"),
        "Of those, hosts that have only asked for the router": native("HEARSAY"),
        "Packets waiting for one neighbour": native("HELD_EACH"),
        "Packets waiting for all neighbours": native("HELD"),
        "Routes of the owner `api`, for the `config` commands": MAX_UNSAVED_ROUTES,
        "Revisions in the [history](../tasks/changes.md#the-history)": MAX_REVISIONS,
        "API clients at once": MAX_CLIENTS,
        "MiB in an API message": MAX_MESSAGE >> 20,
        "MiB in a configuration file, or in a line of any file": files.MAX_TEXT >> 20,
    }


def test_the_model_which_cannot_load_the_data_plane_agrees_with_it():
    assert [*map(native, ("WORKERS", "MTU", "MEMBERS"))] == [MAX_WORKERS, MAX_MTU, MAX_NEXTHOPS]


@pytest.fixture
def rig():
    with Rig() as rig:
        rig.lan = rig.plug("lan", "10.0.0.1/16", known=[V4.host, V4.gateway])
        yield rig
        rig.lan.raw()
        rig.lan.send(V4.udp(V4.gateway))
        assert rig.lan.one().ttl == 63


def test_the_widest_group_is_taken_and_a_wider_one_refused(rig):
    hops = [NextHop(via=f"10.0.{100 + n // 200}.{1 + n % 200}") for n in range(MAX_NEXTHOPS + 1)]
    rig.router.routes.add("198.18.0.0/15", nexthops=hops[1:])
    with pytest.raises(InvalidError, match=str(MAX_NEXTHOPS)):
        rig.router.routes.replace("198.18.0.0/15", nexthops=hops)
    assert len(rig.router.routes.find("198.18.0.0/15").nexthops) == MAX_NEXTHOPS


def test_too_many_rules_leave_the_list_as_it_was(rig):
    with pytest.raises(LimitError, match="at most 16384 rules"):
        rig.router.rules.sync([Rule(priority=1 + n, type="blackhole") for n in range(native("RULES"))])
    assert rig.router.rules.count() == 3


def test_a_configuration_is_measured_once_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_TEXT", 1 << 20)
    path = tmp_path / "routelet.toml.gz"
    path.write_bytes(gzip.compress(b"version = 1\n" + (b"#" * 99 + b"\n") * 11_000))
    with pytest.raises(ConfigError, match="longer than 1 MiB"):
        config.load(path)
