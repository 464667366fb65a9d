"""The running configuration: comparing it with a file, changing it, saving it, and its history."""

import os
from pathlib import Path
from typing import Any

from routelet._formats.files import FileName, read_text
from routelet._protocol import Backend
from routelet.config._ruleset import bundled
from routelet.model import ConfigDiff, InvalidError, Revision


def _content(file: FileName | None, text: str | None) -> dict[str, Any]:
    """The files are read here, with the caller's rights, and the router is sent what they hold."""
    if file is None:
        return {
            "text": bundled(text, "configuration") if isinstance(text, str) else text,
            "name": "configuration",
        }
    if text is not None:
        raise InvalidError("give a file or its text, not both", "text")
    name, text = read_text(file)
    name = name if file == "-" else str(Path(name).absolute())
    return {"text": bundled(text, name), "name": os.fsencode(name).decode(errors="replace")}


class Configuration:
    """What the operator has configured: the objects of the owners `config` and `api`.

    `diff` and `apply` take a `file`, or its `text`, or with neither the router's start-up file.
    """

    def __init__(self, _backend: Backend) -> None:
        self._backend = _backend

    def _call(self, verb: str, **arguments: object) -> Any:
        return self._backend.configure(verb, arguments)

    def diff(
        self, file: FileName | None = None, *, text: str | None = None, prune: bool = False
    ) -> ConfigDiff:
        """What `apply` would change."""
        diff: ConfigDiff = self._call("diff", **_content(file, text), prune=prune)
        return diff

    def apply(
        self,
        file: FileName | None = None,
        *,
        text: str | None = None,
        prune: bool = False,
        confirm_within: float | None = None,
    ) -> ConfigDiff:
        """Makes the difference, as one transaction. What `api` has added stays, unless `prune` is set.

        With `confirm_within` it is reverted unless `confirm` comes in time, and by a restart meanwhile.
        """
        diff: ConfigDiff = self._call(
            "apply", **_content(file, text), prune=prune, confirm_within=confirm_within
        )
        return diff

    def confirm(self) -> None:
        """Keeps the change that is on trial. If it is too late, that is a `NotFoundError`."""
        self._call("confirm")

    def rollback(self, revision: int | None = None, *, confirm_within: float | None = None) -> ConfigDiff:
        """Goes back to a revision. With none, reverts the change on trial, or else the last change."""
        diff: ConfigDiff = self._call("rollback", revision=revision, confirm_within=confirm_within)
        return diff

    def show(self, revision: int | None = None) -> str:
        """The running configuration, or a revision's, as the text of a file."""
        return str(self._call("show", revision=revision))

    def save(self) -> ConfigDiff:
        """Writes the running configuration to the start-up file, and tells how that changed."""
        diff: ConfigDiff = self._call("save")
        return diff

    def history(self) -> list[Revision]:
        """The revisions, newest first."""
        return [*self._call("history")]
