"""Finds the public names in the code, as rows of the reference."""

import ast
import dataclasses
import inspect
import io
import json
import re
import textwrap
import typing
from contextlib import redirect_stdout, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import attrs
import pytest
from prometheus_client.parser import text_string_to_metric_families

import routelet
from routelet import config, lab, packet, pytest_plugin, traffic
from routelet._cli import bench, dispatch, invocation
from routelet._cli.audit import Difference
from routelet._cli.completion import expected
from routelet._cli.dispatch import COMMANDS
from routelet._cli.doctor import Finding, facts
from routelet._cli.system.status import Slot
from routelet._daemon.metrics.families import exposition
from routelet._engine import _native, routes
from routelet._features.openflow.channel.peer import Peer
from routelet._formats.ip.context import Context
from routelet._formats.ip.words import Grammar, Words
from routelet._protocol.capture import DIRECTIONS
from routelet._protocol.kinds import EVENT_KINDS
from routelet.config._config import NAMED
from routelet.config._schema import schema
from routelet.lab import _lab
from routelet.model import _convert, _defaults, _event, _link, _names, _report, _trace
from routelet.model._value import Value
from routelet.traffic._schedule import ARRIVALS
from routelet_guest.settings import Management, Settings

DOCS = Path(__file__).parents[2] / "docs"
PACKAGE = Path(routelet.__file__).parent


class Row(NamedTuple):
    name: str
    members: list[str]
    repeated: bool = False  # an inherited method, which the page gives only once


# Python.

MODULES = (routelet, packet, config, lab, traffic)
# The classes that users call. The others come from a method, and their constructors are private.
_CALLED = {
    "Address", "Api", "Dataplane", "Fpm", "Interface", "Kernel", "Lab", "Metrics", "Neighbour", "NextHop",
    "Packet", "Route", "Rule", "Table", "Traffic", "Vrf",
}  # fmt: skip
_PROTOCOLS = ("__bool__", "__bytes__", "__contains__", "__enter__", "__getitem__", "__iter__", "__len__")


def _parameters(function):
    """As `def` would list them."""
    words = []
    for each in inspect.signature(function).parameters.values():
        if each.name == "self":
            continue
        if each.kind is each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        if each.kind is each.POSITIONAL_ONLY:
            words = [*words[:-1], _parameter(each), "/"]
        else:
            words.append(_parameter(each))
    return words


def _parameter(parameter):
    word = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
    default = parameter.default
    return word if default is parameter.empty else f"{word}={getattr(default, 'name', repr(default))}"


def _assigned(cls):
    """The attributes that its own `__init__` gives an instance."""
    if attrs.has(cls) or dataclasses.is_dataclass(cls):
        return [*inspect.get_annotations(cls)]
    if "__init__" not in vars(cls):
        return []
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls.__init__))))
    stores = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return [node.attr for node in stores if ast.unparse(node.value) == "self"]


def _class(name, cls, seen):
    own = [base for base in cls.__mro__ if base.__module__.startswith("routelet.")]
    found = dict.fromkeys(member for base in own for member in (*_assigned(base), *vars(base)))
    members = [member for member in found if not member.startswith("_") or member in _PROTOCOLS]
    if name not in _CALLED or name == "Packet":  # a report, or a payload, does not come back from JSON
        members = [member for member in members if member != "from_dict"]
    if issubclass(cls, routelet.Router) and cls is not routelet.Router:
        members = [member for member in members if member not in ("connect", "start")]
    yield Row(name, members)
    exported = {getattr(module, each) for module in MODULES for each in module.__all__}
    bases = [base for base in cls.__mro__[1:-1] if base in exported or base.__module__ == "builtins"]
    if bases := [base.__name__ for base in bases if base not in (Exception, BaseException)]:
        yield Row(f"{name}.__mro__", bases)
    if name in _CALLED:
        yield Row(f"{name}()", _parameters(cls.__init__))
    for member in members:
        if inspect.isroutine(method := getattr(cls, member, None)) and member not in _PROTOCOLS:
            function = getattr(method, "__func__", method)
            yield Row(f"{name}.{member}()", _parameters(method), function in seen)
            seen.add(function)


