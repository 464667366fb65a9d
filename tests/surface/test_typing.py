"""Every keyword is a real parameter: `help()` lists it, and mypy checks it in a user's script."""

import inspect
import os
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import attrs
import pytest

import routelet
from routelet import packet
from routelet._protocol import KINDS, connections
from routelet.lab import Host, Lab, LabRouter, Link
from routelet.lab._faults import Faults
from routelet.traffic import Traffic
from routelet.traffic._schedule import Schedule
from surface import listing

ROOT = Path(__file__).parents[2]
CURE = "give each field of a value a line in model/_keywords.py"
UNCOMPARED = {routelet.XfrmState: {"key", "auth_key", "oseq", "seq", "packets", "bytes"}}  # yet settable


def keywords(function):
    parameters = inspect.signature(function).parameters.values()
    return {each.name for each in parameters if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD)}


def settable(cls):
    return cls._converters().keys() - {each.name for each in attrs.fields(cls) if not each.eq}


def collections(holder, depth=2):
    for each in vars(holder).values():
        if hasattr(each, "_kind"):
            yield each
        elif depth > 1 and type(each).__module__.startswith("routelet.api."):
            yield from collections(each, depth - 1)


def test_a_collections_keywords_are_its_values_fields(router):
    found = [*collections(router), *collections(router.transaction())]
    assert len(found) >= 14
    for collection in found:
        cls = KINDS[collection._kind].cls
        given = settable(cls) | UNCOMPARED.get(cls, set())
        assert keywords(collection.add) == keywords(collection.replace) == given, CURE
        asked = keywords(collection.delete)
        assert settable(cls) <= asked <= cls._converters().keys() | {"family", "root", "match"}, CURE


@pytest.mark.parametrize(
    ("function", "cls", "more", "fewer"),
    [
        (LabRouter.at, routelet.Interface, "", "name port"),
        (routelet.OpenFlowControl.set, routelet.OpenFlow, "", ""),
        (routelet.SflowControl.set, routelet.Sflow, "", ""),
        (Host.expect, packet.Packet, "timeout", ""),
        (packet.ip, packet.Packet, "", ""),
        (routelet.HookPacket.rewrite, packet.Packet, "fwmark", "ipproto"),
        (Link.set, Faults, "sender", ""),
        (Lab.link, Faults, "", ""),
        (Traffic.run, Schedule, "lladdr flows sources destinations size", "speed"),
    ],
)
def test_a_calls_keywords_are_its_values_fields(function, cls, more, fewer):
    assert keywords(function) == settable(cls) - {*fewer.split()} | {*more.split()}, CURE


def test_connections_are_selected_by_the_keywords_that_are_shown():
    assert keywords(routelet.Connections.list) == connections._KEYWORDS.keys(), CURE


def test_only_an_events_keywords_are_left_open_since_they_depend_on_its_kind(router):
    rows = (row for module in listing.MODULES for row in listing.python(module, router, set()))
    assert [row.name for row in rows if any(word.startswith("**") for word in row.members)] == [
        "Events.wait()"
    ]


def test_help_lists_the_keywords(router):
    assert "metric: int = ..." in pydoc.render_doc(router.routes.add)
    assert "suppress_prefixlength" in pydoc.render_doc(router.rules)
    with pytest.raises(TypeError, match="positional"):
        router.routes.add("10.0.0.0/8", "10.0.0.2")


SAMPLE = """
from routelet import Route, Rule
from routelet.lab import Lab
from routelet.packet import icmp, udp
from routelet.traffic import Traffic

lab = Lab()
r, h = lab.router("r"), lab.host("h")
link = lab.link(r.at("lan", "10.0.0.1/24", mtu=9000), h.at("eth0", "10.0.0.2/24"), delay=0.1)
r.routes.add("default", via="10.0.0.2", metric=5)
r.routes.add(Route("10.1.0.0/16", via="10.0.0.2"), table=7)
r.rules.add(100, iif="lan", dport="1-9", table="t")
r.rules.delete(priority=100)
r.interfaces.set("lan", up=False)
print(r.routes.list(root="10.0.0.0/8", table="all")[0].dst, r.interfaces.count(carrier=True))
print([route.dst for route in r.routes.sync([]).deleted])
with r.transaction() as tx:
    tx.addresses.add("10.0.1.1/24", dev="lan")
    tx.addresses.add("10.0.1.1/24", device="lan")  # call-arg
r.routes.add("default", gw="10.0.0.2")  # call-arg
r.routes.add("default", root="10.0.0.0/8")  # call-arg
r.routes.add("default", via="10.0.0.2", metric="low")  # arg-type
r.routes.add(Rule(priority=1, table=1))  # arg-type
r.routes.load("list", gateway="10.0.0.2")  # call-arg
r.routes.list()[0].priority  # attr-defined
r.rules.add(priority=1, lookup=5)  # call-arg
r.rules.count(via="10.0.0.2")  # call-arg
r.interfaces.set("lan", carrier=False)  # call-arg
r.connections.list(port=53)  # call-arg
r.sflow.set(rate=1)  # call-arg
r.at("wan", mut=1500)  # call-arg
link.set(los=1)  # call-arg
link.set(delay="5ms")  # arg-type
lab.link(r.at("a"), h.at("b"), latency=1)  # call-arg
h.expect(port=53)  # call-arg
h.expect_none(ttl="1")  # arg-type
icmp(dst="10.0.0.1", dport=1)  # call-arg
next(r.hooks.attach("h"))[0].rewrite(source="10.0.0.1")  # call-arg
Traffic(lab).run(h, udp(dst="10.0.0.1"), pps=1)  # call-arg
"""
# Pages whose examples, one after another, make a whole script.
PAGES = ("../README.md", "learn/scripting.md", "tasks/labs.md", "tasks/traffic.md")


def test_mypy_passes_the_manuals_scripts_and_catches_each_wrong_call(tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLE)
    for number, page in enumerate(PAGES):
        blocks = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs" / page).read_text())
        (tmp_path / f"page{number}.py").write_text("".join(blocks))
    scripts = [*tmp_path.glob("*.py"), *(ROOT / "docs/examples").rglob("*.py")]
    # Reading other libraries' source would take most of the time.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\ncheck_untyped_defs = true\n"
        "[mypy-pytest.*,matplotlib.*,rich.*,scapy.*,tomlkit.*,prometheus_client.*,pyroute2.*]\n"
        "follow_imports = skip\nignore_missing_imports = true\n"
    )
    command = [sys.executable, "-m", "mypy", f"--cache-dir={os.devnull}", *scripts]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    found = re.findall(r"(?m)^(\S+):(\d+): error: .*\[(.+)\]$", output)
    lines = enumerate(SAMPLE.splitlines(), 1)
    assert found == [("sample.py", str(n), line.split("# ")[1]) for n, line in lines if "#" in line], output
