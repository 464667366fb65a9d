"""Reads YAML, and then its parts, so that an error names the file and the key."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import yaml

from routelet.model import ConfigError

_KEPT = ("tag:yaml.org,2002:merge", "tag:yaml.org,2002:null")


class _Loader(yaml.SafeLoader):
    """Scalars stay text, or a MAC address could be read as a number, and a node named `no` as false."""

    yaml_implicit_resolvers: ClassVar[Any] = {  # type: ignore[misc]
        first: [each for each in resolvers if each[0] in _KEPT]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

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

    def keys(self) -> list[str]:
        if not isinstance(self.value, dict | None):
            raise self.error("must be a mapping, of lines such as `key: value`")
        return [self._replace(value=key).text() for key in self.value or ()]

    def get(self, key: str) -> "Part":
        value = self.value[key] if key and key in self.keys() and isinstance(self.value, dict) else None
        return Part(self.file, f"{self.place}.{key}".removeprefix("."), value)

    def entries(self) -> Iterator[tuple[str, "Part"]]:
        return ((key, self.get(key)) for key in self.keys())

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
