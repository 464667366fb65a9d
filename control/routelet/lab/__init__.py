"""Networks of routers and hosts in one process, with no root, no huge pages and no NIC."""

from routelet.lab._faults import LinkStats
from routelet.lab._host import Host
from routelet.lab._lab import Lab
from routelet.lab._link import Attachment, Link
from routelet.lab._router import LabRouter

__all__ = ["Attachment", "Host", "Lab", "LabRouter", "Link", "LinkStats"]