def python(module, router, seen):
    """`seen` has the functions that earlier modules gave."""
    holders = {"Router": routelet.Router(router._backend), "Transaction": router.transaction()}
    for name in module.__all__:
        thing = getattr(module, name)
        if not inspect.isclass(thing):
            yield Row(f"{name}()", _parameters(thing))
            continue
        yield from _class(name, thing, seen)
        for attribute, held in vars(holders[name]).items() if name in holders else ():
            cls = type(held)
            unnamed = cls.__module__.startswith("routelet.") and cls.__name__ not in module.__all__
            if unnamed and not attribute.startswith("_"):
                yield from _class(f"{name}.{attribute}", cls, seen)


def plugin():
    class Parser(list):
        def getgroup(self, _):
            return self

        def addoption(self, name, *_, **__):
            self.append(name)

        addini = addoption

    pytest_plugin.pytest_addoption(options := Parser())
    fixture = type(pytest.fixture(plugin))
    yield Row("fixtures", [name for name, thing in vars(pytest_plugin).items() if type(thing) is fixture])
    yield Row("markers", [re.match(r"\w+", marker)[0] for marker in pytest_plugin._MARKERS])
    yield Row("options", options)


# The configuration.


def tables():
    """Each heading of the file, with its part of the schema."""
    for section, part in schema()["properties"].items():
        if section in NAMED:
            yield f"[{section}.NAME]", part["additionalProperties"]
        elif "items" in part:
            yield f"[[{section}]]", part["items"]
            if hops := part["items"]["properties"].get("nexthops"):
                yield f"[[{section}.nexthops]]", hops["items"]
        elif "properties" in part:
            yield f"[{section}]", part


def configuration():
    for heading, part in tables():
        keys = {key: each for key, each in part["properties"].items() if key != "name"}
        defaults = {
            key: json.dumps(each.get("default", "...")).replace('"..."', "...") for key, each in keys.items()
        }
        yield Row(heading, [key if key in part["required"] else f"{key}={defaults[key]}" for key in keys])


# Sets of words that the code keeps no list of, with the files that must go on spelling them.
_LITERALS = {
    "Trace.verdict": ("forward local hook kernel drop", "_engine/report.py", "_features/hook/engine.py"),
    "Echo.reason, besides the drops": ("no_source", "_engine/ping.py"),
    "Journey.verdict": ("received local hook kernel drop", "lab/_journey.py"),
    "Journey.reason, besides the drops": ("link_down link_loss no_neighbour loop", "lab/_journey.py"),
    "ConfigChange.action": ("add change delete", "config/_compare.py"),
    "Revision.action": (
        "start apply confirm revert rollback save edit overwrite",
        "_daemon/configuration/manager.py",
    ),
    "Traffic.run(size)": ("imix", "traffic/_frames.py"),
    "ThroughputRow.limit": ("loss line sender", "traffic/_throughput.py"),
    "routelet route show's prefix": ("root match exact", "_formats/ip/route.py"),
    "system's state": ("good pending trial failed empty", "_cli/system/status.py"),
}


def values():
    for heading, part in tables():
        for key, each in part["properties"].items():
            if "enum" in each:
                yield Row(f"{heading.strip('[]')}.{key}", each["enum"])
    yield Row("Interface.port", [f"{kind}:" for kind in _link.PORT_KINDS])
    yield Row("Neighbour.state", [*_link.NEIGHBOUR_STATES])
    yield Row("Route.protocol", [*_names.ROUTE_PROTOCOLS])
    yield Row("Rule.ipproto", [*_names.IP_PROTOCOLS])
    yield Row("Rule.dscp", [*_names.DSCP])
    yield Row("Event.kind", [*EVENT_KINDS])
    yield Row("Event.action", [*_event.ACTIONS])
    yield Row("TraceStep.outcome", [*_trace.OUTCOMES])
    yield Row("Router.capture(direction)", [*DIRECTIONS])
    yield Row("Stats.drops", [name for name, _ in _native.DROPS[1:]])
    yield Row("FpmStatus.refused", _first_column("tasks/frr.md", "| Name | Cause |"))
    yield Row("Echo.outcome", _first_column("reference/api.md", "| `outcome` |"))
    yield Row("family", [*_convert.FAMILIES.values()])
    yield Row("owner", [*_defaults.OWNERS_FIRST, *_defaults.OWNERS_LAST])
    yield Row("Router.routes.list(where)", ["family", *routes._RELATIONS])
    yield Row("Traffic.run(arrivals)", [*ARRIVALS])
    yield Row("Lab(clock)", [*_lab._CLOCKS])
    yield Row("routelet_hook_packets_total{fate}", [*_report.FATES])
    yield Row("doctor's level", [*typing.get_args(facts.Level)])
    yield Row("doctor's topic", _first_column("tasks/monitoring.md", "| Topic | Checks |"))
    yield Row("audit's kind", _first_column("tasks/monitoring.md", "| Kind | Means |"))
    for name, (words, *sources) in _LITERALS.items():
        text = "".join((PACKAGE / source).read_text() for source in sources)
        yield Row(name, [word for word in words.split() if f'"{word}"' in text])


