"""Networks of routers and hosts in one process, with no root, no huge pages and no NIC."""

from routelet.lab._errors import CommandError, ConvergenceError
from routelet.lab._faults import LinkStats
from routelet.lab._frr_router import FrrRouter
from routelet.lab._host import Host
from routelet.lab._lab import Lab
from routelet.lab._link import Attachment, Link
from routelet.lab._namespace_host import NamespaceHost, Program
from routelet.lab._router import LabRouter

__all__ = ["Attachment", "Host", "Lab", "LabRouter", "Link", "LinkStats"]
__all__ += ["CommandError", "ConvergenceError", "FrrRouter", "NamespaceHost", "Program"]
