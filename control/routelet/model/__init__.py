"""The frozen values and the errors that the whole control plane speaks in."""

from routelet.model._errors import (
    ConfigError,
    ExistsError,
    InUseError,
    InvalidError,
    LimitError,
    MachineError,
    NotFoundError,
    RouterError,
    UnreachableError,
)
from routelet.model._link import Address, Interface, Neighbour
from routelet.model._report import FpmStatus, HookStats, InterfaceStats, Loaded, Stats, Status, TableStatus
from routelet.model._route import NextHop, Route, Table, Vrf
from routelet.model._rule import Rule
from routelet.model._settings import Dataplane
from routelet.model._trace import Trace, TraceStep

__all__ = [
    "Address", "ConfigError", "Dataplane", "ExistsError", "FpmStatus", "HookStats", "InUseError", "Interface",
    "InterfaceStats", "InvalidError", "LimitError", "Loaded", "MachineError", "Neighbour", "NextHop",
    "NotFoundError", "Route", "RouterError", "Rule", "Stats", "Status", "Table", "TableStatus", "Trace",
    "TraceStep", "UnreachableError", "Vrf",
]  # fmt: skip
