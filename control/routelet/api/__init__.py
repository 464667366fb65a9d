"""The `Router`: one synchronous interface to a lab's router and to a running daemon."""

from routelet.api._capture import Capture, CapturedFrame
from routelet.api._configuration import Configuration
from routelet.api._events import Events
from routelet.api._firewall import Connections, FirewallControl
from routelet.api._hooks import Hook, HookBatch, HookPacket
from routelet.api._openflow import OpenFlowControl
from routelet.api._router import Router, Transaction
from routelet.api._sflow import SflowControl, SflowDatagrams
from routelet.api._synced import Synced
from routelet.api._xfrm import Xfrm

__all__ = [
    "Capture",
    "CapturedFrame",
    "Configuration",
    "Connections",
    "Events",
    "FirewallControl",
    "Hook",
    "HookBatch",
    "HookPacket",
    "OpenFlowControl",
    "Router",
    "SflowControl",
    "SflowDatagrams",
    "Synced",
    "Transaction",
    "Xfrm",
]
