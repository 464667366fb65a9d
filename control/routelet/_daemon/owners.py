"""Keeps clients from writing in the name of FRR or the kernel, whose next update would undo it unseen."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from routelet._protocol import Change, RouteBatch
from routelet.config import Config
from routelet.model import InvalidError

Commit = Callable[..., object]


def reserved_owners(config: Config) -> dict[str, str]:
    """The owners that this daemon writes as, and what each stands for."""
    fpm = {"fpm": "FRR's routes"} if config.fpm else {}
    return fpm | ({"kernel": "what is imported from the twins"} if config.kernel.twins else {})


def reserving(reserved: Mapping[str, str], commit: Commit) -> Commit:
    """Their objects can still be deleted by name, which is how an operator clears what is stale."""

    def checked(changes: Sequence[Change], owner: str, *more: object) -> object:
        for name in (owner, *_owners_written(changes)):
            if name in reserved:
                raise InvalidError(f"{name} is kept for {reserved[name]}; choose another name", "owner")
        return commit(changes, owner, *more)

    return checked


def _owners_written(changes: Sequence[Change]) -> Iterator[str]:
    for change in changes:
        if isinstance(change, Change):  # the engine refuses anything else
            values = change.values.templates if isinstance(change.values, RouteBatch) else change.values
            yield from (getattr(value, "owner", "") for value in values)
