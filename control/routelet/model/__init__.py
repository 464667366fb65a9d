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
    TimedOutError,
    UnreachableError,
)
from routelet.model._event import Event
from routelet.model._firewall import Connection, Firewall, FirewallCounter, FirewallStatus
from routelet.model._flows.values import Flow, FlowTableStats, Group, Meter
from routelet.model._link import Address, Interface, Neighbour
from routelet.model._openflow_channel import ControllerStatus, OpenFlow, OpenFlowStatus
from routelet.model._ping import Echo, Ping
from routelet.model._report import (
    DeviceStats,
    FpmStatus,
    GpuStatus,
    HookStats,
    InterfaceStats,
    Loaded,
    MemberStats,
    PoolStats,
    Stats,
    Status,
    TableStatus,
    Unconfirmed,
)
from routelet.model._revision import ConfigChange, ConfigDiff, Revision
from routelet.model._route import NextHop, Route, Table, Vrf
from routelet.model._rule import Rule
from routelet.model._sflow import Sflow, SflowStatus
from routelet.model._trace import Trace, TraceStep
from routelet.model._xfrm import XfrmPolicy, XfrmState

__all__ = [
    "Address",
    "ConfigChange",
    "ConfigDiff",
    "ConfigError",
    "Connection",
    "ControllerStatus",
    "DeviceStats",
    "Echo",
    "Event",
    "ExistsError",
    "Firewall",
    "FirewallCounter",
    "FirewallStatus",
    "Flow",
    "FlowTableStats",
    "FpmStatus",
    "GpuStatus",
    "Group",
    "HookStats",
    "InUseError",
    "Interface",
    "InterfaceStats",
    "InvalidError",
    "LimitError",
    "Loaded",
    "MachineError",
    "MemberStats",
    "Meter",
    "Neighbour",
    "NextHop",
    "NotFoundError",
    "OpenFlow",
    "OpenFlowStatus",
    "Ping",
    "PoolStats",
    "Revision",
    "Route",
    "RouterError",
    "Rule",
    "Sflow",
    "SflowStatus",
    "Stats",
    "Status",
    "Table",
    "TableStatus",
    "TimedOutError",
    "Trace",
    "TraceStep",
    "Unconfirmed",
    "UnreachableError",
    "Vrf",
    "XfrmPolicy",
    "XfrmState",
]  # fmt: skip
