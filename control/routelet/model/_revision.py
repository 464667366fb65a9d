"""How a configuration differs from the running one, and the history of those that have run."""

from attrs import frozen

from routelet.model._link import Interface, Neighbour
from routelet.model._route import Route, Table, Vrf
from routelet.model._rule import Rule
from routelet.model._value import Report

Configured = Table | Vrf | Interface | Neighbour | Route | Rule


@frozen(repr=False, kw_only=True)
class ConfigChange(Report):
    """The `add`, `change` or `delete` of one object. `section` is its heading in the file: "routes", say."""

    action: str
    section: str
    value: Configured  # as it will be, or as it was if it is deleted
    previous: Configured | None = None  # before a change


@frozen(repr=False, kw_only=True)
class ConfigDiff(Report):
    """What was changed, or would be. `restart` names the settings that differ, which only a start reads."""

    changes: tuple[ConfigChange, ...] = ()
    restart: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@frozen(repr=False, kw_only=True)
class Revision(Report):
    """An entry of the history. `time` is in UTC, as RFC 3339 writes it.

    `source` is the file or revision that was applied. With `confirm_within` it was only on trial, and the
    next entry tells its fate.
    """

    number: int
    time: str
    action: str
    user: str | None = None
    source: str | None = None
    confirm_within: float | None = None
