"""Settings that were last made outside the file, which an apply keeps unless the new file gives them."""

from typing import Any

from attrs import evolve, fields

from routelet._engine.state import State
from routelet._protocol import KINDS
from routelet.config import Config
from routelet.config._compare import IMPLIED
from routelet.config._config import REPORTED, key_of
from routelet.model import InvalidError
from routelet.model._link_type import fixed_fields

# These say which object it is, or are objects with owners of their own.
_NOT_SETTINGS = {"name", "id", "table", "addresses", *fixed_fields(), *REPORTED}


def kept_note(kept: list[str]) -> str:
    return f"(without --prune, {', '.join(kept)} stays as it was last set)"


def with_outside_settings(config: Config, applied: Config, state: State) -> tuple[Config, list[str]]:
    """`config` with the running settings that neither it nor `applied` accounts for, and their keys."""
    links = {name: link.value for name, link in state.links.items()}
    held: dict[str, dict[Any, Any]] = {"interfaces": links, "vrfs": state.vrfs, "tables": state.tables}
    sections: dict[str, Any] = {}
    kept = []
    for section, running in held.items():
        kind = KINDS[section]
        defaults = {each.name: each.default for each in fields(kind.cls) if each.name not in _NOT_SETTINGS}
        were, are = kind.by_key(getattr(applied, section)), kind.by_key(getattr(config, section))
        implied: Any = kind.by_key(value for value in IMPLIED if isinstance(value, kind.cls))
        for key, new in (implied | are).items():
            outside = {
                name: value
                for name, default in defaults.items()
                if key in running
                and (value := getattr(running[key], name)) != getattr(were.get(key), name, default)
                and value != default == getattr(new, name)
                and not config._source.has((section, key_of(new), name))
            }
            if outside:
                names = [f"{section}.{key_of(new)}.{name}" for name in outside]
                kept += names
                try:
                    are[key] = evolve(new, **outside)
                except InvalidError as error:
                    located = config._located(error, (section, key_of(new)))
                    raise InvalidError(f"{located} {kept_note(names)}") from None
        sections[section] = tuple(are.values())
    return evolve(config, **sections), kept
