"""The file that has every key, and what the schema, the loader, `config check` and a router make of edits."""

import copy
import json
import tomllib
from contextlib import closing, suppress
from pathlib import Path

import pytest
from attrs import evolve
from jsonschema import Draft7Validator

from routelet import ConfigError
from routelet._engine.engine import Engine
from routelet.config import Dataplane, load, loads
from routelet.config._check import check
from routelet.config._config import SETTINGS, dumps
from routelet.config._schema import schema
from routelet.packet import udp

FILE = Path(__file__).with_name("version-1.toml")
DOCUMENT = tomllib.loads(FILE.read_text())
VALIDATOR = Draft7Validator(schema())
ABSENT = object()


def places(item, keys=()):
    """The keys that lead to each table, list and value, with it."""
    children = item.items() if isinstance(item, dict) else enumerate(item) if isinstance(item, list) else ()
    for key, child in children:
        yield (*keys, key), child
        yield from places(child, (*keys, key))


def edited(document, keys, value):
    item = document = copy.deepcopy(document)
    for key in keys[:-1]:
        item = item[key]
    if value is ABSENT:
        del item[keys[-1]]
    else:
        item[keys[-1]] = value
    return document


def accepts(judge, *arguments):
    try:
        judge(*arguments)
    except ConfigError:
        return False
    return True


def test_the_version_1_file_still_means_the_same(lab):
    config = load(FILE)
    assert check(config) == []
    assert loads(config.to_toml()) == config
    assert (config.dataplane.cpus, config.fpm._port, config.metrics.netns) == ((0, 1), 2621, "management")

    r = lab.router("r", config=FILE)
    lab.link(r.at("lan"), lab.host("a").at("eth0", "10.0.0.2/24"))
    lab.link(r.at("wan"), lab.host("b").at("eth0", "192.0.2.2/29"))
    query = udp(src="10.0.0.2", dst="198.51.100.1", sport=1500, dport=53, tos=0x08)
    chosen, other = r.trace(query, iif="lan"), r.trace(evolve(query, sport=999), iif="lan")
    assert (chosen.rule.priority, str(chosen.nexthop.via)) == (2100, "203.0.113.1")
    assert (other.route.metric, other.route.protocol, str(other.nexthop.via)) == (10, "boot", "192.0.2.2")
    assert [hop.weight for hop in r.routes.lookup("198.18.0.1").nexthops] == [3, 1]
    assert r.routes.lookup("2001:db8:dead::1", vrf="red").type == "blackhole"
    assert r.interfaces.find(parent="lan", vlan=20, vrf="red", up=False).name == "lan.20"


def test_the_command_prints_a_valid_schema_that_the_file_meets(cli):
    printed = json.loads("".join(cli("config schema")))
    Draft7Validator.check_schema(printed)
    Draft7Validator(printed).validate(DOCUMENT)
    assert printed["properties"]["fpm"]["properties"]["hold_time"]["default"] == 120


def alone(keys):
    """The file with only the object that `keys` are in, and the keys there."""
    section, part = keys[0], DOCUMENT[keys[0]]
    if isinstance(part, list) and keys[1:]:
        part, keys = [part[keys[1]]], (section, 0, *keys[2:])
    return {"version": 1, "kernel": {"twins": True}, section: part}, keys


def test_the_schema_takes_all_that_the_loader_takes_and_refuses_the_same_types():
    taken = 0
    for place, old in places(DOCUMENT):
        document, keys = alone(place)
        for new in (ABSENT, True, 0.5, -1, 4, 2**32, "8", "UDP", "no such", [], {"unknown": 1}):
            changed = edited(document, keys, new)
            loaded, valid = accepts(loads, dumps(changed)), VALIDATOR.is_valid(changed)
            taken += loaded
            refused_later = place[-1] == "lladdr" and new is ABSENT  # by `check`
            assert valid or not loaded or refused_later, (place, new)
            if new is not ABSENT and type(new) is not type(old) and new not in (4, "8", "UDP", "no such"):
                assert valid == loaded, (place, new)
    assert taken > 200


@pytest.mark.parametrize(
    "line",
    [
        "dataplain = {}",
        "dataplane.simd = 'neon'",
        "dataplane.cpus = [1024]",
        "metrics.listen = '9820'",
        "interfaces.a.port = 'eth0'",
        "interfaces.a.mtu = 67",
        "interfaces.a.mtu = 'large'",
        "interfaces.a.mac = '02:00:00:00:00'",
        "interfaces.a.carrier = true",
        "interfaces.a-name-that-is-too-long = {}",
        "vrfs.red = {}",
        "tables.isp2 = {}",
        "routes = [{type = 'throw'}]",
        "routes = [{dst = 'default', nexthops = [{dev = 'lo', wait = 1}]}]",
        "rules = [{table = 'main'}]",
        "rules = [{priority = 1, type = 'drop'}]",
        "rules = [{priority = 1, type = 'nop', dport = 'dns'}]",
    ],
)
def test_the_schema_and_the_loader_both_refuse(line):
    text = f"version = 1\n{line}"
    assert (VALIDATOR.is_valid(tomllib.loads(text)), accepts(loads, text)) == (False, False)


@pytest.mark.parametrize(
    "line", ["routes = [{dst = 'default', type = 'unresolved'}]", "neighbours = [{dst = '::2', dev = 'lo'}]"]
)
def test_the_schema_refuses_what_is_only_ever_reported(line):
    assert not VALIDATOR.is_valid(tomllib.loads(f"version = 1\n{line}"))


def mix_ups():
    """The objects of the file, with one left out, given twice, or with a value that belongs to another."""
    objects = {section: part for section, part in DOCUMENT.items() if section not in SETTINGS}
    objects = edited(objects, ("vrfs", "red", "netns"), ABSENT)
    for name in ("lan", "wan"):
        objects = edited(objects, ("interfaces", name, "port"), f"ring:{name}")
    names, addresses = ["lo", "lan", "lan.20", "red"], ["10.0.0.1", "10.20.0.2", "10.255.0.1", "2001:db8::2"]
    others = {
        **dict.fromkeys(("dev", "parent", "vrf"), names),
        **dict.fromkeys(("via", "prefsrc"), addresses),
        **dict.fromkeys(("table", "id"), ("red", "lan", 10, 200, 254)),
        "addresses": [["127.0.0.1/8"], ["10.0.0.2/24"], ["192.0.2.2/32"], ["fd00::1/64", "fd00::1/48"]],
        "port": ["ring:lan", "ring:wan"],
        "master": ["lan", "red", "p1"],
        "mtu": [1279, 1500],
        "type": ["unresolved", "local"],
        "dst": ["224.0.0.1", "198.18.0.0/15"],
    }
    for keys, value in places(objects):
        if keys[0] == "rules" and keys[2:] not in ((), ("table",)):
            continue
        for new in (ABSENT, *others.get(keys[-1], ())):
            yield (keys, new), edited(objects, keys, new)
        if len(keys) == 2 and isinstance(keys[1], int):
            yield (keys, "twice"), edited(objects, keys[:1], [*objects[keys[0]], value])


def test_check_and_a_router_give_the_same_verdicts():
    verdicts, disputed = [], []
    for edit, document in mix_ups():
        with suppress(ConfigError), closing(Engine(Dataplane(), virtual=True)) as engine:
            config = loads(dumps(document))
            verdicts.append(accepts(check, config))
            if verdicts[-1] != accepts(config._apply, engine):
                disputed.append((edit, verdicts[-1]))
    assert disputed == []
    assert min(verdicts.count(True), verdicts.count(False)) > 40
