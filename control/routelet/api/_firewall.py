"""The firewall's ruleset, and its connections."""

import builtins
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Unpack

from routelet._formats.files import FileName
from routelet._formats.nft import Ruleset, expanded, read_ruleset
from routelet._protocol import Backend, Change, Where
from routelet._protocol.connections import unpacked
from routelet.api._collections import Submit
from routelet.model import ConfigError, Connection, FirewallCounter, InvalidError, _convert
from routelet.model._keywords import ConnectionQuery, spelled_out
from routelet.model._value import convert


@contextmanager
def ruleset_from(file: FileName | None, text: str | None) -> Iterator[Ruleset]:
    """It is read here, with the caller's rights. A refusal inside the block gains its file and line."""
    if (file is None) == (text is None):
        raise InvalidError("give a file or its text", "text")
    if file is None:
        yield expanded("text", convert("text", _convert.text, text))
        return
    if "\n" in convert("file", _convert.path, file):
        raise InvalidError("takes the file's name; give a ruleset as text=", "file")
    ruleset = read_ruleset(file)
    try:
        yield ruleset
    except InvalidError as error:
        raise ConfigError(ruleset.locate(error.message)) if error.field == "text" else error from None


class FirewallChanges:
    """The change that the firewall takes."""

    def __init__(self, _submit: Submit) -> None:
        self._submit = _submit

    def load(
        self, file: FileName | None = None, *, text: str | None = None, max_connections: int | None = None
    ) -> None:
        """Puts an nftables ruleset, as nft's text or JSON, in place of the last one that was loaded.

        One that cannot be read, or that the data plane cannot run, is refused whole. Connections outlive it.
        """
        with ruleset_from(file, text) as ruleset:
            limit = {} if max_connections is None else {"max_connections": max_connections}
            self._submit(Change("set", "firewall", update={"text": ruleset.text, **limit}))


class FirewallControl(FirewallChanges):
    """The nftables ruleset that transit meets."""

    def __init__(self, _submit: Submit, _backend: Backend) -> None:
        super().__init__(_submit)
        self._backend = _backend

    def show(self) -> str:
        """The ruleset in force. With twins that is all of the kernel's, less the elements of named sets."""
        return str(self._backend.ask("firewall", "show", {}))

    def counters(self) -> list[FirewallCounter]:
        """Those of rules, in order, and the named ones that rules use."""
        return [*self._backend.ask("firewall", "counters", {})]


class Connections:
    """The connections that the data plane tracks. A keyword is a field of `Connection`, or `family`."""

    def __init__(self, _backend: Backend) -> None:
        self._backend = _backend

    @spelled_out
    def list(self, **where: Unpack[ConnectionQuery]) -> builtins.list[Connection]:
        return [*self._iterate(where)]

    @spelled_out
    def count(self, **where: Unpack[ConnectionQuery]) -> int:
        return int(self._backend.ask("firewall", "count", where))

    @spelled_out
    def flush(self, **where: Unpack[ConnectionQuery]) -> int:
        """Forgets them, and returns how many they were. Their next packets are judged afresh."""
        return int(self._backend.ask("firewall", "flush", where))

    def _iterate(self, where: Where) -> Iterator[Connection]:
        return unpacked(*self._backend.ask("firewall", "list", where))

    def __iter__(self) -> Iterator[Connection]:
        return self._iterate({})

    def __len__(self) -> int:
        return self.count()
