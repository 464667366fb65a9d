"""A kind that a feature declares has a collection, transactions, undo, events, a section and commands."""

import subprocess
import sys

MODEL = """
from operator import attrgetter
from attrs import field, frozen
from attrs.converters import optional
from routelet.model import _convert
from routelet.model._kind import Kind
from routelet.model._value import Value, named

@frozen(field_transformer=named, repr=False, kw_only=True)
class Label(Value):
    name: str = field(converter=_convert.name)
    dev: str = field(converter=_convert.device_name)
    colour: int = field(default=0, converter=_convert.u8)
    owner: str | None = field(default=None, converter=optional(_convert.name))

LINE = "{0.name} is {0.colour}".format
KINDS = {"labels": Kind(Label, "label", attrgetter("name"), ("interfaces",), line=LINE)}
"""
WORDS = """
from routelet._formats.ip.requests import Show, by_verb

OBJECTS = {"label": by_verb({"show": lambda words: Show("labels", {})})}
"""
SCRIPT = """
import sys
from routelet import _features, _registry

_features.__path__.append(sys.argv[1])
_registry.FEATURES["label"] = ("model", "words")

import pytest
from routelet import ConfigError, ExistsError, Router, config
from routelet._cli import main
from routelet._daemon.api_server import ApiServer
from routelet._daemon.api_socket import listening
from routelet.config._check import check
from routelet.config._schema import schema
from routelet.lab import Lab

TOML = 'version = 1\\n\\n[interfaces.d]\\n\\n[[labels]]\\nname = "a"\\ndev = "d"\\ncolour = 1\\n'
assert config.loads(TOML).to_toml() == TOML
assert schema()["properties"]["labels"]["items"]["required"] == ["name", "dev"]
with pytest.raises(ConfigError, match="same key"):
    check(config.loads(TOML + TOML[TOML.index("[[") :]))

with Lab() as lab, listening("api.sock", None) as listener:
    own = lab.router("r", config=config.loads(TOML))
    server = ApiServer(listener, own._engine, own.status)
    try:
        with Router.connect("api.sock") as r, own.events("label") as events:
            r.labels.add("b", dev="d")
            with pytest.raises(ExistsError):
                r.labels.add("b", dev="lo")
            before = r.labels.list()
            with r.transaction(confirm_within=60) as tx:
                tx.labels.add("c", dev="lo")
                tx.interfaces.delete("d")
            assert [each.name for each in r.labels] == ["c"]
            assert (r.revert().skipped, r.labels.list()) == ((), before)
            told = [f"{event.action} {event.value.name}" for event in iter(lambda: events.get(0), None)]
            assert told == ["add b", "delete a", "delete b", "add c", "delete c", "add a", "add b"], told
        (change,) = own.config.apply(text=TOML.replace("colour = 1", "colour = 2")).changes
        assert (change.action, change.previous.colour, change.value.colour) == ("change", 1, 2)
        assert 'name = "b"' in own.config.show()
        assert main(["--socket", "api.sock", "label"]) == 0
    finally:
        server.close()
"""


def test_a_features_kind_needs_no_line_in_the_core(tmp_path):
    (tmp_path / "label").mkdir()
    (tmp_path / "label/model.py").write_text(MODEL)
    (tmp_path / "label/words.py").write_text(WORDS)
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, tmp_path], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stderr, sorted(done.stdout.splitlines())) == ("", ["a is 2", "b is 0"])