def _first_column(page, heading):
    """For names that the code keeps no list of. Other tests hold it to the manual."""
    table = (DOCS / page).read_text().partition(heading)[2].partition("\n\n")[0]
    return re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (.*?) \|", table, re.M)))


def machine():
    yield Row("routelet.toml", ["version"])
    yield Row("appliance.toml", [*Settings.__struct_fields__])
    yield Row("appliance.toml [management]", [*Management.__struct_fields__])
    source = "".join(
        path.read_text()
        for folder in ("control", "dataplane")
        for path in (DOCS.parent / folder).rglob("*.*")
        if path.suffix in (".py", ".c")
    )
    yield Row("environment", sorted({*re.findall(r'"(ROUTELET_[A-Z0-9_]+)"', source)}))


# The command line.


def _spellings(keywords):
    """Each keyword with the abbreviations that reach it, of which an earlier keyword may have taken some."""
    for synonyms in keywords.synonyms:
        for word in synonyms:
            least = len(word)
            while keywords.get(word[: least - 1]) is keywords.get(word):
                least -= 1
            yield word if least == len(word) else f"{word[:least]}[{word[least:]}]"


def grammars(path=(), above=()):
    """Each place in a command where a new set of keywords begins."""
    next_word = expected(COMMANDS, path)
    if (keywords := next_word.keywords) is None:
        if next_word.what and path[-1] != "VALUE":
            yield from grammars((*path, "VALUE"), above)
    elif keywords.synonyms and keywords.synonyms not in above:
        yield path, keywords
        for word, *_ in keywords.synonyms:
            if not isinstance(keywords, Grammar) or expected(COMMANDS, [*path, word]).keywords:
                yield from grammars((*path, word), (*above, keywords.synonyms))


def command_line():
    yield Row("options", [*_spellings(invocation.OPTIONS)])
    for path, keywords in grammars():
        yield Row(" ".join(["routelet", *path]), [*_spellings(keywords)])
    yield Row("routelet capture", [*invocation.CAPTURE_OPTIONS])
    for command in ("bench", "bench lookup"):  # these two parse their own options
        text = io.StringIO()
        with redirect_stdout(text), suppress(SystemExit):
            bench.bench(Words([*command.split()[1:], "--help"], Context()), invocation.Invocation())
        yield Row(f"routelet {command}", re.findall(r"\[(-[\w-]+)", text.getvalue()))
    statuses = ("DONE", "REFUSED", "BAD_USAGE", "UNREACHABLE")
    yield Row(
        "exit status", [f"{getattr(dispatch, name)} {name.lower().replace('_', ' ')}" for name in statuses]
    )


_REPORTS = (
    "status", "stats", "top interval 0.05", "doctor", "audit", "link", "addr", "neigh", "vrf", "route",
    "rule", "route get 10.0.0.2", "route load list", "trace 10.0.0.2", "ping 10.0.0.2 count 1",
    "config check r.toml", "config diff r.toml", "config show", "config history", "config import list",
    "config apply r.toml --confirm-within 600", "config confirm", "config rollback 2",
    "firewall check r.nft", "firewall show", "firewall counters", "conntrack list", "sflow show",
    "flow show", "group show", "meter show", "openflow show",
)  # fmt: skip
_RULESET = "table ip t { chain c { type filter hook prerouting priority 0; ct state new counter; }; }"
_RARE = {  # what a sound router on a sound machine does not print
    "audit": [f".differences[].{each}" for each in Difference._fields],
    "top": [
        ".drops.NAME.packets",
        ".drops.NAME.packets_per_second",
        ".fpm[]: FpmStatus",
        ".fpm[].messages_per_second",
    ],
    "doctor": [f".findings[].{each}" for each in Finding._fields],
}
_BY_NAME = ("interfaces", "drops", "hooks", "pools")  # objects whose keys are data
_VALUES = {
    name: [*attrs.fields_dict(cls), *cls._DERIVED]
    for name in routelet.__all__
    if issubclass(cls := getattr(routelet, name), Value)
}


