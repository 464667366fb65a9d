"""Networks of routers, hosts and switches in one process, with no root, no huge pages and no NIC."""

from routelet.lab._capture import LinkCapture
from routelet.lab._drawing import Drawing
from routelet.lab._errors import CommandError, ConvergenceError
from routelet.lab._faults import LinkStats
from routelet.lab._frr_router import FrrRouter
from routelet.lab._host import Host
from routelet.lab._journey import Hop, Journey
from routelet.lab._lab import Lab
from routelet.lab._link import Attachment, Link
from routelet.lab._namespace_host import NamespaceHost, Program
from routelet.lab._reachability import Reachability
from routelet.lab._router import LabRouter
from routelet.lab._switch import FdbEntry, Switch

__all__ = [
    "Attachment", "CommandError", "ConvergenceError", "Drawing", "FdbEntry", "FrrRouter", "Hop",
    "Host", "Journey", "Lab", "LabRouter", "Link", "LinkCapture", "LinkStats", "NamespaceHost", "Program",
    "Reachability", "Switch",
]  # fmt: skip
