"""Reads YAML, and then its parts, so that an error names the file and the key."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, cast

import yaml

from routelet.model import ConfigError

_KEPT = ("tag:yaml.org,2002:merge", "tag:yaml.org,2002:null")
_MOST_REPEATED = 1 << 20  # characters that aliases may stand for, in all


class _Loader(yaml.SafeLoader):
    """Scalars stay text, or a MAC address could be read as a number, and a node named `no` as false."""

    yaml_implicit_resolvers: ClassVar[Any] = {  # type: ignore[misc]
        first: [each for each in resolvers if each[0] in _KEPT]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._repeated = 0
        self._lengths: dict[yaml.Node, int] = {}  # of each value's text, with its aliases written out

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """An alias may stand for aliases, so a few lines could fill the memory."""
        event, before = cast(Any, self).peek_event(), self._repeated
        node = super().compose_node(parent, index)
        if isinstance(event, yaml.AliasEvent):
            self._repeated += self._lengths.get(node, 0)
            if self._repeated > _MOST_REPEATED:
                raise yaml.MarkedYAMLError(
                    problem="its aliases repeat too much", problem_mark=cast(Any, event.start_mark)
                )
        else:
            self._lengths[node] = node.end_mark.index - node.start_mark.index + self._repeated - before
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag not in _KEPT:
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return node


class Part(NamedTuple):
    """A value, and its `place` in the file. One that is absent reads as empty."""

    file: str
    place: str
    value: object

    def error(self, message: str) -> ConfigError:
        return ConfigError(": ".join(filter(None, (self.file, self.place, message))))

    def text(self) -> str:
        if not isinstance(self.value, str | None) or "\0" in (self.value or ""):
            raise self.error('must be text; put quotes round a value that has ": " in it')
        return self.value or ""

    def _mapping(self) -> dict[object, object]:
        if not isinstance(self.value, dict | None):
            raise self.error("must be a mapping, of lines such as `key: value`")
        return self.value or {}

    def get(self, key: str) -> "Part":
        return Part(self.file, f"{self.place}.{key}".removeprefix("."), self._mapping().get(key))

    def entries(self) -> Iterator[tuple[str, "Part"]]:
        keys = [self._replace(value=key).text() for key in self._mapping()]
        return ((key, self.get(key)) for key in keys)

    def items(self) -> list["Part"]:
        if not isinstance(self.value, list | None):
            raise self.error("must be a list, of lines that begin with `- `")
        return [Part(self.file, f"{self.place}[{n}]", each) for n, each in enumerate(self.value or ())]


def parse(file: str, text: str) -> Part:
    try:
        return Part(file, "", yaml.load(text, _Loader))
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{file}{line}: {error.problem}") from None
    except (
        yaml.YAMLError,
        RecursionError,
        ValueError,
        LookupError,
        AttributeError,
    ) as error:  # as `!!int x` gives
        raise ConfigError(f"{file} cannot be read as YAML: {' '.join(str(error).split())}") from None