def _fields(item, path):
    """The way to each field, as jq writes it. Those of one of the API's values go by its name."""
    if isinstance(item, list) and item:
        yield from (field for each in item for field in _fields(each, f"{path or '.'}[]"))
    elif not isinstance(item, dict) or not item:
        yield path
    elif path.endswith(_BY_NAME):
        yield from (field for each in item.values() for field in _fields(each, f"{path}.NAME"))
    else:
        fitting = (name for name, fields in _VALUES.items() if item.keys() >= {*fields})
        if name := max(fitting, key=lambda name: len(_VALUES[name]), default=None):
            yield f"{path or '.'}: {name}"
        for key in (key for key in item if key not in _VALUES.get(name, ())):
            yield from _fields(item[key], f"{path}.{key}")


def json_output(cli, router):
    """It runs the commands, in the `cli` fixture's directory."""
    Path("r.toml").write_text(router.config.show())
    Path("list").write_text("blackhole 198.18.0.0/15\n")
    cli("vrf add red table 10", "neigh add 10.0.0.9 dev eth0 lladdr 02:00:00:00:00:09")
    cli("flow add actions=drop", "group add group_id=1,type=all", "meter add meter=1")
    Path("r.nft").write_text(_RULESET)
    for command in _REPORTS:
        name = re.match(r"(route|config|firewall|conntrack) [a-z]+|[a-z]+", command)[0]
        if name == "firewall show":  # not sooner, since a rollback takes the ruleset away
            router.firewall.load("r.nft")
            router.ping("10.0.0.2", count=1)
        elif name == "sflow":
            cli("sflow set collector 10.0.0.2")
        elif name == "openflow":
            cli("openflow set datapath-id 1")
        fields = _fields(json.loads(cli.run(f"--json {command}").out), "")
        yield Row(name, [*dict.fromkeys([*fields, *_RARE.get(name, ())])])
    yield Row("config save", [".: ConfigDiff"])
    yield Row("monitor", [".: Event"])
    yield Row("capture", [".: CapturedFrame"])
    yield Row("system", [*(f".slots[].{each}" for each in Slot._fields), ".data_problem"])
    yield from (Row(name, fields) for name, fields in _VALUES.items())


def metrics(router):
    """A family shows its labels only in a sample, so the router is given one of everything."""
    router.rules.add(priority=1, iif="none", hook="h")
    router.routes.replace("198.18.0.0/15", type="blackhole")
    router.neighbours.replace("10.0.0.9", dev="eth0", lladdr="02:00:00:00:00:09")
    router.firewall.load(text=_RULESET)
    router.sflow.set(collectors=["10.0.0.2"])
    router.flows.replace(actions="drop")
    ends = {"src": "10.0.0.1", "dst": "10.0.0.2"}
    router.xfrm.states.add(256, **ends, if_id=1, aead="rfc4106(gcm(aes))", key=bytes(20))
    router.interfaces.add("bond0", type="bond", mode="802.3ad")
    router.interfaces.add("p0", port="ring:p0", master="bond0")
    fpm = routelet.FpmStatus(listen="", vrf=None, connected=True, messages=0, refused={"any": 1})
    gpu = routelet.GpuStatus(device="any", is_gpu=True, error=None, batches=0, lookups=0, uploaded_bytes=0)
    device = routelet.DeviceStats(speed=1, duplex="full", rx_errors=0, tx_errors=0, extended={"any": 1})
    counters = attrs.evolve(router.stats().interfaces["lo"], drops={"any": 1}, device=device)
    stats = attrs.evolve(router.stats(), interfaces={"lo": counters})
    real = router._engine
    engine = SimpleNamespace(stats=lambda: stats, select=real.select, locked=real.locked, ask=real.ask)
    openflow = routelet.OpenFlowStatus(standalone=True, controllers=(Peer("any", False).status(),))
    text = exposition(engine, lambda: attrs.evolve(router.status(), fpm=(fpm,), gpu=gpu, openflow=openflow))
    for family in text_string_to_metric_families(text.decode()):
        if family.name.startswith("routelet_"):
            name = family.name + "_total" * (family.type == "counter")
            yield Row(name, [*family.samples[0].labels])
